"""One file of a skill as a person reads and edits it, and what a change did to a file."""

import difflib
from dataclasses import dataclass

from perdure.agent.skills import document
from perdure.agent.skills.history import FOLDER, LINK, Entry, SkillHistory
from perdure.agent.skills.library import Skill, SkillLibrary, main_file
from perdure.core.errors import NotFound, UsageError
from perdure.core.ids import derived_id
from perdure.core.masking import Masker
from perdure.core.problems import shown
from perdure.core.text import decode_own


@dataclass(frozen=True)
class SkillFileView:
    skill: Skill
    is_own: bool
    path: str
    text: str
    instructions: str | None
    """For a SKILL.md that can be used, what follows its front matter."""
    why_read_only: str | None
    others: list[str]

    @property
    def revision(self) -> str:
        return derived_id(self.text)


def read(library: SkillLibrary, masker: Masker, name: str, file: str | None) -> SkillFileView:
    """A broken skill is read only if it is the principal's own, so that they can mend it."""
    if not (named := library.named(name)):
        raise NotFound(f"There is no skill {shown(name)}.")
    is_own = library.owns(skill := next(filter(library.owns, named), None) or library.find(name))
    skill = skill if is_own else library.get(name)
    paths = [main := main_file(skill.folder), *skill.files()]
    if (path := file or main) not in paths:
        raise NotFound(f"`{skill.name}` has no file {shown(path)}.")
    text, why = "", None if is_own else "Others may use this skill too, so Perdure only reads it."
    try:
        text = masker.text(raw := skill.text_of(path))
        if text != raw:
            why = why or "It holds a secret, which is masked here. Edit it in its folder."
    except UsageError as error:
        why = error.cause
    instructions = masker.text(skill.instructions()) if path == main and not skill.problem else None
    return SkillFileView(
        skill, is_own, path, text, instructions, why, [p for p in paths if p != path]
    )


def diff(history: SkillHistory, path: str, before: Entry, after: Entry) -> str | None:
    """None if the file is large or is no text."""

    def lines(entry: Entry) -> list[str]:
        if not entry or entry == FOLDER or entry.startswith(LINK):
            return [entry] if entry else []
        return decode_own(history.kept(entry, document.LARGEST), path).splitlines()

    try:
        return "\n".join(difflib.unified_diff(lines(before), lines(after), path, path, lineterm=""))
    except (UsageError, OSError):
        return None
