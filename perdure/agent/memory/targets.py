"""The two sets of notes, and how their text is laid out. Hermes Agent has the same two."""

import re
from collections.abc import Iterable
from typing import Literal

from perdure.config.schema import MemoryConfig
from perdure.core.errors import UsageError
from perdure.core.masking import Masker

Target = Literal["memory", "user"]

SUBJECTS: dict[Target, str] = {"memory": "the work", "user": "the user"}
FILES: dict[Target, str] = {"memory": "MEMORY.md", "user": "USER.md"}
LIMIT_KEYS: dict[Target, str] = {"memory": "work_limit", "user": "user_limit"}


def limit_of(config: MemoryConfig, target: Target) -> int:
    return int(getattr(config, LIMIT_KEYS[target]))


def joined(texts: Iterable[str]) -> str:
    return "\n§\n".join(texts)


def fit_to_keep(text: str, masker: Masker) -> str:
    """Normalizes and masks a note's text. Raises UsageError if it cannot be stored."""
    text = re.sub(r"\r\n?", "\n", masker.text(text)).strip()
    if not text:
        raise UsageError("The note is empty.", "Give its text.")
    if any(line.strip() == "§" for line in text.split("\n")):
        raise UsageError("A line with only `§` parts one note from the next.", "Write each alone.")
    return text
