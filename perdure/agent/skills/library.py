"""Finds the skills that one principal can see, and reads their files, with blocking I/O."""

# Path's own tests raise where access is denied.
# ruff: noqa: PTH112, PTH113

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, Self

from perdure.agent.skills import document
from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.disk import real
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.ids import OWNER, derived_id
from perdure.core.problems import shown
from perdure.core.text import LARGEST_FILE, decode_own
from perdure.tools.base import ToolEnvironment
from perdure.tools.workspace import git

Source = Literal["profile", "project", "external"]

PROJECT_FOLDERS = (".agents/skills", ".claude/skills")
CLUTTER = (".git", "node_modules", "__pycache__", ".DS_Store")
MOST_FILES = 2000
"""The most files that one skill may have."""

_DEEPEST = 5
_MOST_FOLDERS = 5000


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    source: Source
    folder: Path
    """The skill's folder, with symlinks resolved."""
    problem: str | None = None
    """Why it cannot be used."""

    def instructions(self) -> str:
        return document.parse(self.read(main_file(self.folder))).instructions

    def text_of(self, file: str) -> str:
        return decode_own(self.read(file), file)

    def read(self, file: str) -> bytes:
        """Reads one of the skill's files. Raises UsageError if it cannot."""
        try:
            path = real(self.folder / file)
            if not path.is_relative_to(self.folder):
                raise UsageError(f"{file} leads outside the skill's folder.")
            return disk.read(self.folder, path, LARGEST_FILE)
        except FileNotFoundError:
            hint = did_you_mean(file, self.files())
            raise UsageError(f"`{self.name}` has no file {file}.", hint) from None
        except OSError as error:
            raise UsageError(f"{file} cannot be read: {error.strerror}.") from None
        except ValueError:
            raise UsageError(f"{file!r} has a character that no path may have.") from None

    def files(self) -> list[str]:
        """The skill's files, other than SKILL.md."""
        main, paths = self.folder / main_file(self.folder), contents(self.folder, CLUTTER)
        found = (path for path in islice(paths, MOST_FILES) if os.path.isfile(path))
        return [path.relative_to(self.folder).as_posix() for path in found if path != main]


class SkillLibrary:
    """The skills that are on disk when it is first used. Make a new one to scan again."""

    def __init__(
        self,
        settings: Settings,
        principal: str,
        workspace: Path,
        tool_env: ToolEnvironment | None = None,
    ) -> None:
        self._settings, self._tool_env = settings, tool_env
        self._workspace = real(workspace)
        self.own = real(private_folder(settings, principal) / "skills")

    @classmethod
    def at(cls, tool_env: ToolEnvironment) -> Self:
        return cls(tool_env.settings, tool_env.principal, tool_env.project, tool_env)

    @cached_property
    def skills(self) -> list[Skill]:
        """All skills in order of precedence, including broken and shadowed ones."""
        found: dict[Path, Skill] = {}
        first: dict[str, Skill] = {}
        for skill in self._found():
            if skill.folder in found:
                continue
            if not skill.problem and (other := first.setdefault(skill.name, skill)) is not skill:
                skill = replace(skill, problem=f"The skill in {other.folder} has this name too.")
            found[skill.folder] = skill
        return list(found.values())

    def usable(self) -> list[Skill]:
        return [skill for skill in self.skills if not skill.problem]

    def named(self, name: str) -> list[Skill]:
        return [skill for skill in self.skills if skill.name == document.as_name(name)]

    def find(self, name: str) -> Skill:
        """Finds a skill by name, and prefers one that is not broken. Raises UsageError."""
        if found := self.named(name):
            return min(found, key=lambda skill: bool(skill.problem))
        hint = did_you_mean(name, (skill.name for skill in self.skills))
        raise UsageError(
            f"There is no skill {shown(name)}.", hint or "`perdure skills list` shows them all."
        )

    def get(self, name: str) -> Skill:
        """Returns a usable skill. Raises UsageError if it is missing or broken."""
        if (skill := self.find(name)).problem:
            raise UsageError(f"The skill in {skill.folder} is broken. {skill.problem}")
        return skill

    def owns(self, skill: Skill) -> bool:
        """Whether the skill is in the principal's folder, and not merely linked from there."""
        return self.own in skill.folder.parents

    def _found(self) -> Iterator[Skill]:
        yield from self._in(self.own, "profile")
        for name in PROJECT_FOLDERS:
            yield from self._in(self._workspace / name, "project")
        for stated in self._settings.config().skills.folders:
            folder = git.expand(self._settings.environ, stated)
            if folder.is_absolute() and os.path.isdir(folder):
                yield from self._in(folder, "external")
            else:
                problem = "`skills.folders` names it, but it is not the full path of a folder."
                yield Skill(document.as_name(folder.name), "", "external", folder, problem)

    def _in(self, top: Path, source: Source) -> Iterator[Skill]:
        queue, seen = deque([top]), set[Path]()
        while queue and len(seen) < _MOST_FOLDERS:
            path = queue.popleft()
            if (folder := real(path)) in seen or not os.path.isdir(folder):
                continue
            seen.add(folder)
            is_skill = holds_skill(folder) and folder != self.own
            if problem := self._why_barred(path, folder, is_skill):
                yield Skill(document.as_name(path.name), "", source, path, problem)
            elif is_skill:
                yield self._unless_untrusted(load(folder, source))
            elif len(path.parts) - len(top.parts) < _DEEPEST:
                try:
                    inner = sorted(path.iterdir())
                except OSError as error:
                    problem = f"The folder cannot be read: {error.strerror}."
                    yield Skill(document.as_name(path.name), "", source, path, problem)
                else:
                    queue += (p for p in inner if p.name[0] != "." and p.name not in CLUTTER)

    def _unless_untrusted(self, skill: Skill) -> Skill:
        tool_env = self._tool_env
        if skill.problem or skill.source == "profile" or not (tool_env and tool_env.store):
            return skill
        from perdure.policy.provenance import files  # It needs the store, and `validate` does not.

        main = str(skill.folder / main_file(skill.folder))
        if not tool_env.store.read_now(files.first_untrusted, tool_env, [main]):
            return skill
        why = "A command wrote it in a run that had read untrusted text. Review and edit it."
        return replace(skill, problem=why)

    def _why_barred(self, path: Path, folder: Path, is_skill: bool) -> str | None:
        home, work = self._settings.home, self._workspace
        is_own = folder.is_relative_to(self.own)
        # A repository or a command can put a link in the workspace, to whatever it wants to read.
        in_reach = any(real(parent).is_relative_to(work) for parent in path.parents)
        is_guarded = path.is_relative_to(self.own) and home in self.own.parents
        if in_reach and not is_guarded and not folder.is_relative_to(work):
            return "It is a link that leads out of the workspace. Name it in `skills.folders`."
        in_scratch_workspace = home in work.parents and folder.is_relative_to(work)
        if folder.is_relative_to(home) and not (is_own or in_scratch_workspace):
            return "It lies in Perdure's home, where each principal sees only their own skills."
        if is_skill and home.is_relative_to(folder):
            return "It holds Perdure's home. Give the skill a folder of its own."
        return None


class OwnSkillLibrary(SkillLibrary):
    """Only the principal's own skills."""

    def _found(self) -> Iterator[Skill]:
        return filter(self.owns, self._in(self.own, "profile"))


def private_folder(settings: Settings, principal: str) -> Path:
    """The folder that holds one principal's `skills` and their history, in one profile."""
    if principal == OWNER:
        return settings.profile_folder
    return settings.profile_folder / "principals" / derived_id(principal)


def load(folder: Path, source: Source) -> Skill:
    skill = Skill(document.as_name(folder.name), "", source, folder)
    try:
        parsed = document.parse(skill.read(main_file(folder)))
    except UsageError as error:
        return replace(skill, problem=str(error))
    if not (name := parsed.name or skill.name):
        return replace(skill, problem=f"{document.FILE} has no `name`.")
    return replace(skill, name=name, description=parsed.description)


def main_file(folder: Path) -> str:
    spellings = (document.FILE, "skill.md", "Skill.md")
    return next((name for name in spellings if os.path.lexists(folder / name)), document.FILE)


def holds_skill(folder: Path) -> bool:
    return os.path.lexists(folder / main_file(folder))


def contents(folder: Path, but: tuple[str, ...] = ()) -> Iterator[Path]:
    """Every file, link and folder below it. No link is followed.

    With `but`, the `._NAME` files in which a Mac keeps attributes are left out too.
    """
    for parent, inner, files in os.walk(folder):
        inner[:] = sorted(name for name in inner if name not in but)
        files = [name for name in files if not (but and name.startswith("._"))]
        yield from (Path(parent, name) for name in (*sorted(files), *inner) if name not in but)
