"""`list_jobs` and `change_job`: the person's applied jobs, and changes that add no authority."""

import asyncio
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Literal

from pydantic import Field
from sqlmodel import Session, and_, col, select

from perdure import channels
from perdure.client.results.inbox import Inbox
from perdure.client.schedules import trigger_words
from perdure.client.schedules.chat_tools import from_template, remind
from perdure.client.schedules.chat_tools.base import (
    JobTool,
    as_tool_error,
    file_of,
    is_as_drafted,
    job_file,
    untrusted_history,
    visible_jobs,
)
from perdure.client.schedules.resource import Schedules, paused_by, status_of
from perdure.client.schedules.start_times import STARTS, trigger_from, with_timing
from perdure.contracts.slots import Timetable
from perdure.contracts.triggers import Trigger
from perdure.core.clock import now
from perdure.core.ids import short
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject, Message
from perdure.core.states import RunStatus, Verdict
from perdure.core.text import read_text, write_text
from perdure.effects import branches
from perdure.policy.provenance import messages
from perdure.schedules.slots import Slots
from perdure.store import schedules
from perdure.store.tables import RunRow, TurnRow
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

_PERIODS = {"month": timedelta(days=31), "year": timedelta(days=366)}


class _Listing(Arguments):
    name: str | None = None
    """Only to see one job's instructions and sources."""
    templates: bool = False
    """List the ready jobs for `schedule` instead."""


class ListJobs(JobTool[_Listing]):
    name, arguments = "list_jobs", _Listing
    description = "List the person's scheduled jobs and reminders."
    traits = ToolTraits(EffectClass.READ)
    trusted = True  # A person wrote or approved all of it. Reports and failures are left out.

    async def run(self, call: Invocation) -> InvocationResult:
        if self.args(call).templates:
            is_owner = await self.store.read(from_template.is_owner_alone, call.tool_env)
            listed = await asyncio.to_thread(from_template.listing, call.tool_env, is_owner)
            return InvocationResult(listed)
        return InvocationResult(await self.store.read(_listed, call.tool_env, self.args(call).name))


def _listed(db: Session, tool_env: ToolEnvironment, name: str | None) -> str:
    if name:
        contract = (it := _job(db, tool_env, name)).contract
        urls = (getattr(each, kind, "") for each in contract.sources for kind in ("url", "feed"))
        details = {
            "Instructions": contract.instructions,
            "Reads": " ".join(filter(None, urls)),
            "Tools": ", ".join(contract.tools),
            "Check": " ".join(getattr(each, "judge", "") for each in contract.verifier).strip(),
            "Dollars a run": contract.budget.usd,
            "Sends to": ", ".join(map(channels.shown, contract.consumer.deliver)),
        }
        return "\n".join([_line(it), *(f"{k}: {v}" for k, v in details.items() if v)])
    return "\n".join(map(_line, visible_jobs(db, tool_env).values())) or "Nothing is scheduled."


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
                await self._retime(call, _timing(args))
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
        return InvocationResult(await self.store.read(_after_change, call.tool_env, args.name))

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        args, prepared, jobs = self.args(call), call.prepared, Schedules(self.client(call))
        with as_tool_error():
            if args.action == "reject_report":
                verdict = Verdict.REJECTED if prepared["earlier"] else Verdict.DISCARDED
                await Inbox(jobs.client).answer(prepared["run"], verdict, prepared["earlier"])
                return InvocationResult("The complaint is withdrawn.")
            if args.action == "move":
                await self._retime(call, prepared["timing_before"])
            elif args.action == "delete":
                file = job_file(call.tool_env, args.name)
                if prepared["before"] is not None and not file.exists():
                    await asyncio.to_thread(write_text, file, prepared["before"])
                await jobs.restore(args.name, prepared["version"])
            else:
                await (jobs.pause if prepared["was_paused"] else jobs.resume)(args.name)
        return InvocationResult(f"The job `{args.name}` is as it was.")

    async def _retime(self, call: Invocation, timing: JsonObject) -> None:
        """The applied version changes by itself, so that edits in the file stay unapplied."""
        file = job_file(call.tool_env, name := self.args(call).name)
        await asyncio.to_thread(lambda: write_text(file, with_timing(read_text(file), timing)))
        await Schedules(self.client(call)).retime(name, timing)


def _job(db: Session, tool_env: ToolEnvironment, name: str) -> Slots:
    if name not in (jobs := visible_jobs(db, tool_env)):
        raise ToolError(f"There is no job `{name}`. There are: {', '.join(jobs) or 'none'}.")
    return jobs[name]


def _after_change(db: Session, tool_env: ToolEnvironment, name: str) -> str:
    line, file = _line(it := _job(db, tool_env, name)), file_of(it)
    if file != job_file(tool_env, name) or is_as_drafted(db, tool_env, name):
        return line
    return f"{line}\nIts file was edited by hand. Edits count only after `perdure apply {file}`."


def _concerns(db: Session, call: Invocation, args: _Change) -> list[str]:
    """Why a person must approve the change. A mistake in it is left for `prepare` to report."""
    tool_env, history = call.tool_env, untrusted_history(db, call)
    source = history and history.first_untrusted
    steered = [f"the agent has read {source.untrusted}"] if source else []
    try:
        if args.action == "reject_report":
            run = _report(db, tool_env, args.name)
            return [
                *(() if run in _replied_to(db, tool_env) else steered),
                *["it removes the branch of that run"] * bool(branches.name_of(db, run.id)),
                *["a voice note cannot reject a result by itself"]
                * (messages.SPOKEN in _message(db, tool_env)),
            ]
        return [*steered, *_widenings(_job(db, tool_env, args.name), tool_env, args)]
    except ToolError:
        return []


def _widenings(it: Slots, tool_env: ToolEnvironment, args: _Change) -> Iterator[str]:
    if file_of(it) != job_file(tool_env, args.name):
        yield "this job was not made in a chat"
    if args.action == "resume" and it.schedule.paused not in (None, paused_by(tool_env.principal)):
        yield "it was not you who paused it"
    if args.action != "move" or it.contract.is_reminder:
        return
    new = _moved(it, args)
    if it.contract.trigger.at and not (new.at and it.schedule.next_slot):
        yield "it was approved to run only once"
        return
    for name, period in _PERIODS.items():
        before, after = it.timetable.most_in(period), Timetable(new, now()).most_in(period)
        if after > before:
            yield f"it could then run {after:,} times a {name}, and not {before:,}"
            return


def _message(db: Session, tool_env: ToolEnvironment) -> str:
    return Message.model_validate(db.get_one(TurnRow, tool_env.run_id).message).text


def _prepared(db: Session, tool_env: ToolEnvironment, args: _Change) -> JsonObject:
    if args.action == "reject_report":
        why = messages.own_words(_message(db, tool_env)).partition("\n\n[")[0].strip()
        run = _report(db, tool_env, args.name)
        earlier = run.verdict_why if run.verdict is Verdict.REJECTED else None
        whole = earlier if earlier and why in earlier else "\n".join(filter(None, [earlier, why]))
        return {"run": run.id, "why": whole, "earlier": earlier}
    it, file = _job(db, tool_env, args.name), job_file(tool_env, args.name)
    is_ours = file_of(it) == file and file.exists()
    if args.action == "delete":  # A file that a person has worked on stays.
        is_ours = is_ours and is_as_drafted(db, tool_env, args.name)
    with as_tool_error():
        before = read_text(file) if is_ours else None
    prepared = {
        "file": str(file_of(it)),
        "before": before,
        "version": it.schedule.version_id,
        "was_paused": it.schedule.paused is not None,
    }
    if args.action != "move":
        return prepared
    if before is None:
        raise ToolError(f"Its owner must change `trigger` in {file_of(it)}, and apply that file.")
    _moved(it, args)
    return prepared | {
        "timing_before": it.contract.trigger.model_dump(mode="json", include={*STARTS})
    }


def _timing(args: _Change) -> JsonObject:
    return {key: getattr(args, key) or None for key in STARTS}


def _moved(it: Slots, args: _Change) -> Trigger:
    new = trigger_from(it.contract.trigger.model_dump(mode="json") | _timing(args))
    if it.contract.is_reminder:
        remind.require_reasonable(new)
    return new


def _replied_to(db: Session, tool_env: ToolEnvironment) -> list[RunRow]:
    about = select(ChatBindingRow.about).where(ChatBindingRow.session_id == tool_env.session_id)
    return [*db.exec(select(RunRow).where(col(RunRow.id).in_(about)))]


def _report(db: Session, tool_env: ToolEnvironment, name: str) -> RunRow:
    """The report that the person replied to, or else the job's latest."""
    for run in _replied_to(db, tool_env):
        if name in (run.contract, run.id, short(run.id)):
            return run
    _job(db, tool_env, name)
    reported = RunRow.outcome == RunStatus.SUCCEEDED
    for run in schedules.latest(db, and_(schedules.real_runs(tool_env.principal, name), reported)):
        return run
    raise ToolError(f"The job `{name}` has sent no report.")
