"""Reads and edits `.env`. No message here quotes a line, since any line may hold a secret."""

import io
import re
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from perdure.core.problems import InvalidFile, Problem

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_UNQUOTED = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})


def parse_env(text: str, file: Path) -> dict[str, str]:
    """The variables that have a value. `$` is never expanded. Raises InvalidFile."""
    values = {}
    problems = []
    for binding in parse_stream(io.StringIO(text)):
        if fault := _fault(binding):
            problems.append(Problem(file, _line(binding), 1, *fault))
        elif binding.key:
            values[binding.key] = binding.value
    if problems:
        raise InvalidFile(problems)
    return {name: value for name, value in values.items() if value}


def with_variable(text: str, name: str, value: str | None) -> str:
    """The text with `name` set, or removed if `value` is None. Other lines stay as they are."""
    pending = "" if value is None else f"{name}={_quoted(value)}\n"
    result = ""
    for binding in parse_stream(io.StringIO(text)):
        original = binding.original.string
        if binding.key == name:
            before = original[: len(original) - len(original.lstrip())].rstrip(" \t")
            export = "export " if pending and re.match(r"\s*export\s", original) else ""
            original, pending = before + export + pending, ""
        result += original
    return result + ("\n" if result and not result.endswith("\n") else "") + pending


def _quoted(value: str) -> str:
    if _UNQUOTED.fullmatch(value):
        return value
    # Single quotes also keep a shell that sources the file from expanding `$`.
    return f'"{value.translate(_ESCAPES)}"' if re.search(r"['\\\r\n]", value) else f"'{value}'"


def _fault(binding: Binding) -> tuple[str, str] | None:
    if binding.error or (binding.key and binding.value is None):
        return (
            "This line is not `NAME=value`.",
            "Check the `=` and the quotes, or start the line with `#` to make it a comment.",
        )
    if binding.key and not _NAME.fullmatch(binding.key):
        return "This is not a variable's name.", "Use letters, digits and `_` before the `=`."
    if re.search("^[^=]*= *[\u201c\u201e\u2018]", binding.original.string) and binding.key:
        return "The value is in curly quotes.", "Use straight quotes, or none."
    return None


def _line(binding: Binding) -> int:
    """The entry's line number. The parser's own counts the blank lines above it as its start."""
    text = binding.original.string
    return binding.original.line + text.count("\n", 0, len(text) - len(text.lstrip()))
