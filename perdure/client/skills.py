"""List, install and undo skills."""

import asyncio
import builtins
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from perdure.agent.skills import document, edits, install, pins
from perdure.agent.skills.history import FOLDER, SkillChange, SkillHistory, undone
from perdure.agent.skills.library import OwnSkillLibrary, Skill, SkillLibrary
from perdure.client import skill_files
from perdure.client.base import Resource
from perdure.core.errors import EditConflict, NotFound, UsageError
from perdure.core.ids import random_id, short
from perdure.core.problems import shown

T = TypeVar("T")

_SEE_HISTORY = "`perdure skills history` shows the changes."


@dataclass(frozen=True)
class SkillText:
    name: str
    description: str
    source: str
    folder: Path
    files: list[str]
    text: str
    """Its instructions, or the file that was asked for."""


@dataclass(frozen=True)
class ChangeView:
    id: str
    at: datetime
    action: str
    skills: list[str]
    files: list[str]
    run: str | None
    origin: str | None
    undoes: str | None
    undone: bool


class Skills(Resource):
    """A `workspace` is the project whose skills count too. It defaults to the current folder."""

    async def list(self, workspace: Path | None = None) -> builtins.list[Skill]:
        """In order of precedence. One that cannot be used has a `problem`."""
        return await asyncio.to_thread(lambda: self._library(workspace).skills)

    async def pinned(self) -> dict[Path, pins.PinView]:
        """The skills that came from an index, by folder."""
        return await self._locked(pins.current)

    async def show(
        self, name: str, file: str | None = None, workspace: Path | None = None
    ) -> SkillText:
        def read() -> SkillText:
            skill = self._library(workspace).get(name)
            text = self.settings.masker().text(
                skill.text_of(file) if file else skill.instructions()
            )
            return SkillText(
                skill.name, skill.description, skill.source, skill.folder, skill.files(), text
            )

        return await asyncio.to_thread(read)

    async def file(
        self, name: str, file: str | None = None, workspace: Path | None = None
    ) -> skill_files.SkillFileView:
        """By default its SKILL.md."""
        library, masker = self._library(workspace), self.settings.masker()
        return await asyncio.to_thread(skill_files.read, library, masker, name, file)

    async def edit(
        self, name: str, file: str | None, text: str, *, seen: str, workspace: Path | None = None
    ) -> None:
        """Replaces a file of the principal's own skill, if `seen` is still its revision."""
        library, masker = self._library(workspace), self.settings.masker()
        text = masker.text(text)

        def rewrite(old: bytes | None) -> bytes:
            return (text.replace("\n", "\r\n") if b"\r\n" in (old or b"") else text).encode()

        def edit(history: SkillHistory) -> None:
            held = skill_files.read(library, masker, name, file)
            if held.why_read_only:
                raise UsageError(held.why_read_only)
            if held.text.replace("\r\n", "\n") == text:
                return
            if held.revision != seen:
                cause = f"{held.path} has changed since you saw it, so it was left as it is."
                raise EditConflict(cause, "Read it as it is now. Saving again replaces that.")
            history.make(edits.edit(history, library, "edit", name, held.path, rewrite))

        await self._locked(edit)

    async def install(
        self, source: str, *, only: Sequence[str] = (), force: bool = False
    ) -> ChangeView:
        """Installs every skill of a folder, a SKILL.md or a git URL, or none of them."""
        change = await asyncio.to_thread(
            install.install, self.settings, self.principal, source, only, force=force
        )
        return view_of(change)

    async def remove(self, name: str, workspace: Path | None = None) -> ChangeView:
        def remove(history: SkillHistory) -> SkillChange:
            return history.make(edits.removal(history, self._library(workspace), "remove", name))

        return view_of(await self._locked(remove))

    async def history(self, name: str | None = None) -> builtins.list[ChangeView]:
        """Newest first."""
        changes = await self._locked(SkillHistory.changes)
        gone = undone(changes)
        wanted = (c for c in changes if name is None or document.as_name(name) in c.skills)
        return [view_of(change, is_undone=change.id in gone) for change in wanted]

    async def change(self, change_id: str) -> ChangeView:
        if found := [change for change in await self.history() if change.id == change_id]:
            return found[0]
        raise NotFound(f"There is no change {shown(change_id)}.", _SEE_HISTORY)

    async def diffs(self, change_id: str, files: Sequence[str]) -> dict[str, str | None]:
        """What a change did to these of its files. None for one that is large or is no text."""
        mask = self.settings.masker().text

        def compare(history: SkillHistory) -> dict[str, str | None]:
            paths = _meant(history.changes(), change_id).paths
            found = {file: skill_files.diff(history, file, *paths[file]) for file in files}
            return {file: diff and mask(diff) for file, diff in found.items()}

        return await self._locked(compare)

    async def undo(self, target: str) -> ChangeView:
        """Undoes a change by its id, or by a skill's name its latest change that is not undone."""

        def undo(history: SkillHistory) -> SkillChange:
            change = _meant(history.changes(), target)
            if (made := history.undo(change, random_id())) is None:
                raise UsageError(f"{short(change.id)} is already undone.", _SEE_HISTORY)
            return made

        return view_of(await self._locked(undo))

    def _library(self, workspace: Path | None) -> SkillLibrary:
        return SkillLibrary(self.settings, self.principal, workspace or Path.cwd())

    async def _locked(self, work: Callable[[SkillHistory], T]) -> T:
        return await SkillHistory(self.settings, self.principal).in_thread(work)


class OwnSkills(Skills):
    """For someone who may not read the skills that are shared."""

    def _library(self, workspace: Path | None) -> SkillLibrary:
        return OwnSkillLibrary(self.settings, self.principal, workspace or Path.cwd())


def _meant(changes: list[SkillChange], target: str) -> SkillChange:
    if of_skill := [change for change in changes if document.as_name(target) in change.skills]:
        gone = undone(changes)
        if in_effect := [c for c in of_skill if not c.undoes and c.id not in gone]:
            return in_effect[0]
        raise UsageError(f"Every change to {shown(target)} is already undone.", _SEE_HISTORY)
    found = [change for change in changes if target and change.id.startswith(target)]
    if len(found) > 1:
        raise UsageError(f"Several changes start with {shown(target)}.", "Give more of the id.")
    if not found:
        raise UsageError(
            f"There is no change, and no changed skill, {shown(target)}.", _SEE_HISTORY
        )
    return found[0]


def view_of(change: SkillChange, *, is_undone: bool = False) -> ChangeView:
    return ChangeView(
        id=change.id,
        at=change.at,
        action=change.action,
        skills=list(change.skills),
        files=sorted(path for path, pair in change.paths.items() if set(pair) != {None, FOLDER}),
        run=change.run,
        origin=change.origin,
        undoes=change.undoes,
        undone=is_undone,
    )
