"""Puts text into Markdown so that it reads as it is, and cannot pose as the words around it."""

import json
import re

import regex

from perdure.core.changed_files import ChangedFiles
from perdure.core.messages import JsonObject

_UNSEEN = regex.compile(r"(?![\n\t])[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")
_MARKUP = re.compile(r"[\\`*\[\]<>~|]|(?<![^\W_])_|_(?![^\W_])")


def words(text: str) -> str:
    """For inside a line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def visible(text: str) -> str:
    """With the characters spelt out that hide or reorder text."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def sentences(text: str) -> str:
    """As `words`, for a message that marks names with backticks: those become code."""
    line = " ".join(visible(text).split())
    return "".join(
        part if index % 2 else _MARKUP.sub(r"\\\g<0>", part)
        for index, part in enumerate(re.split("((?<!`)`[^`]+`(?!`))", line))
    )


def block(text: str, language: str = "") -> str:
    """Characters that hide or reorder text are spelt out, and no line can end the block."""
    shown = visible(text.removesuffix("\n"))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", shown)), default=0))
    return f"{fence}{language}\n{shown}\n{fence}"


def arguments(given: JsonObject) -> str:
    """Each line of a longer value is marked, so that it cannot pose as a further argument."""
    lines = []
    for name, value in given.items():
        label = name if name.isidentifier() else json.dumps(name)
        if isinstance(value, str) and "\n" in value:
            lines += [f"{label}:", *(f"│ {line}" for line in value.split("\n"))]
        else:
            lines.append(f"{label}: {json.dumps(value, ensure_ascii=False)}")
    return block("\n".join(lines)) if lines else ""


def call(given: JsonObject, request: str | None) -> str:
    """A call's arguments, and for an action all that it sent."""
    return "\n\n".join(filter(None, [arguments(given), request and block(request)]))


def with_changed_files(markdown: str, changed: ChangedFiles | None) -> str:
    """File names are in a code block, where a chat makes no link or mention of them."""
    return f"{markdown}\n\n{block(changed.text())}" if changed else markdown
