"""The tools that list, read and write skills."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self, TypeVar

from pydantic import model_validator

from perdure.agent.skills import document, edits, prompt_section
from perdure.agent.skills.history import SkillChange, SkillHistory
from perdure.agent.skills.library import SkillLibrary
from perdure.core.errors import UsageError
from perdure.core.ids import derived_id, short
from perdure.core.messages import JsonObject
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    UndoKind,
)
from perdure.tools.files.read_write import Patch, PatchArguments, WriteArguments, WriteFile
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.typed import Arguments, TypedTool

T = TypeVar("T")

_NEEDS = {
    "create": ("content",),
    "patch": ("old_string", "new_string"),
    "write_file": ("file", "content"),
    "remove_file": ("file",),
    "delete": (),
}


class _ListArguments(Arguments):
    query: str | None = None
    """Words to look for."""


class SkillsList(TypedTool[_ListArguments]):
    toolsets = ("skills",)
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        super().__init__("skills_list", "List skills, with their descriptions.", _ListArguments)

    async def run(self, call: Invocation) -> InvocationResult:
        skills = await _in_thread(lambda: SkillLibrary.at(call.tool_env).usable())
        words = set((self.args(call).query or "").casefold().split())
        hits = {s: sum(w in f"{s.name} {s.description}".casefold() for w in words) for s in skills}
        found = sorted((s for s in skills if hits[s] or not words), key=lambda s: -hits[s])
        none = f"None of the {len(skills)} skills matches." if skills else "There are no skills."
        return InvocationResult("\n".join(prompt_section.lines(found)) or none)


class _ViewArguments(Arguments):
    name: str
    file: str | None = None
    """One of its files, in place of its instructions."""


class SkillView(TypedTool[_ViewArguments]):
    toolsets = ("skills",)
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        super().__init__("skill_view", "Load a skill.", _ViewArguments)

    async def run(self, call: Invocation) -> InvocationResult:
        return InvocationResult(await _in_thread(lambda: _view(call.tool_env, self.args(call))))


class _ManageArguments(Arguments):
    action: Literal["create", "patch", "write_file", "remove_file", "delete"]
    name: str
    """Like `deploy-site`."""
    content: str | None = None
    """For create, the SKILL.md: YAML front matter with name and description (when to use it), \
then the steps."""
    file: str | None = None
    """Like `scripts/check.sh`. For patch, SKILL.md by default."""
    old_string: str | None = None
    new_string: str | None = None
    replace_all: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for name in _NEEDS[self.action]:
            value = getattr(self, name)
            if value is None or (not value and name in ("file", "old_string")):
                raise ValueError(f"`{self.action}` needs `{name}`")
        if self.action in ("create", "delete") and self.file not in (None, "", document.FILE):
            raise ValueError(f"`{self.action}` is for a whole skill, and takes no `file`")
        return self


class SkillManage(TypedTool[_ManageArguments]):
    """The tool that edits skills. A call happened if the history has a change under its key."""

    toolsets = ("skills",)
    traits = ToolTraits(EffectClass.CHECKABLE, UndoKind.EXACT)

    def __init__(self) -> None:
        description = "Save or improve a reusable method, as a skill."
        super().__init__("skill_manage", description, _ManageArguments)

    async def prepare(self, call: Invocation) -> JsonObject:
        change = await _locked(call, lambda history: _plan(history, call.tool_env, self.args(call)))
        return change.model_dump(mode="json", include={"action", "skills", "paths"})

    async def run(self, call: Invocation) -> InvocationResult:
        change = SkillChange(**call.prepared, id=derived_id(call.key), run=call.tool_env.run_id)
        return _made(await _locked(call, lambda history: history.make(change)))

    async def check(self, call: Invocation) -> InvocationResult | None:
        change = await _locked(call, lambda history: history.get(derived_id(call.key)))
        return _made(change) if change else None

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        change = SkillChange(**call.prepared, id=derived_id(call.key))
        await _locked(
            call, lambda history: history.undo(change, derived_id(key), call.tool_env.run_id)
        )
        return InvocationResult(f"Undid the change to the skill `{next(iter(change.skills))}`.")


def _view(tool_env: ToolEnvironment, args: _ViewArguments) -> str:
    library = SkillLibrary.at(tool_env)
    if not args.file:
        return prompt_section.whole(library.get(args.name))
    # The agent may read a broken skill of its own, to fix it.
    skill = library.find(args.name)
    return (skill if library.owns(skill) else library.get(args.name)).text_of(args.file)


def _plan(history: SkillHistory, tool_env: ToolEnvironment, args: _ManageArguments) -> SkillChange:
    library, mask, file = (
        SkillLibrary.at(tool_env),
        run_masker(tool_env).text,
        args.file or document.FILE,
    )

    def written(old: bytes | None) -> bytes:
        content = mask(args.content or "")
        return WriteFile().rewrite(tool_env, WriteArguments(path=file, content=content), old)

    def patched(old: bytes | None) -> bytes:
        if old is None:
            raise ToolError(f"`{args.name}` has no file {file}.")
        patch = PatchArguments(
            path=file,
            old_string=args.old_string or "",
            new_string=mask(args.new_string or ""),
            replace_all=args.replace_all,
        )
        return Patch().rewrite(tool_env, patch, old)

    if args.action == "create":
        return edits.creation(history, library, args.name, written(None))
    if args.action == "delete":
        return edits.removal(history, library, args.action, args.name)
    rewrite = {"patch": patched, "write_file": written}.get(args.action)
    return edits.edit(history, library, args.action, args.name, file, rewrite)


def _made(change: SkillChange) -> InvocationResult:
    [name] = change.skills
    verb = {"create": "Created", "delete": "Deleted"}.get(change.action, "Changed")
    text = f"{verb} the skill `{name}` (change {short(change.id)})."
    return InvocationResult(text, {"skill": name, "change": change.id})


async def _locked(call: Invocation, work: Callable[[SkillHistory], T]) -> T:
    with _as_tool_error():
        return await SkillHistory(call.tool_env.settings, call.tool_env.principal).in_thread(work)


async def _in_thread(work: Callable[[], T]) -> T:
    with _as_tool_error():
        return await asyncio.to_thread(work)


@contextmanager
def _as_tool_error() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise ToolError(str(error)) from None
