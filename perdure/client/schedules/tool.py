"""`schedule`: the agent drafts a contract, a person approves its text, and it is applied."""

import asyncio
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlmodel import Session, and_

from perdure.client.base import BaseClient
from perdure.client.schedules import contract_draft
from perdure.client.schedules.apply import ContractApplier
from perdure.client.schedules.contract_draft import ContractDraft
from perdure.client.schedules.resource import Schedules
from perdure.client.sessions.chat_contract import SCHEDULE
from perdure.client.validation import preflight
from perdure.contracts.loader import InvalidContract
from perdure.core.errors import UsageError
from perdure.core.ids import OWNER, RunId, derived_id
from perdure.core.messages import JsonObject
from perdure.core.text import write_text
from perdure.core.yaml_writer import dump_yaml
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import schedules
from perdure.store.tables import RunRow, ScheduleRow
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    UndoKind,
)
from perdure.tools.typed import TypedTool


class ScheduleTool(TypedTool[ContractDraft]):
    # Keyed, because to apply the same file again changes nothing.
    traits = ToolTraits(EffectClass.KEYED, UndoKind.DECLARED, always_asks=True)

    def __init__(self, dispatch: Dispatch) -> None:
        description = (
            "Propose a job that runs unattended, by cron, every or at. The user approves it, and "
            "its reports go to their inbox."
        )
        super().__init__(SCHEDULE, description, ContractDraft)
        self._dispatch = dispatch

    async def preview(self, call: Invocation) -> str:
        return _as_file(call.tool_env, await self._fields(call))

    async def prepare(self, call: Invocation) -> JsonObject:
        fields, tool_env, name = await self._fields(call), call.tool_env, self.args(call).name
        await asyncio.to_thread(_require_valid, tool_env, name, dump_yaml(fields))
        if _file(tool_env, name).exists() or await self._dispatch.store.read(
            _is_taken, tool_env, name
        ):
            raise ToolError(f"The name `{name}` is taken. Choose another.")
        return {"text": _as_file(tool_env, fields)}

    async def run(self, call: Invocation) -> InvocationResult:
        file = _file(call.tool_env, self.args(call).name)
        file.parent.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(write_text, file, call.prepared["text"])
        try:
            # The person who approved its text has taken the place of a proof run.
            applied = await ContractApplier(self._client(call)).apply(
                [file], prune=False, unproven=True
            )
        except UsageError as error:
            raise ToolError(str(error)) from error
        starts = ", ".join(f"{start:%a %Y-%m-%d %H:%M %Z}" for start in applied.changes[0].next)
        result = f"It is applied, from {file}. " + (f"It starts: {starts}." if starts else "")
        return InvocationResult("\n".join([result, *applied.warnings]))

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        file = _file(call.tool_env, name := self.args(call).name)
        if file.exists() and file.read_text() != call.prepared["text"]:
            raise ToolError(f"{file} has been edited since. See `perdure schedules delete`.")
        jobs = Schedules(self._client(call))
        if any(each.contract == name and each.file == str(file) for each in await jobs.all()):
            await jobs.delete(name)
        file.unlink(missing_ok=True)
        return InvocationResult(f"The job `{name}` is deleted.")

    def _client(self, call: Invocation) -> BaseClient:
        return BaseClient.in_worker(self._dispatch, call.tool_env.settings, call.tool_env.principal)

    async def _fields(self, call: Invocation) -> JsonObject:
        draft = self.args(call)
        if not (draft.cron or draft.every or draft.at):
            raise ToolError("Give one of `cron`, `every` and `at`.")
        terms = await self._dispatch.store.read(
            contract_draft.terms_of, RunId(call.tool_env.run_id)
        )
        return contract_draft.contract_from(draft, terms, call.tool_env.settings)


def _as_file(tool_env: ToolEnvironment, fields: JsonObject) -> str:
    """The contract as YAML.

    A workspace in the home gets a relative path, since a restore may move both it and the file.
    """
    if Path(workspace := fields["workspace"]).is_relative_to(tool_env.settings.home):
        workspace = os.path.relpath(workspace, _file(tool_env, fields["name"]).parent)
    return dump_yaml(fields | {"workspace": workspace})


def _is_taken(db: Session, tool_env: ToolEnvironment, name: str) -> bool:
    """Whether a name is in use. A draft must not inherit its state or its lasting approvals."""
    known = db.get(ScheduleRow, (tool_env.principal, name))
    runs = and_(RunRow.principal == tool_env.principal, RunRow.contract == name)
    return bool((known and not known.deleted) or schedules.latest(db, runs))


def _file(tool_env: ToolEnvironment, name: str) -> Path:
    folder = tool_env.settings.profile_folder / "contracts"
    own = folder if tool_env.principal == OWNER else folder / derived_id(tool_env.principal)
    return own / f"{name}.yaml"


def _require_valid(tool_env: ToolEnvironment, name: str, text: str) -> None:
    """Validates a draft before anyone is asked, so that the model corrects its own mistakes."""
    with TemporaryDirectory() as folder:
        write_text(file := Path(folder) / f"{name}.yaml", text)
        try:
            preflight.check(file, tool_env.settings, principal=tool_env.principal, to_run=True)
        except InvalidContract as error:
            problems = (f"{problem.cause} {problem.fix or ''}" for problem in error.problems)
            raise ToolError(" ".join(problems).strip()) from None
