"""`schedule`: the agent drafts a contract, a person approves it, and it is applied."""

import asyncio
from typing import Any

from sqlmodel import Session

from perdure.client.schedules import contract_draft, trigger_words
from perdure.client.schedules.chat_tools import destination, from_template, summary, trial
from perdure.client.schedules.chat_tools.base import (
    JobTool,
    as_tool_error,
    checked_draft,
    file_of,
    is_as_drafted,
    job_file,
    visible_jobs,
    workspace_from,
)
from perdure.client.schedules.contract_draft import ContractDraft, TurnSettings
from perdure.client.schedules.start_times import trigger_from
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.core.text import read_text
from perdure.core.yaml_writer import dump_yaml
from perdure.store import schedules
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
        if draft.template:
            text = (await self._from_template(call)).text
        else:
            fields = await self._fields(call)
            await asyncio.to_thread(checked_draft, tool_env, fields)
            workspace = workspace_from(tool_env, draft.name, fields["workspace"])
            text = dump_yaml(fields | {"workspace": workspace})
        await self.store.read(_require_name, tool_env, draft)
        with as_tool_error():
            before = read_text(job_file(tool_env, draft.name)) if draft.replace else None
        return {"name": draft.name, "text": text, "before": before}

    async def preview(self, call: Invocation) -> str:
        draft, why = self.args(call), None
        if draft.template:
            made = await self._from_template(call)
            checked, urls = made.checked, made.urls
            facts = summary.of_template(draft.template, made.answers, checked)
            why = None if made.is_public else "it reads what this conversation cannot"
        else:
            checked = await asyncio.to_thread(
                checked_draft, call.tool_env, await self._fields(call)
            )
            urls, facts = draft.urls, summary.of_fields(draft)
        turn = await self._turn(call)
        if why := why or await self.store.read(trial.why_not, call, urls, turn, checked.tools):
            tried = f"It was not tried, because {why}."
        else:
            tried = await trial.result(self.client(call), checked, call)
        here = await self.store.read(destination.asking_chat, call.tool_env)
        return summary.of_draft(draft, checked, facts, tried, here)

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

    async def _turn(self, call: Invocation) -> TurnSettings:
        return await self.store.read(contract_draft.settings_of_turn, RunId(call.tool_env.run_id))

    async def _from_template(self, call: Invocation) -> from_template.TemplateDraft:
        draft, tool_env, turn = self.args(call), call.tool_env, await self._turn(call)
        targets = await self.store.read(_targets, tool_env, draft)
        is_owner = await self.store.read(from_template.is_owner_alone, tool_env)
        return await asyncio.to_thread(from_template.make, draft, turn, tool_env, targets, is_owner)

    async def _fields(self, call: Invocation) -> JsonObject:
        draft, tool_env, turn = self.args(call), call.tool_env, await self._turn(call)
        fields = await asyncio.to_thread(
            contract_draft.contract_from, draft, turn, tool_env.settings
        )
        trigger_from(fields.get("trigger", {}))
        if targets := await self.store.read(_targets, tool_env, draft):
            fields["consumer"]["deliver"] = targets
        return fields


def _targets(db: Session, tool_env: ToolEnvironment, draft: ContractDraft) -> list[str]:
    """A job that is drafted again reports where it did, unless the draft says otherwise."""
    if draft.replace and not draft.to and (job := visible_jobs(db, tool_env).get(draft.name)):
        return list(job.contract.consumer.deliver)
    return destination.targets(db, tool_env, draft.to)


def _require_name(db: Session, tool_env: ToolEnvironment, draft: ContractDraft) -> None:
    """A new job must not inherit the state or the lasting approvals that go with a used name."""
    name, file = draft.name, job_file(tool_env, draft.name)
    job = visible_jobs(db, tool_env).get(name)
    is_ours = job is not None and file_of(job) == file
    if draft.replace and not is_ours:
        raise ToolError(f"No job `{name}` was made in a chat, so none can be replaced.")
    if draft.replace and not is_as_drafted(db, tool_env, name):
        raise ToolError(f"A new draft would lose the person's edits. They can change {file}.")
    if not draft.replace and (schedules.is_used(db, tool_env.principal, name) or file.exists()):
        raise ToolError(
            f"The name `{name}` is taken. Choose another{', or set `replace`' * is_ours}."
        )
