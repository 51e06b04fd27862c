"""`schedule`: the agent drafts a contract, a person approves it, and it is applied."""

import asyncio
import os
from pathlib import Path
from typing import Any

from sqlmodel import Session

from perdure.client.schedules import contract_draft, trigger_words
from perdure.client.schedules.chat_tools import destination, summary, trial
from perdure.client.schedules.chat_tools.base import (
    JobTool,
    as_tool_error,
    checked_draft,
    file_of,
    is_as_drafted,
    job_file,
    trigger_from,
    visible_jobs,
)
from perdure.client.schedules.contract_draft import ContractDraft, TurnSettings
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.core.text import read_text
from perdure.core.yaml_writer import dump_yaml
from perdure.store import schedules
from perdure.store.tables import ScheduleRow
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    UndoKind,
)


class ScheduleTool(JobTool[ContractDraft]):
    name, arguments = "schedule", ContractDraft
    description = (
        "Propose a job that a model runs unattended, by cron, every or at. The person sees a "
        "trial and approves it. For a plain reminder, use `remind`."
    )
    # Keyed, because to apply the same file again changes nothing.
    traits = ToolTraits(EffectClass.KEYED, UndoKind.DECLARED, always_asks=True)

    async def prepare(self, call: Invocation) -> JsonObject:
        draft, tool_env = self.args(call), call.tool_env
        fields, _ = await self._fields(call)
        await asyncio.to_thread(checked_draft, tool_env, fields)
        await self.store.read(_require_name, tool_env, draft)
        with as_tool_error():
            before = read_text(job_file(tool_env, draft.name)) if draft.replace else None
        return {"name": draft.name, "text": _as_file(tool_env, fields), "before": before}

    async def preview(self, call: Invocation) -> str:
        draft, (fields, turn) = self.args(call), await self._fields(call)
        checked = await asyncio.to_thread(checked_draft, call.tool_env, fields)
        if why := await self.store.read(trial.why_not, call, draft, turn, checked.tools):
            tried = f"It was not tried, because {why}."
        else:
            tried = await trial.result(self.client(call), checked, call)
        here = await self.store.read(destination.asking_chat, call.tool_env)
        return summary.of_draft(draft, checked, tried, here)

    async def run(self, call: Invocation) -> InvocationResult:
        name = self.args(call).name
        applied = await self.save_and_apply(call, name, call.prepared["text"])
        starts = ", ".join(map(trigger_words.moment, applied.changes[0].next))
        result = f"It is applied, from {job_file(call.tool_env, name)}. "
        result += f"It starts: {starts}." if starts else "It is paused, or its time has passed."
        return InvocationResult("\n".join([result, *applied.warnings]))

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        name = self.args(call).name
        if before := call.prepared.get("before"):
            self.require_unedited(call, name, call.prepared["text"], before)
            await self.save_and_apply(call, name, before)
            return InvocationResult(f"The job `{name}` is as it was.")
        await self.remove(call, name, call.prepared["text"])
        return InvocationResult(f"The job `{name}` is deleted.")

    async def _fields(self, call: Invocation) -> tuple[JsonObject, TurnSettings]:
        draft, tool_env = self.args(call), call.tool_env
        turn = await self.store.read(contract_draft.settings_of_turn, RunId(tool_env.run_id))
        fields = await asyncio.to_thread(
            contract_draft.contract_from, draft, turn, tool_env.settings
        )
        trigger_from(fields.get("trigger", {}))
        if targets := await self.store.read(_targets, tool_env, draft):
            fields["consumer"]["deliver"] = targets
        return fields, turn


def _targets(db: Session, tool_env: ToolEnvironment, draft: ContractDraft) -> list[str]:
    """A job that is drafted again reports where it did, unless the draft says otherwise."""
    if draft.replace and not draft.to and (job := visible_jobs(db, tool_env).get(draft.name)):
        return list(job.contract.consumer.deliver)
    return destination.targets(db, tool_env, draft.to)


def _as_file(tool_env: ToolEnvironment, fields: JsonObject) -> str:
    """The contract as YAML.

    A workspace in the home gets a relative path, since a restore may move both it and the file.
    """
    if Path(workspace := fields["workspace"]).is_relative_to(tool_env.settings.home):
        workspace = os.path.relpath(workspace, job_file(tool_env, fields["name"]).parent)
    return dump_yaml(fields | {"workspace": workspace})


def _require_name(db: Session, tool_env: ToolEnvironment, draft: ContractDraft) -> None:
    """A new job must not inherit the state or the lasting approvals that go with a used name."""
    name, file = draft.name, job_file(tool_env, draft.name)
    job = visible_jobs(db, tool_env).get(name)
    is_ours = job is not None and file_of(job) == file
    if draft.replace and not is_ours:
        raise ToolError(f"No job `{name}` was made in a chat, so none can be replaced.")
    if draft.replace and not is_as_drafted(db, tool_env, name):
        raise ToolError(f"A new draft would lose the person's edits. They can change {file}.")
    known = db.get(ScheduleRow, (tool_env.principal, name))
    is_used = (known and not known.deleted) or schedules.has_run(db, tool_env.principal, name)
    if not draft.replace and (is_used or file.exists()):
        raise ToolError(
            f"The name `{name}` is taken. Choose another{', or set `replace`' * is_ours}."
        )
