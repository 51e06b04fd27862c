"""Preconditions of verifying, releasing and succeeding. Only a finding says that a check passed."""

from dataclasses import replace
from itertools import groupby

from sqlmodel import Session

from perdure.activities.job import Job
from perdure.activities.payloads import CheckRef, EffectRef, Round, Step
from perdure.core.labels import call_label
from perdure.core.states import EffectState, Role
from perdure.service.preconditions.base import Request, require
from perdure.service.preconditions.steps import ends_turn
from perdure.store import effects, runs, transcript
from perdure.store.tables import Effect

_NOT_PASSED = "the verifier has not passed"


async def check(request: Request, ref: CheckRef) -> CheckRef:
    job = await request.own_job(ref.round.step.run_id)
    require(ref.position in range(len(job.contract.verifier)), "there is no such check")
    await request.desk.store.read(_require_check_due, job, ref)
    return ref


async def repair(request: Request, verdict: Round) -> Round:
    job = await request.own_job(verdict.step.run_id)
    return await request.desk.store.read(_failed_round, job, verdict)


async def release(request: Request, ref: EffectRef) -> EffectRef:
    effect = await request.desk.store.read(_releasable, await request.own_job(ref.run_id), ref)
    return replace(ref, label=call_label(effect.tool, effect.arguments))


async def succeed(request: Request, last: Step) -> Step:
    await request.desk.store.read(_require_success, await request.own_job(last.run_id), last)
    return last


def _require_check_due(db: Session, job: Job, ref: CheckRef) -> None:
    require(_round_of(db, job, ref.round.step) == ref.round.number, "that is not its round")
    if job.contract.verifier[ref.position].after_release:
        require(all(_results(db, job, ref.round.number, after_release=False)), _NOT_PASSED)
        require(not _unreleased(db, job), "a staged call has not been released")


def _failed_round(db: Session, job: Job, verdict: Round) -> Round:
    require(_round_of(db, job, verdict.step) == verdict.number, "that is not its round")
    results = _results(db, job, verdict.number, after_release=False)
    if is_after_release := all(results):
        results = _results(db, job, verdict.number, after_release=True)
    require(False in results and None not in results, "its round has not failed")
    return replace(verdict, may_repair=not is_after_release)


def _releasable(db: Session, job: Job, ref: EffectRef) -> Effect:
    """Once a round has passed, no repair can follow it, and so no further call."""
    effect = db.get_one(Effect, ref.effect_id)
    require(effect.run_id == job.id and effect.was_staged, "the run staged no such call")
    if all(check.after_release for check in job.contract.verifier):
        require(_last_steps(db, job), "the work is not finished")
    else:
        rounds = {finding.round for finding in runs.findings(db, job.id)}
        results = (_results(db, job, number, after_release=False) for number in rounds)
        require(any(map(all, results)), _NOT_PASSED)
    if effect.state is EffectState.STAGED:
        first = effects.of_run(db, job.id, EffectState.STAGED)[0]
        require(effect.id == first.id, "an earlier staged call has not been released")
    return effect


def _require_success(db: Session, job: Job, last: Step) -> None:
    number = _round_of(db, job, last)
    for after_release in (False, True):
        require(all(_results(db, job, number, after_release=after_release)), _NOT_PASSED)
    require(not _unreleased(db, job), "a staged call has not been released")


def _last_steps(db: Session, job: Job) -> list[int]:
    """Of each round, the step with which the agent ended its turn."""
    steps = groupby(transcript.since(db, job.transcript_id, 0), key=lambda said: said.step)
    return [number for number, said in steps if ends_turn(list(said))]


def _round_of(db: Session, job: Job, step: Step) -> int:
    last_steps = _last_steps(db, job) if step.transcript_id == job.transcript_id else []
    require(step.number in last_steps, "the work is not finished")
    return last_steps.index(step.number)


def _results(db: Session, job: Job, number: int, *, after_release: bool) -> list[bool | None]:
    """For each check of that kind, False if it failed in this round, and None if it has not run."""
    found = {
        f.position: f.passed is not False for f in runs.findings(db, job.id) if f.round == number
    }
    checks = enumerate(job.contract.verifier)
    return [found.get(position) for position, each in checks if each.after_release == after_release]


def _unreleased(db: Session, job: Job) -> list[Effect]:
    """A dry run releases none."""
    calls = () if job.dry_run else effects.of_run(db, job.id, role=Role.CALL)
    return [
        effect
        for effect in calls
        if effect.was_staged and effect.state is not EffectState.DISCARDED
        if effect.state is not EffectState.DONE or effect.is_error
    ]
