"""Escapes untrusted text for Markdown."""

import re
from collections.abc import Mapping


def literal(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|~#])", r"\\\1", " ".join(text.split()))


def code(text: object) -> str:
    line = str(text).replace("\n", " ")
    ticks = "`" * max(map(len, re.findall("`+", line)), default=0)
    return f"`{ticks} {line} {ticks}`" if ticks else f"`{line}`"


def facts(named: Mapping[str, str]) -> str:
    return "\n".join(f"- **{name}** {value}" for name, value in named.items() if value)
