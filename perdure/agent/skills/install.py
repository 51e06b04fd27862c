"""Installs skills from a folder, a SKILL.md or a git URL, with blocking I/O. Raises UsageError."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from perdure.agent.skills import document, git_clone
from perdure.agent.skills.history import (
    FOLDER,
    LARGEST_FILE,
    LINK,
    Entry,
    SkillChange,
    SkillHistory,
    SkillPin,
)
from perdure.agent.skills.library import (
    CLUTTER,
    MOST_FILES,
    Skill,
    SkillLibrary,
    contents,
    holds_skill,
    load,
)
from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.disk import real
from perdure.core.errors import UsageError, did_you_mean
from perdure.tools.workspace import git

LARGEST_INSTALL = 100_000_000

_MOST_FOLDERS = 20_000
_OR_CHOOSE = "Nothing was installed. To take only some skills, name them with --only."


@dataclass(frozen=True)
class SkillFile:
    data: bytes
    mode: int


_Files = dict[str, SkillFile | str]
"""A skill's files, by path. A link or a folder is given as its `Entry`."""


def install(
    settings: Settings, principal: str, source: str, only: Sequence[str], *, force: bool
) -> SkillChange:
    found = _gathered(settings, source, only)
    origin = source if git_clone.is_url(source) else str(real(git.expand(settings.environ, source)))
    origin = settings.masker().text(git_clone.without_credentials(origin))
    history = SkillHistory(settings, principal)
    with history.locked():
        library = SkillLibrary(settings, principal, workspace=Path(os.devnull))
        return put(history, library, found, origin, force=force)


def put(
    history: SkillHistory,
    library: SkillLibrary,
    found: Mapping[str, Mapping[str, SkillFile | str]],
    origin: str,
    *,
    force: bool,
    pin: SkillPin | None = None,
) -> SkillChange:
    """Writes skills that have been read and checked, as one change. It needs the history's lock."""
    folders = {name: _folder_for(library, name, force=force) for name in found}
    wanted: dict[str, Entry] = {}
    for name, folder in folders.items():
        wanted |= {**history.without(folder), folder: FOLDER}
        for path, file in found[name].items():
            entry = file if isinstance(file, str) else history.keep(file.data, file.mode)
            wanted[f"{folder}/{path}"] = entry
    paths = history.towards(wanted)
    return history.make(
        SkillChange(action="install", skills=folders, paths=paths, origin=origin, pin=pin)
    )


def _folder_for(library: SkillLibrary, name: str, *, force: bool) -> str:
    if old := next((skill for skill in library.named(name) if skill.source == "profile"), None):
        if not library.owns(old):
            raise UsageError(f"`{name}` is a link to {old.folder}.", "Remove the link first.")
        if not force:
            raise UsageError(
                f"`{name}` is already installed.", "Nothing was changed. Replace it with --force."
            )
        return old.folder.relative_to(library.own).as_posix()
    # It may be a category, whose skills even --force must not take with it.
    if os.path.lexists(path := library.own / name) and any(contents(path)):
        raise UsageError(f"{path} is in the way of `{name}`.", "Move or rename it.")
    return name


def _gathered(settings: Settings, source: str, only: Sequence[str]) -> dict[str, _Files]:
    """Reads and checks every file to install, before any is written."""
    with _opened(settings, source) as top:
        if top.is_file():
            return _from_file(top, only)
        skills = _chosen(list(_skills_in(top)), only)
        if not skills:
            raise UsageError(
                f"There is no {document.FILE} in {git_clone.without_credentials(source)}.",
                "Name a skill's folder, or a folder of skills.",
            )
        found: dict[str, _Files] = {}
        bytes_left = LARGEST_INSTALL
        for skill in skills:
            if skill.problem:
                where = skill.folder.relative_to(top.parent)
                raise UsageError(f"{where}: {skill.problem}", _OR_CHOOSE)
            files = _files_of(skill, bytes_left)
            bytes_left -= sum(
                len(file.data) for file in files.values() if isinstance(file, SkillFile)
            )
            if found.setdefault(skill.name, files) != files:
                raise UsageError(f"Two different skills are named `{skill.name}`.", _OR_CHOOSE)
        return found


@contextmanager
def _opened(settings: Settings, source: str) -> Iterator[Path]:
    if git_clone.is_url(source):
        with git_clone.cloned(settings, source) as folder:
            yield folder
    elif source and os.path.lexists(path := real(git.expand(settings.environ, source))):
        yield path
    else:
        raise UsageError(
            f"{git_clone.without_credentials(source)!r} is no folder, file or git URL.",
            "Check the path, or give a URL such as https://github.com/OWNER/REPOSITORY.",
        )


def _from_file(file: Path, only: Sequence[str]) -> dict[str, _Files]:
    """Reads a lone SKILL.md.

    Files beside it are included only if the folder has the skill's name.
    """
    data = Skill(file.name, "", "external", file.parent).read(file.name)
    parsed = document.parse(data)
    if not parsed.name:
        raise UsageError(f"{file} has no `name`.", "Add one, or install its folder.")
    [skill] = _chosen([Skill(parsed.name, parsed.description, "external", file.parent)], only)
    if file.name == document.FILE and document.as_name(file.parent.name) == skill.name:
        return {skill.name: _files_of(skill, LARGEST_INSTALL)}
    return {skill.name: {document.FILE: SkillFile(data, 0o644)}}


def _skills_in(top: Path) -> Iterator[Skill]:
    for count, (parent, inner, _) in enumerate(os.walk(top)):
        if count == _MOST_FOLDERS:
            raise UsageError(f"There are over {count:,} folders to search.", "Name an inner one.")
        inner[:] = sorted(name for name in inner if name not in CLUTTER)
        if holds_skill(Path(parent)):
            inner.clear()
            yield load(Path(parent), "external")


def _chosen(skills: list[Skill], only: Sequence[str]) -> list[Skill]:
    names, wanted = [skill.name for skill in skills], set(map(document.as_name, only))
    for name in sorted(wanted.difference(names)):
        raise UsageError(f"There is no skill `{name}` there.", did_you_mean(name, names))
    return [skill for skill in skills if skill.name in wanted or not wanted]


def _files_of(skill: Skill, bytes_left: int) -> _Files:
    files: _Files = {}
    for path in contents(skill.folder, CLUTTER):
        name = path.relative_to(skill.folder).as_posix()
        try:
            files[name] = file = _file_at(skill.folder, path)
        except OSError as error:
            raise UsageError(f"{skill.name}/{name}: {error.strerror}.", _OR_CHOOSE) from None
        bytes_left -= len(file.data) if isinstance(file, SkillFile) else 0
        if len(files) > MOST_FILES:
            raise UsageError(f"`{skill.name}` has over {MOST_FILES:,} files.", _OR_CHOOSE)
        if bytes_left < 0:
            raise UsageError(
                f"This is over the limit of {LARGEST_INSTALL // 10**6} MB.", _OR_CHOOSE
            )
    return files


def _file_at(top: Path, path: Path) -> SkillFile | str:
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return FOLDER
    if not stat.S_ISLNK(mode):
        return SkillFile(
            disk.read(top, path, LARGEST_FILE), 0o755 if mode & stat.S_IXUSR else 0o644
        )
    if not real(path).is_relative_to(top):
        raise OSError(errno.EINVAL, "It is a link that leads out of the skill's folder")
    return LINK + os.path.relpath(real(path), path.parent)
