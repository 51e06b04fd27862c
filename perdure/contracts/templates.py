"""Placeholders such as `{input.city}`, and how a value is made safe for the place where it lands.

`values` maps each namespace to its content: `{"input": {...}, "secret": {...}, "run": "4f2a"}`.
A step's data is given by its whole placeholder: `{"{source.door}": "open"}`.
"""

import json
import re
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from perdure.contracts import token_markers
from perdure.core.errors import PerdureError
from perdure.core.problems import Location

Values = Mapping[str, Any]

_PATH = r"(?:\.[\w-]+|\[\d+\])"
# `${key}` is the shell's own variable, while `${input.price}` is a dollar sign and a placeholder.
_TOKEN = re.compile(
    rf"\{{(?P<data>(?:source|step|item|before){_PATH}+|(?<!\$\{{)(?:item|before))\}}"
    rf"|\{{(?P<named>(?:input|param|secret|connection|result){_PATH}+)\}}"
    r"|(?<!\$)\{(?P<bare>key|run|result)\}|\{\{|\{|\}"
)
_FOREIGN_TEMPLATE = re.compile(r"\{\{-?(?: *\.| +[A-Za-z_$]|[a-z]+ +[.($])")
_URL_BEFORE_PATH = re.compile(r"[^/?#]*(//[^/?#]*)?")


class TemplateError(PerdureError):
    """A placeholder has no value, or its value cannot be used in that place."""


@dataclass(frozen=True)
class Reference:
    namespace: str
    path: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """`city` for `{input.city}`. Empty for `{run}`."""
        return self.path[0] if self.path else ""

    @property
    def is_secret(self) -> bool:
        return self.namespace in ("secret", "connection")

    def __str__(self) -> str:
        return "{" + ".".join((self.namespace, *self.path)) + "}"

    def resolve(self, values: Values) -> Any:
        if self.namespace == "connection" and "secret" in values and "connection" not in values:
            return token_markers.marker(self.name)
        if str(self) in values:
            return values[str(self)]
        value: Any = values
        for step in (self.namespace, *self.path):
            if isinstance(value, Mapping) and step in value:
                value = value[step]
            elif isinstance(value, list | tuple) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            elif self.namespace == "secret":
                fix = f"Set it with `perdure config set {self.name}`."
                raise TemplateError(f"The secret {self.name} is not set.", fix)
            else:
                raise TemplateError(f"`{self}` has no value: there is no `{step}`.")
        return value


def split(text: str, data: Container[str] | None = ()) -> list[str | Reference]:
    """The literal text and the placeholders, in order.

    `{{` is one brace, and so is the `}}` that closes it. Any other `}}` stays, as in JSON. Text
    with another tool's template in it, such as `{{.Names}}`, keeps all of its doubled braces.
    `{source…}` and `{step…}` are text too, unless they are in `data`, or that is None. So are
    `{item…}` and `{before…}`, for which it is enough that `data` has `item` or `before`.
    """
    keep_doubled = bool(_FOREIGN_TEMPLATE.search(text))
    parts: list[str | Reference] = []
    literal: list[str] = []
    opened: list[str] = []
    end = 0
    while token := _TOKEN.search(text, end):
        literal.append(text[end : token.start()])
        end = token.end()
        if body := token["named"] or token["bare"] or token["data"]:
            namespace, *path = re.findall(r"[\w-]+", body)
            reference = Reference(namespace, tuple(path))
            name = namespace if namespace in ("item", "before") else str(reference)
            has_value = data is None or name in data
            if token["data"] and not has_value:
                literal.append(token[0])
            else:
                parts += ["".join(literal), reference]
                literal = []
        elif token[0] != "}":
            opened.append(token[0])
            literal.append(token[0] if keep_doubled else "{")
        else:
            literal.append("}")
            if opened and opened.pop() == "{{" and text.startswith("}", end):
                literal.append("}" if keep_doubled else "")
                end += 1
    return [part for part in (*parts, "".join(literal) + text[end:]) if part]


def references(text: str, data: Container[str] = ()) -> list[Reference]:
    return [part for part in split(text, data) if isinstance(part, Reference)]


def data_references(text: str) -> list[Reference]:
    """The `{source…}` and `{step…}` placeholders, which only steps take."""
    found = (part for part in split(text, None) if isinstance(part, Reference))
    return [each for each in found if each.namespace in ("source", "step")]


def item_references(text: str) -> list[Reference]:
    found = (part for part in split(text, ["item"]) if isinstance(part, Reference))
    return [each for each in found if each.namespace == "item"]


def strings(value: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    """Every string in a JSON value, keys included, with where it is."""
    if isinstance(value, str):
        yield location, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*location, key), key
            yield from strings(item, (*location, key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from strings(item, (*location, index))


def as_text(value: Any) -> str:
    """Text as it is, null as nothing, and anything else as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def render(text: str, values: Values, escape: Callable[[str], str] = str) -> str:
    """Fills in the placeholders, each through `escape`. A value is never expanded again."""
    return "".join(
        part if isinstance(part, str) else escape(as_text(part.resolve(values)))
        for part in split(text, values)
    )


def with_inputs(text: str, inputs: Values) -> str:
    """Fills in only the inputs, for a person to read. A URL loses its user and password."""

    def shown(part: str | Reference) -> str:
        if isinstance(part, Reference) and part.namespace == "input":
            with suppress(TemplateError):
                return re.sub(r"(?<=://)[^\s/]*@", "", as_text(part.resolve({"input": inputs})))
        return str(part)

    return "".join(map(shown, split(text))) if "{input." in text else text


def render_json(value: Any, values: Values) -> Any:
    """Renders each string. One that is exactly one placeholder keeps its value's JSON type."""
    if isinstance(value, dict):
        return {render(key, values): render_json(item, values) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [render_json(item, values) for item in value]
    if not isinstance(value, str):
        return value
    match split(value, values):
        case [Reference() as reference]:
            return reference.resolve(values)
    return render(value, values)


def render_url(url: str, values: Values) -> str:
    """Escapes each value for its position, so that it cannot change the URL's structure."""
    parts = split(url, values)
    rendered = ""
    in_path: list[tuple[Reference, int]] = []
    for index, part in enumerate(parts):
        if isinstance(part, str):
            after_base = index == 1 and part.startswith("/")
            rendered = (rendered.removesuffix("/") if after_base else rendered) + part
            continue
        text = as_text(part.resolve(values))
        if index == 0 and (len(parts) == 1 or part.namespace != "param"):
            rendered = text
        elif _URL_BEFORE_PATH.fullmatch(rendered):
            rendered += _before_path(part, text, rendered)
        else:
            if not re.search("[?#]", rendered):
                in_path.append((part, rendered.rindex("/") + 1))
            rendered += quote(text, safe="", errors="replace")
    for reference, start in in_path:
        # Escaping does not help here: servers read `%2E%2E` as `..` too.
        if re.split("[/?#]", rendered[start:])[0] in ("", ".", ".."):
            raise TemplateError(
                f"`{reference}` is part of a URL's path: it cannot be empty or dots."
            )
    return rendered


def _before_path(reference: Reference, text: str, before: str) -> str:
    if text and not before.endswith(("/", ".", ":", "@", "-")):
        raise TemplateError(
            f"`{reference}` would change the name of the URL's host.", "Put a `/` before it."
        )
    may_have_port = reference.namespace != "param" and before.endswith(("/", "@"))
    return quote(text, safe=":[]" if may_have_port else "", errors="replace")


def render_shell(command: str, values: Values) -> tuple[str, dict[str, str]]:
    """A script for `sh -c`, and the variables to run it with. No value is ever in the script."""
    script = b""
    env: dict[str, str] = {}
    spans: list[tuple[Reference, str, int, int]] = []
    for part in split(command, values):
        if isinstance(part, str):
            script += part.encode()
            continue
        name = f"PERDURE_VALUE_{len(env) + 1}"
        env[name] = as_text(part.resolve(values))
        if "\0" in env[name]:
            raise TemplateError(f"`{part}` holds a NUL character, which no command can take.")
        start = len(script)
        if script.endswith(b"$") and not script.endswith(b"\\$"):
            # Left in the script, this dollar sign would join ours into `$$`.
            script, start, env[name] = script[:-1], start - 1, "$" + env[name]
        script += f"${{{name}}}".encode()
        spans.append((part, name, start, len(script)))
    if spans:
        from perdure.contracts.shell_quoting import quotes_for

        quotes = quotes_for(script, [(start, end, env[name]) for _, name, start, end in spans])
        for (reference, _, start, end), pair in reversed(list(zip(spans, quotes, strict=True))):
            if pair is None:
                raise TemplateError(
                    f"`{reference}` cannot be passed as data at that place in the command.",
                    "Arithmetic takes whole numbers only; a quoted here-document takes nothing.",
                )
            script = script[:start] + pair[0] + script[start:end] + pair[1] + script[end:]
    return script.decode(), env
