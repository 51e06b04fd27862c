"""Which skills came from an index, and whether they have been edited since. Does blocking I/O."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from perdure.agent.skills.history import LARGEST_FILE, SkillChange, SkillHistory
from perdure.agent.skills.install import SkillFile
from perdure.agent.skills.library import contents, holds_skill
from perdure.core import disk

_OF_A_WHOLE_SKILL = ("install", "create", "delete", "remove")
_NO_EDIT = ("__pycache__", ".DS_Store")


@dataclass(frozen=True)
class PinView:
    index: str
    digest: str
    verified: bool
    edited: bool


def current(history: SkillHistory) -> dict[Path, PinView]:
    """By the skill's folder. It needs the history's lock."""
    latest: dict[str, SkillChange | None] = {}
    replaced: dict[str | None, dict[str, SkillChange | None]] = {}
    for change in reversed(history.changes()):
        whole = change.skills.values() if change.action in _OF_A_WHOLE_SKILL else ()
        after = replaced.get(change.undoes, dict.fromkeys(whole, change))
        replaced[change.id] = {folder: latest.get(folder) for folder in after}
        latest |= after
    found = {}
    for name, last in latest.items():
        if last and (pin := last.pin) and holds_skill(folder := history.top / name):
            is_edited = digest_of(files_in(folder)) != pin.files
            found[folder] = PinView(last.origin or "", pin.digest, pin.verified, is_edited)
    return found


def files_in(folder: Path) -> dict[str, SkillFile]:
    """A link counts as a file that holds its target. Raises OSError."""
    found = {}
    for path in contents(folder, _NO_EDIT):
        name = path.relative_to(folder).as_posix()
        if path.is_symlink():
            found[name] = SkillFile(os.fsencode(path.readlink()), 0o777)
        elif not path.is_dir():
            mode = 0o755 if path.stat().st_mode & 0o100 else 0o644
            found[name] = SkillFile(disk.read(folder, path, LARGEST_FILE), mode)
    return found


def digest_of(files: Mapping[str, SkillFile]) -> str:
    lines = (
        f"{path}\0{file.mode:o} {hashlib.sha256(file.data).hexdigest()}\n"
        for path, file in sorted(files.items())
    )
    return f"sha256:{hashlib.sha256(os.fsencode(''.join(lines))).hexdigest()}"
