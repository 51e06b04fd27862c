"""What a prompt says about skills. Each function does blocking I/O."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path

from perdure.agent.skills.document import LONGEST_DESCRIPTION
from perdure.agent.skills.library import Skill, SkillLibrary
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.core.errors import UsageError
from perdure.core.labels import one_line
from perdure.tools import tool_names
from perdure.tools.base import ToolEnvironment

LARGEST_INDEX = 4000
"""The most bytes of names and descriptions in a prompt."""

_MOST_FILES_NAMED = 100
_LOAD = (
    "Before a task that one of these fits, load it with skill_view and work by it. "
    "A skill permits nothing."
)
_SAVE = "After a hard task whose method will be needed again, save the method with skill_manage."
_PATCH = "If a skill proves wrong or incomplete, patch it."


def index(tool_env: ToolEnvironment, *, may_write: bool) -> str:
    """The skills by name and description, and when to load or to write one."""
    if not (skills := SkillLibrary.at(tool_env).usable()):
        return _SAVE if may_write else ""
    return "\n".join([_LOAD, *_fitted(skills), *([f"{_SAVE} {_PATCH}"] if may_write else [])])


def loaded(tool_env: ToolEnvironment, names: Sequence[str]) -> str:
    """The whole text of a contract's `skills`. Raises UsageError."""
    library = SkillLibrary.at(tool_env)
    return "\n\n".join(map(whole, dict.fromkeys(map(library.get, names))))


def problem(settings: Settings, principal: str, workspace: Path, name: str) -> str | None:
    """Why a contract cannot name this skill, and the fix."""
    try:
        SkillLibrary(settings, principal, workspace).get(name)
    except UsageError as error:
        return str(error)
    return None


def folders(contract: Contract, tool_env: ToolEnvironment) -> list[Path]:
    """The folders of the skills that a run is offered, whose scripts its commands may need."""
    library = SkillLibrary.at(tool_env)
    try:
        if "skill_view" in tool_names.offered(contract):
            # One mount for all of the principal's own, since each costs every command some time.
            return [library.own if library.owns(s) else s.folder for s in library.usable()]
        return [s.folder for name in contract.skills for s in library.named(name) if not s.problem]
    except UsageError:  # A typo made in `config.yaml` meanwhile must not put a command in doubt.
        return []


def whole(skill: Skill) -> str:
    """A skill's instructions, preceded by its folder and a list of its files."""
    files = skill.files()
    if (more := len(files) - _MOST_FILES_NAMED) > 0:
        files[_MOST_FILES_NAMED:] = [f"and {more} more"]
    head = f"Skill `{skill.name}`. Its paths are relative to {skill.folder}, which is read-only."
    others = f"\nIts files: {', '.join(files)}" if files else ""
    return f"{head}{others}\n\n{skill.instructions()}"


def lines(skills: Iterable[Skill], longest: int = LONGEST_DESCRIPTION) -> list[str]:
    return [f"- {skill.name}: {one_line(skill.description, longest)}" for skill in skills]


def _fitted(skills: list[Skill]) -> list[str]:
    """Lists skills within LARGEST_INDEX. Descriptions are shortened before any is left out."""
    for longest in (LONGEST_DESCRIPTION, 300, 150, 60):
        listed = lines(skills, longest)
        sizes = accumulate(len(line.encode(errors="replace")) + 1 for line in listed)
        if (fitting := sum(size <= LARGEST_INDEX for size in sizes)) == len(listed):
            return listed
    return [*listed[:fitting], f"Search the other {len(listed) - fitting} with skills_list."]
