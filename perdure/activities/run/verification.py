"""Runs the verifier's checks, and hands their evidence back to the model for a repair."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from sqlmodel import Session
from temporalio import activity

from perdure import verifiers
from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.hooks import MODEL_HOOKS
from perdure.activities.model.attempt import ModelCall, ask_model
from perdure.activities.payloads import CheckRef, StepRef, VerificationRound
from perdure.activities.tools.audit_log import recording_audit
from perdure.agent import prompt
from perdure.agent.loop_tools import FINISH, report_in
from perdure.agent.required_calls import changing_tools, has_called, may_need_a_change
from perdure.agent.tool_search import unwrapped
from perdure.contracts.checks import UrlCheck
from perdure.contracts.model import Check, CommandCheck, JudgeCheck
from perdure.contracts.templates import render
from perdure.core.clock import now
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import EffectId, derived_id
from perdure.core.messages import Message, ToolResult
from perdure.core.states import EffectRole, EffectState
from perdure.effects import ledger, lifecycle, workspace_changes
from perdure.policy.intent import Intent
from perdure.policy.provenance import text_origins
from perdure.providers.base import ModelReply, ModelRequest, ReplyDefect
from perdure.providers.models import Model
from perdure.store import effects, events, purposes, runs, transcript
from perdure.store.tables import AttemptRow, CheckResultRow, RunRow
from perdure.telemetry import spans
from perdure.tools.base import Tool, UndoKind
from perdure.tools.contract_commands.check_tool import CheckChanges
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell import network_use
from perdure.tools.shell.launch import LaunchData
from perdure.tools.workspace.globs import is_cache
from perdure.tools.workspace.worktrees import baseline
from perdure.verifiers import judge


@dataclass(frozen=True)
class FinalAnswer:
    """How the model ended its turn."""

    text: str
    is_quiet: bool


def final_answer(db: Session, step: StepRef) -> FinalAnswer:
    key = step.transcript_id, step.number
    reply = transcript.message(db, *key, transcript.REPLY)
    for index, call in reversed(list(enumerate(map(unwrapped, reply.calls)))):
        if call.name != FINISH:
            continue
        [result] = transcript.message(db, *key, transcript.result_slot(index)).parts
        if isinstance(result, ToolResult) and not result.is_error:
            report = report_in(call, reply.text)
            return FinalAnswer(result.text if report is None else report, is_quiet=report is None)
    return FinalAnswer(reply.text.strip(), is_quiet=False)


class VerificationActivities(ActivityGroup):
    @activity.defn
    async def check(self, ref: CheckRef) -> bool:
        """False if the check failed."""
        context = await self.worker.run_context(ref.round.step.run_id)
        key = context.run_id, ref.round.number, ref.position
        finding = await self.store.read(lambda db: db.get(CheckResultRow, key))
        if finding is None:
            with (
                spans.timed(
                    "verify",
                    context.run_id,
                    context.transcript_id,
                    {"perdure.position": ref.position + 1},
                ) as span,
                recording_audit(context, f"check {ref.position}", f"check {ref.position + 1}"),
            ):
                result = await self._run_check(context, ref)
                span.error = Layer.VERIFIER.value if result.passed is False else None
            finding = CheckResultRow(
                run_id=context.run_id,
                round=ref.round.number,
                position=ref.position,
                label=verifiers.label(context.contract.verifier[ref.position], context.with_inputs),
                passed=result.passed,
                evidence=run_masker(context.tool_env).text(result.evidence),
            )
            finding = await self.store.write(_record, finding)
        return finding.passed is not False

    @activity.defn
    async def repair(self, verification: VerificationRound) -> StepRef:
        """Returns the step at which the model goes on. Fails the run if no repair is left."""
        context = await self.worker.run_context(verification.step.run_id)
        failed = await self.store.read(_failed_checks, context, verification)
        if verification.number >= _repairs_allowed(context, verification):
            raise RunFailure(Layer.VERIFIER, "\n".join(map(_evidence, failed)))
        request = await self.store.read(_repair_request, context, failed, await context.tools())
        return await self.store.write(_start_repair, context, verification, request)

    async def _run_check(self, context: RunContext, ref: CheckRef) -> verifiers.CheckResult:
        check = context.contract.verifier[ref.position]
        answer = await self.store.read(final_answer, ref.round.step)
        if answer.is_quiet and not check.always:
            return verifiers.CheckResult(None, "Not checked, because there is nothing to report.")
        await context.check_pins()
        report = "" if answer.is_quiet else answer.text
        work = await self.store.read(
            _work, context, ref, report, partial(self._ask_judge, context, ref)
        )
        if not (worktree := context.tool_env.worktree) or not isinstance(check, CommandCheck):
            return await verifiers.verify(check, work)
        await asyncio.to_thread(baseline.before_check, worktree)
        result = await verifiers.verify(check, work)
        await asyncio.to_thread(baseline.after_check, worktree)
        return result

    async def _ask_judge(
        self, context: RunContext, ref: CheckRef, system: str, question: str
    ) -> str:
        purpose = purposes.of_judge(ref.round.number, ref.position)
        for attempt in await self.store.read(runs.attempts, context.run_id, purpose):
            if attempt.answer is not None:
                return attempt.answer

        def keep(db: Session, _run: RunRow, reply: ModelReply) -> str:
            attempt: AttemptRow = runs.attempts(db, context.run_id, purpose)[0]
            attempt.answer = reply.message.text
            return attempt.answer

        asked = Message.user(run_masker(context.tool_env).text(question))

        def request(_db: Session, model: Model, defect: ReplyDefect | None) -> ModelRequest:
            reminder = [Message.user(judge.REMINDER)] if defect else []
            return ModelRequest(system, [asked, *reminder], [], model.max_output_tokens)

        later = context.contract.verifier[ref.position + 1 :]
        judges = sum(isinstance(check, JudgeCheck) for check in later)
        model_call = ModelCall(
            purpose, request, keep, judges, find_defect=_no_verdict, always_retries_defect=True
        )
        try:
            return await ask_model(context, model_call, MODEL_HOOKS)
        except RunFailure as failure:
            if failure.layer is not Layer.PROVIDER:
                raise
            failed = await self.store.read(_failed_checks, context, ref.round)
            lines = [*map(_evidence, failed), f"The judge could not answer. {failure.message}"]
            raise RunFailure(failure.layer, "\n".join(lines)) from None


def _evidence(finding: CheckResultRow) -> str:
    return f"{finding.label}: {finding.evidence}"


def _no_verdict(_request: ModelRequest, reply: ModelReply) -> ReplyDefect | None:
    return None if judge.has_verdict(reply.message.text) else ReplyDefect.NO_VERDICT


def _work(
    db: Session, context: RunContext, ref: CheckRef, report: str, ask_judge: verifiers.AskJudge
) -> verifiers.RunWork:
    lifecycle.require_open(runs.get(db, context.run_id))
    rows = effects.of_run(
        db, context.run_id, EffectState.DONE, EffectState.STAGED, role=EffectRole.CALL
    )
    calls = [effect for effect in rows if not workspace_changes.is_check(effect)]
    unrecorded = {path for e in calls if not e.prepared.get("supervised") for path in e.changes}
    return verifiers.RunWork(
        tool_env=context.tool_env,
        folder=context.folder,
        run_id=context.run_id,
        outcome=render(context.contract.outcome, context.shown_values),
        report=report,
        written={path: text for effect in calls for path, text in effect.changes.items()},
        windows=[
            (effect.claimed_at, effect.settled_at)
            for effect in filter(ledger.is_own_change, calls)
            if effect.claimed_at
            and effect.settled_at
            and effect.undo != UndoKind.EXACT
            and not effect.prepared.get("supervised")
        ],
        calls=[
            verifiers.CallRecord(e.tool, e.arguments, e.result or "", e.state is EffectState.STAGED)
            for e in calls
            if not e.is_error
        ],
        sources={
            f"{s.position + 1}. {s.label}": s.text for s in runs.snapshots(db, context.run_id)
        },
        dry_run=context.dry_run,
        ask_judge=ask_judge,
        recorded=frozenset(path for effect in calls for path in effect.changes) - unrecorded,
        changed_paths=partial(workspace_changes.changed_paths, context.tool_env, rows),
        recording=partial(_record_changes, context, ref),
    )


def _record(db: Session, finding: CheckResultRow) -> CheckResultRow:
    runs.lock(db, finding.run_id)
    if stored := db.get(CheckResultRow, (finding.run_id, finding.round, finding.position)):
        return stored
    db.add(finding)
    facts = {"label": finding.label, "text": finding.evidence, "ok": finding.passed}
    events.add(db, finding.run_id, events.EventKind.FINDING, **facts)
    return finding


def _failed_checks(
    db: Session, context: RunContext, verification: VerificationRound
) -> list[CheckResultRow]:
    lifecycle.require_open(runs.get(db, context.run_id))
    findings = runs.findings(db, context.run_id)
    return [each for each in findings if each.round == verification.number and each.passed is False]


def _repairs_allowed(context: RunContext, verification: VerificationRound) -> int:
    return (
        0
        if context.contract.steps or not verification.may_repair
        else context.contract.recovery.repairs
    )


def _repair_request(
    db: Session, context: RunContext, failed: Sequence[CheckResultRow], tools: Mapping[str, Tool]
) -> str:
    messages = [entry.message for entry in transcript.since(db, context.transcript_id, 0)]
    checks = [context.contract.verifier[finding.position] for finding in failed]
    names = changing_tools(tools)
    return prompt.repair_request(
        {f"check {each.position + 1}, {each.label}": each.evidence for each in failed},
        needs_call=bool(names) and may_need_a_change(checks),
        made_none=not has_called(names, messages),
    )


def _start_repair(
    db: Session, context: RunContext, verification: VerificationRound, request: str
) -> StepRef:
    lifecycle.require_open(runs.lock(db, context.run_id))
    step = StepRef(context.run_id, verification.step.transcript_id, verification.step.number + 1)
    key = step.transcript_id, step.number, transcript.PROMPT
    if transcript.get(db, *key) is None:
        transcript.add(db, *key, Message.user(request))
        if any(map(_quotes_a_server, context.contract.verifier)):
            text_origins.untrusted(
                db, context.run_id, step.transcript_id, step.number, "what a check fetched"
            )
        note = f"Repair {verification.number + 1} of {_repairs_allowed(context, verification)}."
        events.note(db, context.run_id, note)
    return step


def _quotes_a_server(check: Check) -> bool:
    fetches = isinstance(check, CommandCheck) and network_use.fetches(check.command)
    return fetches or isinstance(check, UrlCheck)


@asynccontextmanager
async def _record_changes(
    context: RunContext, ref: CheckRef, check: CommandCheck, launch_data: LaunchData | None
) -> AsyncIterator[None]:
    """Puts a check's changes in the ledger for undo. The row comes first, in case of a cancel."""
    if context.tool_env.worktree or not (launch_data and launch_data["supervised"]):
        yield
        return
    store, tool = context.store, CheckChanges()
    effect_id = EffectId(derived_id(context.run_id, "check", ref.round.number, ref.position))
    launch_data["record"] = effect_id
    arguments = {"command": check.command, "timeout": check.timeout.total_seconds()}
    call = context.invocation(effect_id, arguments, dict(launch_data))
    await store.write(
        _add_effect, intent := Intent(effect_id, context.run_id, context.contract, tool, call)
    )
    yield
    records = await asyncio.to_thread(tool.records, call, None)
    if not any(each.git or not all(is_cache(c.path) for c in each.changes) for each in records):
        await store.write(_remove_effect, intent)


def _add_effect(db: Session, intent: Intent) -> None:
    lifecycle.require_open(run := runs.lock(db, intent.run_id))
    if effects.get(db, intent.id) is None:
        effect = ledger.add(db, run, intent)
        effect.state, effect.prepared = EffectState.DONE, intent.call.prepared
        effect.claimed_at = effect.settled_at = now()
        effect.result = "What this check changed in the workspace."


def _remove_effect(db: Session, intent: Intent) -> None:
    if runs.lock(db, intent.run_id).outcome is None and (effect := effects.get(db, intent.id)):
        db.delete(effect)
