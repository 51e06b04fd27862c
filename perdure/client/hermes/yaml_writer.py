"""Writes YAML as a person would, and makes sure that Perdure reads back what was meant."""

import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from perdure.contracts.model import Contract
from perdure.contracts.placeholders import misplaced_placeholders
from perdure.contracts.templates import split
from perdure.core.document import parse_document
from perdure.core.problems import InvalidFile

BRACE = "{input.brace}"
"""An input that holds `{`, for text that no doubling of braces would keep as it is."""

_WIDTH = 98
_PLACEHOLDER = re.compile(r"\{(?:input|param|secret|result|key|run)\b[^{}]*\}")
_PLAIN_IN_A_LIST = re.compile(r"[A-Za-z0-9][\w./-]*")


class Inline(dict[str, Any]):
    """A mapping that is written on one line."""


class YamlPage:
    def __init__(self) -> None:
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "\n".join(self._lines).strip("\n") + "\n"

    def gap(self) -> None:
        self._lines += [""] if self._lines and self._lines[-1] else []

    def comment(self, text: str) -> None:
        visible = "".join(each if each.isprintable() else " " for each in text)
        self._lines += [f"# {line}" for line in textwrap.wrap(visible, _WIDTH)]

    def put(self, key: str, value: Any, comment: str = "") -> None:
        """Leaves out a value that is empty."""
        if value or value is False:
            if comment:
                self.gap()
                self.comment(comment)
            self._lines += _entry(key, value, "")


def literal(text: str) -> str:
    """A template that stands for exactly this text."""
    for written in (text, _PLACEHOLDER.sub(r"{\g<0>}", text)):
        if "{" not in text or (split(written) == [text] and _is_allowed(written)):
            return written
    return text.replace("{", BRACE)


def _is_allowed(instructions: str) -> bool:
    contract = Contract.model_validate(
        {
            "name": "trial",
            "outcome": "None.",
            "instructions": instructions,
            "budget": {"model_calls": 1},
            "verifier": {"report": {}},
            "consumer": {"name": "nobody", "decides": "Nothing."},
        }
    )
    return all(finding.is_warning for finding in misplaced_placeholders(contract))


def _entry(key: str, value: Any, indent: str) -> Iterator[str]:
    if isinstance(value, Inline):
        yield f"{indent}{key}: {_inline(value)}"
    elif isinstance(value, dict) and value:
        yield f"{indent}{key}:"
        for inner, item in value.items():
            yield from _entry(inner, item, indent + "  ")
    elif isinstance(value, list) and not all(_is_short(item) for item in value):
        yield f"{indent}{key}:"
        for item in value:
            yield from _listed(item, indent + "  ")
    elif isinstance(value, list):
        yield f"{indent}{key}: [{', '.join(value)}]"
    else:
        yield f"{indent}{key}: {_scalar(value, indent + '  ')}"


def _listed(item: Any, indent: str) -> Iterator[str]:
    if isinstance(item, Inline) or not isinstance(item, dict):
        yield f"{indent}- {_inline(item) if isinstance(item, Inline) else _scalar(item, indent)}"
        return
    first, *rest = (line for key, held in item.items() for line in _entry(key, held, indent + "  "))
    yield from (f"{indent}- {first.lstrip()}", *rest)


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return str(value) if _is_short(value) else _quoted(value)


def _is_short(item: Any) -> bool:
    is_word = isinstance(item, str) and bool(_PLAIN_IN_A_LIST.fullmatch(item))
    return is_word and _reads_as(item, item)


def _scalar(value: Any, indent: str) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    block = "|-\n" + textwrap.indent(value, indent)
    is_long = "\n" in value or len(value) > _WIDTH
    plain = [] if value[:1] in "{[" else [value]
    forms = [block] if is_long else [*plain, "'" + value.replace("'", "''") + "'"]
    if value.replace("\n", "").replace("\t", "").isprintable():
        for form in forms:
            if _reads_as(form, value):
                return form
    return _quoted(value)


def _quoted(value: str) -> str:
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)


def _reads_as(written: str, value: str) -> bool:
    with suppress(InvalidFile):
        document = parse_document(f"key: {written}\n", Path())
        is_clean = not (document.tree.problems or document.tree.warnings)
        return is_clean and bool(document.data() == {"key": value})
    return False
