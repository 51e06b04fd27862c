"""Runs the verifier's checks, and hands their evidence back to the model for a repair."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sqlmodel import Session
from temporalio import activity

from perdure import verifiers
from perdure.activities import check_changes
from perdure.activities.audit import recording_audit
from perdure.activities.job import Activities, Job
from perdure.activities.model_call import Question, ask_model
from perdure.activities.payloads import CheckRef, Round, Step
from perdure.context import prompt
from perdure.context.loop_tools import FINISH, report_in
from perdure.context.on_demand import unwrapped
from perdure.context.required_calls import changing_tools, has_called, may_need_a_change
from perdure.contracts.checks import UrlCheck
from perdure.contracts.model import Check, CommandCheck, JudgeCheck
from perdure.contracts.templates import render
from perdure.core.errors import Layer, RunFailure
from perdure.core.messages import Message, ToolResult
from perdure.core.states import EffectState, Role
from perdure.effects import ledger, lifecycle, run_records
from perdure.effects.provenance import commands, marks
from perdure.providers.base import Flaw, Reply, Request
from perdure.providers.models import Model
from perdure.store import effects, events, purposes, runs, transcript
from perdure.store.tables import Attempt, Finding, Run
from perdure.telemetry import spans
from perdure.tools.base import Tool, Undo
from perdure.tools.worktrees import baseline
from perdure.verifiers import judge


@dataclass(frozen=True)
class Conclusion:
    """How the model ended its turn."""

    text: str
    is_quiet: bool


def conclusion(db: Session, step: Step) -> Conclusion:
    place = step.transcript_id, step.number
    reply = transcript.message(db, *place, transcript.REPLY)
    for index, call in reversed(list(enumerate(map(unwrapped, reply.calls)))):
        if call.name != FINISH:
            continue
        [result] = transcript.message(db, *place, transcript.result_slot(index)).parts
        if isinstance(result, ToolResult) and not result.is_error:
            report = report_in(call, reply.text)
            return Conclusion(result.text if report is None else report, is_quiet=report is None)
    return Conclusion(reply.text.strip(), is_quiet=False)


class Verifying(Activities):
    @activity.defn
    async def check(self, ref: CheckRef) -> bool:
        """False if the check failed."""
        job = await self.desk.job(ref.round.step.run_id)
        key = job.id, ref.round.number, ref.position
        finding = await self.store.read(lambda db: db.get(Finding, key))
        if finding is None:
            with (
                spans.timed(
                    "verify", job.id, job.transcript_id, {"perdure.position": ref.position + 1}
                ) as span,
                recording_audit(job, f"check {ref.position}", f"check {ref.position + 1}"),
            ):
                verdict = await self._verdict(job, ref)
                span.error = Layer.VERIFIER.value if verdict.passed is False else None
            finding = Finding(
                run_id=job.id,
                round=ref.round.number,
                position=ref.position,
                label=verifiers.label(job.contract.verifier[ref.position]),
                passed=verdict.passed,
                evidence=job.place.masker().text(verdict.evidence),
            )
            finding = await self.store.write(_record, finding)
        return finding.passed is not False

    @activity.defn
    async def repair(self, verdict: Round) -> Step:
        """The step at which the model goes on. Fails the run if no repair is left."""
        job = await self.desk.job(verdict.step.run_id)
        failed = await self.store.read(_failed_checks, job, verdict)
        if verdict.number >= _repairs_allowed(job, verdict):
            evidence = "\n".join(f"{each.label}: {each.evidence}" for each in failed)
            raise RunFailure(Layer.VERIFIER, evidence)
        request = await self.store.read(_repair_request, job, failed, await job.tools())
        return await self.store.write(_start_repair, job, verdict, request)

    async def _verdict(self, job: Job, ref: CheckRef) -> verifiers.Verdict:
        check = job.contract.verifier[ref.position]
        ended = await self.store.read(conclusion, ref.round.step)
        if ended.is_quiet and not check.always:
            return verifiers.Verdict(None, "Not checked, because there is nothing to report.")
        await job.check_pins()
        report = "" if ended.is_quiet else ended.text
        work = await self.store.read(_work, job, ref, report, partial(self._ask_judge, job, ref))
        if not (worktree := job.place.worktree) or not isinstance(check, CommandCheck):
            return await verifiers.verify(check, work)
        await asyncio.to_thread(baseline.before_check, worktree)
        verdict = await verifiers.verify(check, work)
        await asyncio.to_thread(baseline.after_check, worktree)
        return verdict

    async def _ask_judge(self, job: Job, ref: CheckRef, system: str, question: str) -> str:
        purpose = purposes.of_judge(ref.round.number, ref.position)
        for attempt in await self.store.read(runs.attempts, job.id, purpose):
            if attempt.answer is not None:
                return attempt.answer

        def keep(db: Session, _run: Run, reply: Reply) -> str:
            attempt: Attempt = runs.attempts(db, job.id, purpose)[0]
            attempt.answer = reply.message.text
            return attempt.answer

        asked = Message.user(job.place.masker().text(question))

        def request(_db: Session, model: Model, flaw: Flaw | None) -> Request:
            reminder = [Message.user(judge.REMINDER)] if flaw else []
            return Request(system, [asked, *reminder], [], model.max_output_tokens)

        later = job.contract.verifier[ref.position + 1 :]
        judges = sum(isinstance(check, JudgeCheck) for check in later)
        asking = Question(
            purpose, request, keep, judges, find_flaw=_no_verdict, always_asks_again=True
        )
        try:
            return await ask_model(self.desk, job, asking)
        except RunFailure as failure:
            if failure.layer is not Layer.PROVIDER:
                raise
            raise RunFailure(
                failure.layer, f"The judge could not answer. {failure.message}"
            ) from None


def _no_verdict(_request: Request, reply: Reply) -> Flaw | None:
    return None if judge.has_verdict(reply.message.text) else Flaw.NO_VERDICT


def _work(
    db: Session, job: Job, ref: CheckRef, report: str, ask_judge: verifiers.AskJudge
) -> verifiers.Work:
    lifecycle.require_open(runs.get(db, job.id))
    rows = effects.of_run(db, job.id, EffectState.DONE, EffectState.STAGED, role=Role.CALL)
    calls = [effect for effect in rows if not run_records.is_check(effect)]
    unrecorded = {path for e in calls if not e.prepared.get("supervised") for path in e.changes}
    return verifiers.Work(
        place=job.place,
        folder=job.folder,
        run_id=job.id,
        outcome=render(job.contract.outcome, job.values),
        report=report,
        written={path: text for effect in calls for path, text in effect.changes.items()},
        windows=[
            (effect.claimed_at, effect.settled_at)
            for effect in filter(ledger.is_own_change, calls)
            if effect.claimed_at
            and effect.settled_at
            and effect.undo != Undo.EXACT
            and not effect.prepared.get("supervised")
        ],
        calls=[
            verifiers.CallRecord(e.tool, e.arguments, e.result or "", e.state is EffectState.STAGED)
            for e in calls
            if not e.is_error
        ],
        sources={f"{s.position + 1}. {s.label}": s.text for s in runs.snapshots(db, job.id)},
        dry_run=job.dry_run,
        ask_judge=ask_judge,
        recorded=frozenset(path for effect in calls for path in effect.changes) - unrecorded,
        changed_paths=partial(run_records.changed_paths, job.place, rows),
        recording=partial(check_changes.recorded, job, ref),
    )


def _record(db: Session, finding: Finding) -> Finding:
    runs.lock(db, finding.run_id)
    if stored := db.get(Finding, (finding.run_id, finding.round, finding.position)):
        return stored
    db.add(finding)
    facts = {"label": finding.label, "text": finding.evidence, "ok": finding.passed}
    events.add(db, finding.run_id, events.Kind.FINDING, **facts)
    return finding


def _failed_checks(db: Session, job: Job, verdict: Round) -> list[Finding]:
    lifecycle.require_open(runs.get(db, job.id))
    findings = runs.findings(db, job.id)
    return [each for each in findings if each.round == verdict.number and each.passed is False]


def _repairs_allowed(job: Job, verdict: Round) -> int:
    return 0 if job.contract.steps or not verdict.may_repair else job.contract.recovery.repairs


def _repair_request(
    db: Session, job: Job, failed: Sequence[Finding], tools: Mapping[str, Tool]
) -> str:
    messages = [said.message for said in transcript.since(db, job.transcript_id, 0)]
    checks = [job.contract.verifier[finding.position] for finding in failed]
    names = changing_tools(tools)
    return prompt.repair_request(
        {f"check {each.position + 1}, {each.label}": each.evidence for each in failed},
        needs_call=bool(names) and may_need_a_change(checks),
        made_none=not has_called(names, messages),
    )


def _start_repair(db: Session, job: Job, verdict: Round, request: str) -> Step:
    lifecycle.require_open(runs.lock(db, job.id))
    step = Step(job.id, verdict.step.transcript_id, verdict.step.number + 1)
    place = step.transcript_id, step.number, transcript.PROMPT
    if transcript.get(db, *place) is None:
        transcript.add(db, *place, Message.user(request))
        if any(map(_quotes_a_server, job.contract.verifier)):
            marks.untrusted(db, job.id, step.transcript_id, step.number, "what a check fetched")
        note = f"Repair {verdict.number + 1} of {_repairs_allowed(job, verdict)}."
        events.note(db, job.id, note)
    return step


def _quotes_a_server(check: Check) -> bool:
    fetches = isinstance(check, CommandCheck) and commands.fetches(check.command)
    return fetches or isinstance(check, UrlCheck)
