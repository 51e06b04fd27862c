"""File names as other systems write them, and as people and models type them."""

import os
import unicodedata
from pathlib import Path

_SPACES = str.maketrans("\xa0\u202f", "  ")


def comparable(text: str) -> str:
    """Normalizes a name for comparison. A Mac writes `é` as two characters, and no-break spaces."""
    return unicodedata.normalize("NFC", text).translate(_SPACES)


def shown(name: str) -> str:
    """The name with each non-UTF-8 byte as `\\xNN`. `on_disk` finds the file by this name."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def on_disk(base: Path, typed: str | Path) -> Path:
    """`typed` as it is spelt below `base`. A name that exists as it was typed is never changed.

    A missing name stands for the only one in its folder that is `comparable`. Failing that, its
    backslashes are separators.
    """
    path, pending = Path(), list(Path(typed).parts)
    while pending:
        name = pending.pop(0)
        is_plain = name.isascii() and " " not in name and "\\" not in name
        if not (is_plain or os.path.lexists(base / path / name)):
            if len(alike := _alike(base / path, name)) == 1:
                name = alike[0]
            elif "\\" in name:
                pending[:0] = filter(None, name.split("\\"))
                continue
        path /= name
    return path


def _alike(folder: Path, name: str) -> list[str]:
    wanted = comparable(name)
    try:
        with os.scandir(folder) as entries:
            return [each.name for each in entries if comparable(shown(each.name)) == wanted]
    except (OSError, ValueError):
        return []
