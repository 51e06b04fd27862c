"""Reads the JSON value that a model sent as text, if the text can stand for only one."""

import ast
import json
import math
import re
from typing import Any

from perdure.core import python_source

NULLS = ("null", "NULL", "None")
"""The spellings of null. `none` is left out, since it is more often a real choice."""
_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
_LONGEST_PYTHON = 20_000


def value_of(text: str) -> Any:
    """Returns the value that the text stands for.

    Raises ValueError, as for `1,234`, `007` and `NaN`.
    """
    text = text.strip()
    if text in NULLS:
        return None
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    try:
        return _JSON.decode(re.sub(r"^\+(?=\d)", "", text))
    except json.JSONDecodeError:
        return _printed_by_python(text)
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None


def _printed_by_python(text: str) -> Any:
    """Parses a Python literal such as `['a', True]`.

    Some chat templates show earlier calls that way, and the model imitates them.
    """
    if text.startswith(("[", "{")) and len(text) <= _LONGEST_PYTHON and "\\" not in text:
        try:
            match python_source.parse(text).body:
                case [ast.Expr(expression)]:
                    value = _JSON.decode(json.dumps(ast.literal_eval(expression)))
                    if "".join(repr(value).split()) == "".join(text.split()):
                        return value
        except (SyntaxError, TypeError, RecursionError, MemoryError):
            pass
    raise ValueError("It is not JSON.")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("It is not a finite number.")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("A key is given twice.")
    return value


_JSON = json.JSONDecoder(
    parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats, strict=False
)
