"""`list_jobs` and `change_job`: the person's applied jobs, and changes that add no authority."""

import asyncio
import io
from datetime import timedelta
from typing import Any, Literal

from pydantic import Field
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from sqlmodel import Session, and_, select

from perdure.client.results.inbox import Inbox
from perdure.client.schedules import trigger_words
from perdure.client.schedules.chat_tools import remind
from perdure.client.schedules.chat_tools.base import (
    JobTool,
    as_tool_error,
    history_of,
    job_file,
    trigger_from,
)
from perdure.client.schedules.resource import Schedules, paused_by, status_of
from perdure.contracts.slots import Timetable
from perdure.contracts.triggers import Trigger
from perdure.core.clock import now
from perdure.core.ids import short
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject, Message
from perdure.core.states import RunStatus, Verdict
from perdure.core.text import LARGEST_FILE, read_text, write_text
from perdure.effects import branches
from perdure.policy.provenance import messages
from perdure.schedules.slots import Slots
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow, RunRow, TurnRow
from perdure.store.tables.pairings import ChatBindingRow
from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    UndoKind,
)
from perdure.tools.typed import Arguments

_STARTS = ("cron", "every", "at")
_MONTH = timedelta(days=31)
_LONGEST_REASON = 2000


class _Listing(Arguments):
    name: str | None = None
    """Only to see one job's instructions and sources."""


class ListJobs(JobTool[_Listing]):
    name, arguments = "list_jobs", _Listing
    description = "List the person's scheduled jobs and reminders."
    traits = ToolTraits(EffectClass.READ)
    trusted = True  # A person wrote or approved all of it. Reports and failures are left out.

    async def run(self, call: Invocation) -> InvocationResult:
        return InvocationResult(await self.store.read(_listed, call.tool_env, self.args(call).name))


def _listed(db: Session, tool_env: ToolEnvironment, name: str | None) -> str:
    if name:
        contract = (it := _job(db, tool_env, name)).contract
        urls = (getattr(each, kind, "") for each in contract.sources for kind in ("url", "feed"))
        details = {
            "Instructions": contract.instructions,
            "Reads": " ".join(filter(None, urls)),
            "Tools": ", ".join(contract.tools),
        }
        return "\n".join([_line(it), *(f"{k}: {v}" for k, v in details.items() if v)])
    applied = schedules.applied(db, tool_env.principal)
    own = (Slots(db, each) for each in applied if each.profile == tool_env.settings.profile)
    return "\n".join(map(_line, own)) or "Nothing is scheduled."


def _line(it: Slots) -> str:
    contract, status, start = it.contract, status_of(it), it.schedule.next_slot
    trigger = contract.trigger
    facts = [trigger_words.when(trigger) + f', cron "{trigger.cron}"' * bool(trigger.cron), status]
    if status == "active" and start:
        facts.append(f"next {trigger_words.moment(trigger.localize(start))}")
    return f"- {contract.name}: {one_line(contract.outcome, 200)} [{'; '.join(facts)}]"


class _Change(Arguments):
    action: Literal["move", "pause", "resume", "delete", "reject_report"]
    """`reject_report` keeps the person's message as their complaint, for the job's next run."""
    name: str = Field(min_length=1, max_length=200)
    cron: str | None = None
    """For `move`, the new time: cron, every or at."""
    every: str | None = None
    at: str | None = None


class ChangeJob(JobTool[_Change]):
    name, arguments = "change_job", _Change
    description = "Change a scheduled job or reminder, or note what was wrong with its report."
    traits = ToolTraits(EffectClass.KEYED, UndoKind.DECLARED, runs_alone=True)
    trusted = True

    def facets(self, call: Invocation) -> list[Facet]:
        args = self.args(call)
        warnings = self.store.read_now(_concerns, call, args)
        return [Facet(super().facets(call)[0].arguments, warnings=tuple(warnings))]

    async def prepare(self, call: Invocation) -> JsonObject:
        return await self.store.read(_prepared, call.tool_env, self.args(call))

    async def run(self, call: Invocation) -> InvocationResult:
        args, prepared, jobs = self.args(call), call.prepared, Schedules(self.client(call))
        with as_tool_error():
            if args.action == "reject_report":
                await Inbox(jobs.client).answer(prepared["run"], Verdict.REJECTED, prepared["why"])
                return InvocationResult(f"Noted. The next runs of `{args.name}` are told so.")
            if args.action == "move":
                await self._retime(call, prepared["after"], prepared["timing"])
            elif args.action == "pause":
                await jobs.pause(args.name)
            elif args.action == "resume":
                await jobs.resume(args.name)
            else:
                if args.name in [each.contract for each in await jobs.all()]:
                    await jobs.delete(args.name)
                if prepared["before"] is None:
                    return InvocationResult(f"It is deleted. Its file stays: {prepared['file']}")
                job_file(call.tool_env, args.name).unlink(missing_ok=True)
                return InvocationResult("It is deleted.")
        return InvocationResult(_line(await self.store.read(_job, call.tool_env, args.name)))

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        args, prepared, jobs = self.args(call), call.prepared, Schedules(self.client(call))
        with as_tool_error():
            if args.action == "reject_report":
                await Inbox(jobs.client).answer(prepared["run"], Verdict.DISCARDED)
                return InvocationResult("The complaint is withdrawn.")
            if args.action == "move":
                self.require_unedited(call, args.name, prepared["after"], prepared["before"])
                await self._retime(call, prepared["before"], prepared["timing_before"])
            elif args.action == "delete":
                file = job_file(call.tool_env, args.name)
                if prepared["before"] is not None and not file.exists():
                    await asyncio.to_thread(write_text, file, prepared["before"])
                await jobs.restore(args.name, prepared["version"])
            else:
                await (jobs.pause if prepared["was_paused"] else jobs.resume)(args.name)
        return InvocationResult(f"The job `{args.name}` is as it was.")

    async def _retime(self, call: Invocation, text: str, timing: JsonObject) -> None:
        """The applied version changes by itself, so that edits in the file stay unapplied."""
        name = self.args(call).name
        await asyncio.to_thread(write_text, job_file(call.tool_env, name), text)
        await Schedules(self.client(call)).retime(name, timing)


def _job(db: Session, tool_env: ToolEnvironment, name: str) -> Slots:
    applied = schedules.applied(db, tool_env.principal)
    own = {each.contract: each for each in applied if each.profile == tool_env.settings.profile}
    if name not in own:
        raise ToolError(f"There is no job `{name}`. There are: {', '.join(own) or 'none'}.")
    return Slots(db, own[name])


def _file_of(it: Slots) -> str:
    return it.db.get_one(ContractVersionRow, it.schedule.version_id).path


def _concerns(db: Session, call: Invocation, args: _Change) -> list[str]:
    """Why a person must approve the change. A mistake in it is left for `prepare` to report."""
    tool_env = call.tool_env
    try:
        if args.action == "reject_report":
            has_branch = branches.name_of(db, _report(db, tool_env, args.name).id)
            said = Message.model_validate(db.get_one(TurnRow, tool_env.run_id).message).text
            spoken = ["a voice note cannot reject a result by itself"] * (messages.SPOKEN in said)
            return ["it removes the branch of that run"] * bool(has_branch) + spoken
        it = _job(db, tool_env, args.name)
        new = _moved(it, args) if args.action == "move" else None
    except ToolError:
        return []
    found, is_reminder = [], it.contract.is_reminder
    if _file_of(it) != str(job_file(tool_env, args.name)):
        found.append("this job was not made in a chat")
    if (history := history_of(db, call)) and history.first_untrusted:
        found.append(f"the agent has read {history.first_untrusted.untrusted}")
    if new and not is_reminder:
        before = it.timetable.most_in(_MONTH) if it.schedule.next_slot else 0
        if (after := Timetable(new, now()).most_in(_MONTH)) > before:
            found.append(f"it could then run {after:,} times a month, and not {before:,}")
    if args.action == "resume" and it.schedule.paused not in (None, paused_by(tool_env.principal)):
        found.append("it was not you who paused it")
    return found


def _prepared(db: Session, tool_env: ToolEnvironment, args: _Change) -> JsonObject:
    if args.action == "reject_report":
        said = Message.model_validate(db.get_one(TurnRow, tool_env.run_id).message).text
        why = messages.own_words(said).partition("\n\n[")[0].strip()[:_LONGEST_REASON]
        return {"run": _report(db, tool_env, args.name).id, "why": why}
    it, file = _job(db, tool_env, args.name), job_file(tool_env, args.name)
    is_ours = _file_of(it) == str(file) and file.exists()
    with as_tool_error():
        before = read_text(file) if is_ours else None
    prepared = {
        "file": _file_of(it),
        "before": before,
        "version": it.schedule.version_id,
        "was_paused": it.schedule.paused is not None,
    }
    if args.action != "move":
        return prepared
    if before is None:
        raise ToolError(f"Its owner must change `trigger` in {_file_of(it)}, and apply that file.")
    _moved(it, args)
    return prepared | {
        "timing": (timing := _timing(args)),
        "timing_before": it.contract.trigger.model_dump(mode="json", include={*_STARTS}),
        "after": _with_timing(before, timing),
    }


def _timing(args: _Change) -> JsonObject:
    return {key: getattr(args, key) or None for key in _STARTS}


def _moved(it: Slots, args: _Change) -> Trigger:
    new = trigger_from(it.contract.trigger.model_dump(mode="json") | _timing(args))
    if it.contract.is_reminder:
        remind.require_reasonable(new)
    return new


def _with_timing(text: str, timing: JsonObject) -> str:
    """The contract's text with another start. What a person has added to it stays."""
    yaml, stream = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, LARGEST_FILE
    yaml.indent(mapping=2, sequence=4, offset=2)
    try:
        trigger = (document := yaml.load(text))["trigger"]
        for key, value in timing.items():
            trigger.update({key: value}) if value else trigger.pop(key, None)
    except (YAMLError, LookupError, TypeError, AttributeError):
        raise ToolError(
            "Its file has been edited, and has no `trigger` that can be read."
        ) from None
    yaml.dump(document, stream)
    return stream.getvalue()


def _report(db: Session, tool_env: ToolEnvironment, name: str) -> RunRow:
    """The report that the person replied to, or else the job's latest."""
    about = select(ChatBindingRow.about).where(ChatBindingRow.session_id == tool_env.session_id)
    for run in (db.get(RunRow, each) for each in db.exec(about).all() if each):
        if run and name in (run.contract, run.id, short(run.id)):
            return run
    reported = RunRow.outcome == RunStatus.SUCCEEDED
    for run in schedules.latest(db, and_(schedules.real_runs(tool_env.principal, name), reported)):
        if run.profile == tool_env.settings.profile:
            return run
    raise ToolError(f"No job `{name}` has sent a report.")
