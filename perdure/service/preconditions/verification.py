"""Preconditions of verifying, releasing and succeeding. Only a stored result proves a check."""

from dataclasses import replace
from itertools import groupby

from sqlmodel import Session

from perdure.activities.context import RunContext
from perdure.activities.payloads import CheckRef, EffectRef, StepRef, VerificationRound
from perdure.core.labels import call_label
from perdure.core.states import EffectRole, EffectState
from perdure.service.preconditions.agent_loop import ends_turn
from perdure.service.preconditions.base import ActivityRequest, require
from perdure.store import effects, runs, transcript
from perdure.store.tables import EffectRow

_NOT_PASSED = "the verifier has not passed"


async def check(request: ActivityRequest, ref: CheckRef) -> CheckRef:
    context = await request.own_context(ref.round.step.run_id)
    require(ref.position in range(len(context.contract.verifier)), "there is no such check")
    await request.worker.store.read(_require_check_due, context, ref)
    return ref


async def repair(request: ActivityRequest, verification: VerificationRound) -> VerificationRound:
    context = await request.own_context(verification.step.run_id)
    return await request.worker.store.read(_failed_round, context, verification)


async def release(request: ActivityRequest, ref: EffectRef) -> EffectRef:
    effect = await request.worker.store.read(
        _releasable, await request.own_context(ref.run_id), ref
    )
    return replace(ref, label=call_label(effect.tool, effect.arguments))


async def succeed(request: ActivityRequest, last: StepRef) -> StepRef:
    await request.worker.store.read(_require_success, await request.own_context(last.run_id), last)
    return last


def _require_check_due(db: Session, context: RunContext, ref: CheckRef) -> None:
    require(_round_of(db, context, ref.round.step) == ref.round.number, "that is not its round")
    if context.contract.verifier[ref.position].after_release:
        require(all(_results(db, context, ref.round.number, after_release=False)), _NOT_PASSED)
        require(not _unreleased(db, context), "a staged call has not been released")


def _failed_round(
    db: Session, context: RunContext, verification: VerificationRound
) -> VerificationRound:
    require(
        _round_of(db, context, verification.step) == verification.number, "that is not its round"
    )
    results = _results(db, context, verification.number, after_release=False)
    if is_after_release := all(results):
        results = _results(db, context, verification.number, after_release=True)
    require(False in results and None not in results, "its round has not failed")
    return replace(verification, may_repair=not is_after_release)


def _releasable(db: Session, context: RunContext, ref: EffectRef) -> EffectRow:
    """Returns the staged call, if it is next and the verifier has passed, so no repair follows."""
    effect = db.get_one(EffectRow, ref.effect_id)
    require(effect.run_id == context.run_id and effect.was_staged, "the run staged no such call")
    if all(check.after_release for check in context.contract.verifier):
        require(_last_steps(db, context), "the work is not finished")
    else:
        rounds = {finding.round for finding in runs.findings(db, context.run_id)}
        results = (_results(db, context, number, after_release=False) for number in rounds)
        require(any(map(all, results)), _NOT_PASSED)
    if effect.state is EffectState.STAGED:
        first = effects.of_run(db, context.run_id, EffectState.STAGED)[0]
        require(effect.id == first.id, "an earlier staged call has not been released")
    return effect


def _require_success(db: Session, context: RunContext, last: StepRef) -> None:
    number = _round_of(db, context, last)
    for after_release in (False, True):
        require(all(_results(db, context, number, after_release=after_release)), _NOT_PASSED)
    require(not _unreleased(db, context), "a staged call has not been released")


def _last_steps(db: Session, context: RunContext) -> list[int]:
    """Returns, for each round, the step with which the agent ended its turn."""
    steps = groupby(transcript.since(db, context.transcript_id, 0), key=lambda entry: entry.step)
    return [number for number, entries in steps if ends_turn(list(entries))]


def _round_of(db: Session, context: RunContext, step: StepRef) -> int:
    last_steps = _last_steps(db, context) if step.transcript_id == context.transcript_id else []
    require(step.number in last_steps, "the work is not finished")
    return last_steps.index(step.number)


def _results(
    db: Session, context: RunContext, number: int, *, after_release: bool
) -> list[bool | None]:
    """For each check of that kind, False if it failed in this round, and None if it has not run."""
    found = {
        f.position: f.passed is not False
        for f in runs.findings(db, context.run_id)
        if f.round == number
    }
    checks = enumerate(context.contract.verifier)
    return [found.get(position) for position, each in checks if each.after_release == after_release]


def _unreleased(db: Session, context: RunContext) -> list[EffectRow]:
    """Returns the staged calls that have not succeeded yet. A dry run has none to release."""
    calls = () if context.dry_run else effects.of_run(db, context.run_id, role=EffectRole.CALL)
    return [
        effect
        for effect in calls
        if effect.was_staged and effect.state is not EffectState.DISCARDED
        if effect.state is not EffectState.DONE or effect.is_error
    ]
