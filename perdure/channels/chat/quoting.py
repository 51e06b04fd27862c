"""Puts text into Markdown so that it reads as it is, and cannot pose as the words around it."""

import json
import re

import regex

from perdure.core.changed_files import ChangedFiles
from perdure.core.messages import JsonObject
from perdure.core.text import fenced

_UNSEEN = regex.compile(r"(?![\n\t])[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")
_MARKUP = re.compile(r"[\\`*\[\]<>~|]|(?<![^\W_])_|_(?![^\W_])")


def words(text: str) -> str:
    """The text on one line, with its Markdown escaped."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def visible(text: str) -> str:
    """The text with escape codes for the characters that hide or reorder text."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def sentences(text: str) -> str:
    """Like `words`, but names in backticks stay as code."""
    line = " ".join(visible(text).split())
    return "".join(
        part if index % 2 else _MARKUP.sub(r"\\\g<0>", part)
        for index, part in enumerate(re.split("((?<!`)`[^`]+`(?!`))", line))
    )


def block(text: str, language: str = "") -> str:
    """A code block that no line of the text can end. Invisible characters are spelt out."""
    return fenced(visible(text), language)


def arguments(given: JsonObject) -> str:
    """The arguments as a code block.

    Each line of a multi-line value has a prefix, so that it cannot pose as a further argument.
    """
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
    """Adds the changed files in a code block, where a chat makes no link or mention of a name."""
    return f"{markdown}\n\n{block(changed.text())}" if changed else markdown
