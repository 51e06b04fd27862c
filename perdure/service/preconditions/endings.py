"""Preconditions of what ends a run: its failure, its undo, its letters and its closing."""

import logging
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session

from perdure.activities import issued
from perdure.activities.job import Job
from perdure.activities.payloads import (
    CANCELLED_IN_TEMPORAL,
    TIME_IS_UP,
    Abort,
    Compensating,
    EffectRef,
    Ended,
    Mail,
    Posting,
    Progress,
    Step,
)
from perdure.activities.undoing import is_on_branch
from perdure.channels import Kind
from perdure.core.clock import now
from perdure.core.errors import Layer
from perdure.core.ids import EffectId, RunId
from perdure.core.labels import call_label, one_line
from perdure.core.states import Role, RunStatus, TurnKind
from perdure.effects import compensation, delivery, ledger, receipts
from perdure.service.preconditions.base import Request, Skip, require
from perdure.service.preconditions.steps import has_compressed, has_finished
from perdure.store import effects, runs
from perdure.store.tables import Effect, Run, Turn
from perdure.store.tables.remnants import Remnant

log = logging.getLogger(__name__)

_CLOCKS_MAY_DIFFER = timedelta(seconds=2)
_UNEXPLAINED = "Its workflow failed, for a reason that no worker gave. See `perdure logs worker`."


async def abort(request: Request, claimed: Abort) -> Abort:
    return await _confirmed(request, await request.own_job(claimed.run_id), claimed)


async def end_turn(request: Request, ended: Ended) -> Ended:
    job = await request.session_job(ended.run_id)
    is_over, may_conclude = await request.desk.store.read(_turn_state, job)
    if is_over:
        raise Skip
    claimed = ended.abort or (None if may_conclude else Abort(job.id, Layer.RUNTIME, _UNEXPLAINED))
    return replace(ended, abort=claimed and await _confirmed(request, job, claimed))


async def plan_closing(request: Request, run_id: RunId) -> RunId:
    await request.own_job(run_id)
    require((await request.desk.store.read(runs.get, run_id)).outcome, "the run has no outcome")
    return run_id


async def close(request: Request, run_id: RunId) -> RunId:
    await request.own_job(run_id)
    run = await request.desk.store.read(runs.get, run_id)
    require(run.outcome and run.news is not None, "the run has no outcome")
    return run_id


async def open_claims(request: Request, order: Compensating) -> Compensating:
    await request.desk.store.read(_require_may_settle, order.run_id, order.request)
    return order


async def settle(request: Request, ref: EffectRef) -> EffectRef:
    await request.desk.store.read(_require_may_settle, ref.run_id, ref.request)
    await request.desk.store.read(_call_of, ref)
    return ref


async def plan_undo(request: Request, order: Compensating) -> Compensating:
    only_branch = await request.desk.store.read(_undo_scope, order.run_id, order.request)
    return replace(order, only_branch=only_branch)


async def undo(request: Request, ref: EffectRef) -> EffectRef:
    return await request.desk.store.read(_undoable, ref)


async def deliver(request: Request, mail: Mail) -> Mail:
    job = await request.desk.job(mail.run_id)
    require(mail.position in dict(delivery.targets(job.contract, mail.topic)), "no such target")
    if not (await posting(request, Posting(job.id, [mail.topic]))).topics:
        raise Skip(Progress())
    return mail


async def posting(request: Request, order: Posting) -> Posting:
    store = request.desk.store
    return replace(order, topics=await store.read(_owed_topics, order, store.has_hosts))


async def _confirmed(request: Request, job: Job, claimed: Abort) -> Abort:
    """Anybody in Temporal can stop a run. Its layer, its reason and an undo need more than that."""
    run, is_trusted = (
        await request.desk.store.read(runs.get, job.id),
        request.desk.dispatch.is_trusted(),
    )
    layer, message = claimed.layer, claimed.message
    if layer is None:
        return Abort(job.id, None, CANCELLED_IN_TEMPORAL, may_roll_back=is_trusted)
    spent = now() - (run.admitted_at or now()) + _CLOCKS_MAY_DIFFER
    is_time_up = (layer, message) == (
        Layer.BUDGET,
        TIME_IS_UP,
    ) and spent >= job.contract.budget.time
    if is_time_up or issued.has(run, issued.of_failure(layer, message)):
        return Abort(job.id, layer, message, may_roll_back=True)
    if not (run.outcome or is_trusted or issued.has(run, issued.of_error(message))):
        log.warning("Temporal says that run %s failed: %s", job.id, one_line(message, 2000))
        message = _UNEXPLAINED
    return Abort(job.id, Layer.RUNTIME, message, may_roll_back=is_trusted)


def _turn_state(db: Session, job: Job) -> tuple[bool, bool]:
    """Whether the turn is over, and whether it has an outcome or has done its work."""
    run, turn = runs.get(db, job.id), db.get_one(Turn, job.id)
    if run.outcome or not turn.first_step:
        return turn.is_over, run.outcome is not None
    if turn.kind is TurnKind.SAY:
        return False, has_finished(db, Step(job.id, job.transcript_id, turn.first_step))
    # The report of an undo is made from the ledger, whatever has been undone.
    return False, turn.kind is TurnKind.UNDO or has_compressed(db, job, run)


def _require_may_settle(db: Session, run_id: RunId, request: str) -> None:
    require(runs.get(db, run_id).outcome, "the run has no outcome")
    if request:
        _undo_scope(db, run_id, request)


def _undo_scope(db: Session, run_id: RunId, request: str) -> bool:
    """Whether only the run's branch is to be undone. Raises if no undo was asked for."""
    run = runs.get(db, run_id)
    require(run.outcome, "the run has no outcome")
    if request in (requests := run.undo_requests or {}):
        return requests[request]
    turn = db.get(Turn, request) if request else None
    is_slash_command = turn and turn.undoes == run.id and turn.first_step and not turn.is_over
    require(is_slash_command if request else run.roll_back, "nobody asked to undo the run")
    return False


def _call_of(db: Session, ref: EffectRef) -> Effect:
    effect = db.get_one(Effect, ref.effect_id)
    require(effect.run_id == ref.run_id and effect.role is Role.CALL, "the run made no such call")
    return effect


def _undoable(db: Session, ref: EffectRef) -> EffectRef:
    only_branch, effect = _undo_scope(db, ref.run_id, ref.request), _call_of(db, ref)
    require(is_on_branch(effect) or not only_branch, "only the run's branch is to be undone")
    if not ledger.is_own_change(effect) or compensation.obstacle(effect):
        raise Skip(Progress())
    if ref.label == call_label(effect.tool, effect.arguments):
        return ref
    return replace(ref, label=receipts.labels(effects.of_run(db, ref.run_id))[effect.id])


def _owed_topics(db: Session, order: Posting, has_hosts: bool) -> list[str]:
    """A pruned run owes none, though the rows that say that its letters were sent are gone."""
    run = runs.get(db, order.run_id)
    if db.get(Remnant, run.id) is not None or run.dry_run:
        return []
    return [topic for topic in order.topics if _is_owed(db, run, topic, has_hosts)]


def _is_owed(db: Session, run: Run, topic: str, has_hosts: bool) -> bool:
    """Whether a wait or an absence still lasts is looked at when the letter is written."""
    kind, *about = topic.split("/")
    if not about:
        return topic in (run.news or ())
    if kind == Kind.HOST_OFFLINE:
        return has_hosts and (run.status.is_open or run.status is RunStatus.MISSED)
    effect = effects.get(db, EffectId(about[0]))
    return effect is not None and effect.run_id == run.id and effect.role is Role.CALL
