"""Reads a Hermes home, and nothing outside it. Nothing here writes or locks."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from perdure.agent.skills.library import CLUTTER
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.core.text import decode_own

LARGEST_FILE = 20_000_000

_TYPICAL_ENTRIES = ("config.yaml", "cron/jobs.json", "state.db", "memories", "SOUL.md", "skills")
_NOT_COPIED = (*CLUTTER, ".venv", "venv")


@dataclass(frozen=True)
class HermesHome:
    """One profile's folder. Every method raises UsageError."""

    folder: Path
    top: Path
    """The home that was named. No link may lead out of it."""

    @classmethod
    def at(cls, stated: Path) -> "HermesHome":
        top = Path(os.path.realpath(os.path.expanduser(stated)))  # noqa: PTH111
        if not any(os.path.lexists(top / name) for name in _TYPICAL_ENTRIES):
            raise UsageError(
                f"{stated} is not a Hermes home.",
                "Name the folder that holds its config.yaml, which is usually ~/.hermes.",
            )
        return cls(top, top)

    def find(self, name: str | Path) -> Path | None:
        """The real path of an entry, or None if there is no such entry."""
        if not os.path.lexists(path := self.folder / name):
            return None
        if not (real := Path(os.path.realpath(path))).is_relative_to(self.top):
            raise UsageError(
                f"It is a link to {real}, outside the Hermes home.",
                "To follow links, import a copy made with `cp -rL`.",
            )
        return real

    def names(self, name: str | Path) -> list[str]:
        """What a folder holds, but for hidden things and installed packages."""
        folder = self.find(name)
        found = sorted(path.name for path in folder.iterdir()) if folder else []
        return [each for each in found if each[0] != "." and each not in _NOT_COPIED]

    def files(self, name: str | Path) -> Iterator[Path]:
        """The files below a folder, relative to it. A link to a folder counts as a file."""
        if top := self.find(name):
            for parent, inner, files in os.walk(top):
                inner[:] = sorted(each for each in inner if each not in _NOT_COPIED)
                links = [each for each in inner if Path(parent, each).is_symlink()]
                for each in sorted({*files, *links} - {*_NOT_COPIED}):
                    yield Path(parent, each).relative_to(top)

    def data(self, name: str | Path) -> bytes | None:
        if (path := self.find(name)) is None:
            return None
        if not path.is_file():  # A pipe would block for ever.
            raise UsageError("It is not a file.")
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise UsageError(f"It is over the limit of {LARGEST_FILE // 10**6} MB.")
        return data

    def text(self, name: str) -> str:
        """A file's text, or an empty string if there is no such file."""
        return decode_own(self.data(name) or b"", "It")

    def json(self, name: str) -> JsonObject:
        try:
            return _whole(json.loads(self.text(name).strip() or "{}", strict=False))
        except json.JSONDecodeError as error:
            raise UsageError(f"Line {error.lineno} is not JSON.") from None

    def yaml(self, name: str) -> JsonObject:
        text, yaml = self.text(name), YAML(typ="safe", pure=True)
        yaml.allow_duplicate_keys = True
        try:
            loaded = yaml.load(text)
        except Exception as error:  # The parser raises many kinds, and quotes lines with keys.
            mark = getattr(error, "problem_mark", None)
            raise UsageError(f"{f'Line {mark.line + 1}' if mark else 'It'} is not YAML.") from None
        return _whole(loaded or {})


def mapping(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def word(value: Any) -> str:
    """A text or a number as text, and anything else as nothing."""
    return str(value).strip() if isinstance(value, str | int | float) else ""


def words(value: Any) -> list[str]:
    """A list, or one text with commas in it."""
    listed = value if isinstance(value, list) else word(value).split(",")
    return list(dict.fromkeys(filter(None, map(word, listed))))


def _whole(value: Any) -> JsonObject:
    if not isinstance(value, dict):
        raise UsageError("It is not a mapping of keys to values.")
    return {str(key): item for key, item in value.items()}
