"""What a person reads before an install: the skill, its files, and what they would change."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from perdure.agent.skills import document
from perdure.agent.skills.install import SkillFile
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.problems import shown
from perdure.extras.skill_search.fetch import FetchedSkill, text_of

_SCRIPT = re.compile(
    r"(.*/)?(scripts|bin)/.*|.*\.(sh|bash|zsh|fish|py|[cm]?[jt]s|rb|pl|php|lua|ps1|bat|cmd)", re.I
)


@dataclass(frozen=True)
class FileView:
    path: str
    size: int
    script: bool
    """Whether its mode, its first line or its path shows that it is meant to be run."""
    binary: bool


@dataclass(frozen=True)
class Preview:
    name: str
    index: str
    digest: str
    verified: bool
    files: list[FileView]
    text: str
    """The whole SKILL.md, or the file that was asked for."""
    difference: list[str] | None
    """From the installed skill to this one, in lines. None if none is installed."""


def preview(
    skill: FetchedSkill, installed: Mapping[str, SkillFile] | None, file: str | None = None
) -> Preview:
    if (file := str(PurePosixPath(file or document.FILE))) not in skill.files:
        raise UsageError(
            f"`{skill.name}` has no file {shown(file)}.", did_you_mean(file, skill.files)
        )
    if (text := text_of(skill.files[file])) is None:
        raise UsageError(f"{file} is not UTF-8 text, so it cannot be shown.")
    files = [_view(path, skill.files[path]) for path in sorted(skill.files)]
    difference = None if installed is None else _difference(installed, skill.files)
    return Preview(skill.name, skill.index, skill.digest, skill.verified, files, text, difference)


def _view(path: str, file: SkillFile) -> FileView:
    is_script = file.mode & 0o100 or file.data.startswith(b"#!") or _SCRIPT.fullmatch(path)
    return FileView(path, len(file.data), bool(is_script), text_of(file) is None)


def _difference(old: Mapping[str, SkillFile], new: Mapping[str, SkillFile]) -> list[str]:
    lines: list[str] = []
    for path in sorted({*old, *new}):
        before, after = old.get(path), new.get(path)
        if before == after:
            continue
        lines.append(f"{'changed' if before and after else 'added' if after else 'removed'} {path}")
        if before and after and before.mode != after.mode:
            lines.append(f"mode {before.mode:o} becomes {after.mode:o}")
        was, now = _lines(before), _lines(after)
        if was is None or now is None:
            lines.append(f"not compared: it is binary, or over {document.LARGEST:,} bytes")
        else:
            lines += list(difflib.unified_diff(was, now, lineterm=""))[2:]
    return lines


def _lines(file: SkillFile | None) -> list[str] | None:
    if file is None:
        return []
    text = text_of(file) if len(file.data) <= document.LARGEST else None
    if text is None:
        return None
    *lines, last = text.split("\n")
    return [*lines, f"{last} (no line break at the end)"] if last else lines
