"""Turns a request into a change, and refuses one that would leave a broken skill.

Each function needs the history's lock, changes no skill, and raises UsageError or ToolError.
"""

import os
from collections.abc import Callable
from pathlib import PurePosixPath

from perdure.agent.skills import document
from perdure.agent.skills.history import SkillChange, SkillHistory, mode_of
from perdure.agent.skills.library import MOST_FILES, Skill, SkillLibrary, main_file
from perdure.core.errors import UsageError
from perdure.core.problems import shown
from perdure.core.text import LARGEST_FILE
from perdure.tools.workspace import git

_LONGEST_PATH = 200

Rewrite = Callable[[bytes | None], bytes]
"""From a file's content, or None if there is no such file, to its new content."""


def creation(
    history: SkillHistory, library: SkillLibrary, name: str, content: bytes
) -> SkillChange:
    if not name or name != document.as_name(name):
        raise UsageError(
            f"{shown(name)} cannot be a skill's name.",
            f"Use up to {document.LONGEST_NAME} lower-case letters, digits and single hyphens.",
        )
    if library.named(name) or os.path.lexists(history.top / name):
        raise UsageError(f"The name `{name}` is taken.", "Patch that skill, or choose another.")
    if not _checked(name, content).name:
        raise UsageError(f"{document.FILE} has no `name`.", f"Add `name: {name}`.")
    paths = history.towards({f"{name}/{document.FILE}": history.keep(content, 0o644)})
    return SkillChange(action="create", skills={name: name}, paths=paths)


def edit(
    history: SkillHistory,
    library: SkillLibrary,
    action: str,
    name: str,
    file: str,
    rewrite: Rewrite | None,
) -> SkillChange:
    """The change that rewrites one file of a skill, or removes it if `rewrite` is None."""
    skill, folder = own(library, name)
    file = _inside(skill, file)
    path, is_main = f"{folder}/{file}", file == main_file(skill.folder)
    old, entry = history.read(path), None
    if rewrite:
        new = rewrite(old)
        if len(new) > LARGEST_FILE:
            raise UsageError(f"{file} would be over the limit of 1 MB.")
        if old is None and len(skill.files()) >= MOST_FILES - 1:
            raise UsageError(f"A skill may have at most {MOST_FILES:,} files.")
        if is_main:
            _checked(skill.name, new, skill.description)
        held = history.entry(path)
        mode = mode_of(held) if held else 0o755 if new.startswith(b"#!") else 0o644
        entry = history.keep(new, mode)
    elif is_main:
        raise UsageError(f"A skill needs its {file}.", "Delete the whole skill instead.")
    elif old is None:
        raise UsageError(f"`{skill.name}` has no file {file}.")
    if not (paths := history.towards({path: entry})):
        raise UsageError(f"{file} already holds exactly that.")
    return SkillChange(action=action, skills={skill.name: folder}, paths=paths)


def removal(history: SkillHistory, library: SkillLibrary, action: str, name: str) -> SkillChange:
    skill, folder = own(library, name)
    paths = history.towards(history.without(folder))
    return SkillChange(action=action, skills={skill.name: folder}, paths=paths)


def own(library: SkillLibrary, name: str) -> tuple[Skill, str]:
    """The principal's own skill, broken or not, and its folder as a change names it."""
    skill = next(filter(library.owns, library.named(name)), None) or library.find(name)
    if not library.owns(skill):
        raise UsageError(f"`{skill.name}` lies in {skill.folder}, which Perdure only reads.")
    return skill, skill.folder.relative_to(library.own).as_posix()


def _inside(skill: Skill, file: str) -> str:
    path = PurePosixPath(file)
    leaves = path.is_absolute() or ".." in path.parts or any(map(git.is_dot_git, path.parts))
    if leaves or not path.parts or not file.isprintable() or len(file) > _LONGEST_PATH:
        raise UsageError(
            f"{shown(file)} cannot be a file of a skill.",
            "Give a short path inside its folder, such as `scripts/check.sh`.",
        )
    return main_file(skill.folder) if str(path).lower() == document.FILE.lower() else str(path)


def _checked(name: str, content: bytes, old_description: str = "") -> document.SkillDocument:
    parsed = document.parse(content)
    if parsed.name not in ("", name):
        raise UsageError(f"The front matter says `name: {parsed.name}`.", f"Make it `{name}`.")
    if len(parsed.description) > max(document.LONGEST_DESCRIPTION, len(old_description)):
        raise UsageError(f"A description has at most {document.LONGEST_DESCRIPTION:,} characters.")
    if not parsed.instructions.strip():
        raise UsageError(f"{document.FILE} has no instructions after its front matter.")
    return parsed
