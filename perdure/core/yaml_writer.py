"""Writes YAML that is easy to edit by hand, and that `core.document` reads back unchanged."""

import textwrap
from io import StringIO
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from perdure.core.text import LARGEST_FILE

_COMMENT_WIDTH = 98
_CURLY_QUOTES = ("\u201c", "\u201d", "\u201e", "\u2018")


def round_trip_yaml() -> YAML:
    """Writes in the layout of `dump_yaml`, and keeps the comments and quotes of what it loads."""
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, LARGEST_FILE
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def dump_yaml(data: dict[str, Any]) -> str:
    yaml, text = round_trip_yaml(), StringIO()
    yaml.dump(styled(data), text)
    return text.getvalue()


def yaml_comment(text: str) -> str:
    """Returns the text as wrapped comment lines."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable, _COMMENT_WIDTH))


def styled(value: Any) -> Any:
    """Writes several lines as a block where that is exact, and quotes what could be misread."""
    if isinstance(value, dict):
        return {_quoted(key): styled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [styled(item) for item in value]
    if not isinstance(value, str):
        return value
    lines = value.removesuffix("\n").split("\n")
    is_printable = all(line.replace("\t", "").isprintable() for line in lines)
    if len(lines) > 1 and is_printable and lines[0][:1].strip() and lines[-1].strip():
        return LiteralScalarString(value)
    return _quoted(value)


def _quoted(text: str) -> str:
    # The reader takes curly quotes around a plain value for a typing mistake.
    is_safe = text.isprintable() and not text.startswith(_CURLY_QUOTES)
    return text if is_safe else DoubleQuotedScalarString(text)
