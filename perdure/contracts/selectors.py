"""`select`: JMESPath for JSON, and a CSS selector for HTML."""

import json
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator

from perdure.contracts.templates import (
    Reference,
    Values,
    references,
    render,
    split,
)
from perdure.core.errors import PerdureError, did_you_mean
from perdure.core.fields import Words
from perdure.core.labels import one_line
from perdure.core.problems import BadValue, shown

LONGEST = 1000
"""The most characters of a `select`."""
DEEPEST = 100
"""The deepest nesting of JSON that is taken as data."""

_JMESPATH_FIX = 'Write it like `items[0].title`, with an unusual key in quotes: `"content-type"`.'
_CSS_FIX = "Write it like `.price` or `#news li`."
_LOOKING_INSIDE = ("subexpression", "filter_projection", "value_projection", "flatten")

Node = Any
"""A node of the syntax tree that jmespath builds."""


class SelectError(PerdureError):
    """The expression is invalid, or does not fit the data."""


def parse_json(text: str) -> Any:
    """Returns the data, with its keys sorted. Raises ValueError unless the text is plain JSON."""
    try:
        data = json.loads(
            text,
            object_pairs_hook=lambda pairs: dict(sorted(pairs, key=lambda pair: pair[0])),
            parse_float=_finite,
            parse_constant=_finite,
        )
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None
    level = [data]
    for _ in range(DEEPEST + 1):
        inner = (c.values() if isinstance(c, dict) else c for c in level if type(c) in (dict, list))
        if not (level := [item for items in inner for item in items]):
            return data
    raise ValueError("It is nested too deeply.")


def data_or_text(text: str) -> Any:
    """Returns the JSON object or array that the text holds, or else the text itself."""
    try:
        return parse_json(text) if re.match(r"\s*[\[{]", text) else text
    except ValueError:
        return text


def select_json(expression: str, data: Any, values: Values | None = None) -> Any:
    """Returns what the expression finds, or None for nothing. Raises SelectError or TemplateError.

    False, 0 and an empty list are values. A placeholder in quoted text is filled in after parsing,
    so that its value cannot change the expression.
    """
    from jmespath.visitor import Options, TreeInterpreter

    tree = _filled(_parsed(expression), values or {})
    try:
        found = TreeInterpreter(Options(custom_functions=_functions())).visit(tree, data)
    except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
        # The library's own message would quote the value, which may be huge or hold a secret.
        why = re.sub(r"(?s) for value: .*, expected", ": expected", str(error))
        raise SelectError(f"{shown(expression)} does not fit the data. {one_line(why)}.") from None
    while tree["type"] in ("subexpression", "pipe"):
        tree = tree["children"][-1]
    # `{a: a, b: b}` builds an object even from data that has neither.
    if found and tree["type"].startswith("multi_select"):
        fields = found.values() if isinstance(found, dict) else found
        return None if all(field is None for field in fields) else found
    return found


def fields_in(expression: str) -> set[str]:
    """Returns the keys that a JMESPath expression names, at any depth."""
    return {node["value"] for node in _nodes(_parsed(expression)) if node["type"] == "field"}


def xpath_of(selector: str) -> str:
    """Translates a CSS selector. Raises SelectError."""
    from cssselect import HTMLTranslator, SelectorError
    from lxml import etree

    try:
        if references(selector):
            raise SelectorError("A placeholder cannot be a part of one")
        path = HTMLTranslator().css_to_xpath(selector)
        etree.XPath(path)(etree.Element("html"))
    except (SelectorError, etree.XPathError, ValueError, RecursionError) as error:
        why = one_line(str(error)).rstrip(".")
        raise SelectError(f"{shown(selector)} is not a CSS selector: {why}.", _CSS_FIX) from None
    return path


def whole_placeholder(expression: str) -> Reference | None:
    """Returns the placeholder, if the expression is nothing else."""
    match split(expression):
        case [Reference() as reference]:
            return reference
    return None


def check(expression: str, *, for_json: bool = True, for_html: bool = True) -> str:
    """Raises BadValue unless the expression is valid for one of the formats that it may meet."""
    errors = []
    for parse in [_parsed] * for_json + [xpath_of] * for_html:
        try:
            if not (for_html and whole_placeholder(expression)):
                parse(expression)
            return expression
        except SelectError as error:
            errors.append(error)
    cause = " ".join(error.cause for error in errors)
    both = "Write it like `items[0].title` for JSON, or like `.price` for HTML."
    raise BadValue(cause, both if len(errors) > 1 else errors[0].fix, key="select")


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:20]} is not a number of JSON.")
    return value


@cache
def _functions() -> Any:
    """JMESPath's functions and `lower`, since many services ignore the case of a name."""
    from jmespath.functions import Functions, signature

    class WithLower(Functions):
        @signature({"types": ["string"]})
        def _func_lower(self, text: str) -> str:
            return text.lower()

    return WithLower()


def _parsed(expression: str) -> Node:
    import jmespath

    def invalid(why: str, fix: str | None = None) -> SelectError:
        return SelectError(f"{shown(expression)} is not JMESPath: {why}.", fix or _JMESPATH_FIX)

    try:
        tree = jmespath.compile(expression).parsed
    except (ValueError, RecursionError) as error:
        place = min(getattr(error, "lex_position", None) or len(expression), len(expression) - 1)
        raise invalid(f"see character {place + 1}") from None
    known: dict[str, Any] = _functions().FUNCTION_TABLE
    for node in _nodes(tree):
        # `!a.b` is read as `(!a).b`, which is never true.
        if node["type"] in _LOOKING_INSIDE and node["children"][0]["type"] == "not_expression":
            raise invalid("`!` covers only the first name after it", "Write it like `!(a.b)`.")
        if node["type"] == "function_expression":
            if (name := node["value"]) not in known:
                raise invalid(f"there is no function `{name}`", did_you_mean(name, known))
            signature, given = known[name]["signature"], len(node["children"])
            if given < len(signature) or (
                given > len(signature) and not signature[-1].get("variadic")
            ):
                raise invalid(f"the number of arguments of `{name}` is {len(signature)}")
    return tree


def _nodes(node: Node) -> Iterator[Node]:
    if isinstance(node, dict):  # The children of a slice are numbers.
        yield node
        for child in node["children"]:
            yield from _nodes(child)


def _filled(node: Node, values: Values) -> Node:
    if not isinstance(node, dict):
        return node
    copy = {**node, "children": [_filled(child, values) for child in node["children"]]}
    if isinstance(text := node.get("value"), str) and references(text, values):
        copy["value"] = render(text, values)
    return copy


def _short(expression: str) -> str:
    if len(expression) > LONGEST:
        raise BadValue(f"`select` takes up to {LONGEST:,} characters.", "Shorten it.")
    return expression


Selector = Annotated[Words, AfterValidator(_short)]
"""An expression whose section goes on to `check` it."""
