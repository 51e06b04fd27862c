"""SKILL.md: front matter with a name and a description, and then the instructions."""

import re
import textwrap
import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from ruamel.yaml import YAML

from perdure.core.errors import UsageError
from perdure.core.text import decode_own

FILE = "SKILL.md"
LARGEST = 200_000
"""The most bytes that a SKILL.md may have."""
LONGEST_NAME = 64
LONGEST_DESCRIPTION = 1024

_LONGEST_FIELD = 8_000
_FRONT_MATTER = re.compile(r"\s*---+[^\S\n]*\n(.*?)^[^\S\n]?(?:---+|\.\.\.)[^\S\n]*$", re.S | re.M)
_START = "Start it with the lines `---`, `name: …`, `description: …` and `---`."


@dataclass(frozen=True)
class SkillDocument:
    name: str
    """Empty if the front matter has no name."""
    description: str
    instructions: str


def parse(data: bytes) -> SkillDocument:
    """Parses a SKILL.md. Raises UsageError if it is invalid."""
    if len(data) > LARGEST:
        raise UsageError(
            f"{FILE} is over the limit of {LARGEST:,} bytes.", "Move details to other files."
        )
    text = decode_own(data, FILE)
    if not (found := _FRONT_MATTER.match(text)):
        raise UsageError(f"{FILE} has no front matter, or it is not closed.", _START)
    front = textwrap.dedent(found[1])
    if not (description := _field(front, "description")):
        raise UsageError(
            f"{FILE} has no `description`.", "Say in one what the skill does and when to use it."
        )
    return SkillDocument(
        as_name(_field(front, "name")), description, text[found.end() :].strip("\n")
    )


def as_name(text: str) -> str:
    """The nearest name that the format allows: `PDF Tools` gives `pdf-tools`."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).lower())
    return "-".join(words)[:LONGEST_NAME].rstrip("-")


def _field(front: str, key: str) -> str:
    """Reads one key of the front matter alone, so a mistake in another cannot break the skill."""
    pattern = rf"""^["']?{key}["']?[^\S\n]*:(.*(?:\n(?:[^\S\n].*|$))*)"""
    found = re.search(pattern, front, re.M | re.I)
    return " ".join(_scalar(found[1][:_LONGEST_FIELD]).split()) if found else ""


@lru_cache(maxsize=4096)
def _scalar(written: str) -> str:
    with suppress(Exception):  # The parser raises many kinds.
        value = YAML(typ="base").load(f"key: {written}")["key"]
        if isinstance(value, str):
            # JSON writes an emoji as two escapes, and the parser leaves them apart.
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    # YAML refuses `Use when: …` without quotes, and people write it all the time.
    bare = re.sub(r"\A\s*[>|][+-]?[^\S\n]*\n", "", written).strip()
    return bare[1:-1] if bare[:1] in ('"', "'") and bare.endswith(bare[0]) else bare
