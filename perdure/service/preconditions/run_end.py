"""Preconditions of a run's failure, undo, notifications and closing."""

import logging
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session

from perdure.activities import payload_digests
from perdure.activities.compensation import is_on_branch
from perdure.activities.context import RunContext
from perdure.activities.payloads import (
    CANCELLED_IN_TEMPORAL,
    TIME_IS_UP,
    AbortRequest,
    CompensationRequest,
    DeliveryRef,
    DeliveryRequest,
    EffectRef,
    Progress,
    StepRef,
    TurnEnd,
)
from perdure.channels import NotificationKind
from perdure.core.clock import now
from perdure.core.errors import Layer
from perdure.core.ids import EffectId, RunId
from perdure.core.labels import call_label, one_line
from perdure.core.states import EffectRole, RunStatus, TurnKind
from perdure.effects import compensation, delivery, ledger, receipts
from perdure.service.preconditions.agent_loop import has_compressed, has_finished
from perdure.service.preconditions.base import ActivityRequest, Skip, require
from perdure.store import connections, effects, runs
from perdure.store.tables import EffectRow, RunRow, TurnRow
from perdure.store.tables.pruned_runs import PrunedRunRow

log = logging.getLogger(__name__)

_CLOCKS_MAY_DIFFER = timedelta(seconds=2)
_UNEXPLAINED = "Its workflow failed, for a reason that no worker gave. See `perdure logs worker`."


async def abort(request: ActivityRequest, claimed: AbortRequest) -> AbortRequest:
    return await _confirmed(request, await request.own_context(claimed.run_id), claimed)


async def end_turn(request: ActivityRequest, ended: TurnEnd) -> TurnEnd:
    context = await request.session_context(ended.run_id)
    is_over, may_conclude = await request.worker.store.read(_turn_state, context)
    if is_over:
        raise Skip
    claimed = ended.abort or (
        None if may_conclude else AbortRequest(context.run_id, Layer.RUNTIME, _UNEXPLAINED)
    )
    return replace(ended, abort=claimed and await _confirmed(request, context, claimed))


async def plan_closing(request: ActivityRequest, run_id: RunId) -> RunId:
    await request.own_context(run_id)
    require((await request.worker.store.read(runs.get, run_id)).outcome, "the run has no outcome")
    return run_id


async def close(request: ActivityRequest, run_id: RunId) -> RunId:
    await request.own_context(run_id)
    run = await request.worker.store.read(runs.get, run_id)
    require(run.outcome and run.news is not None, "the run has no outcome")
    return run_id


async def open_claims(
    request: ActivityRequest, requested: CompensationRequest
) -> CompensationRequest:
    await request.worker.store.read(_require_may_settle, requested.run_id, requested.request)
    return requested


async def settle(request: ActivityRequest, ref: EffectRef) -> EffectRef:
    await request.worker.store.read(_require_may_settle, ref.run_id, ref.request)
    await request.worker.store.read(_call_of, ref)
    return ref


async def plan_undo(
    request: ActivityRequest, requested: CompensationRequest
) -> CompensationRequest:
    only_branch = await request.worker.store.read(_undo_scope, requested.run_id, requested.request)
    return replace(requested, only_branch=only_branch)


async def undo(request: ActivityRequest, ref: EffectRef) -> EffectRef:
    return await request.worker.store.read(_undoable, ref)


async def deliver(request: ActivityRequest, ref: DeliveryRef) -> DeliveryRef:
    context = await request.worker.run_context(ref.run_id)
    require(ref.position in dict(delivery.targets(context.contract, ref.topic)), "no such target")
    if not (await delivery_request(request, DeliveryRequest(context.run_id, [ref.topic]))).topics:
        raise Skip(Progress())
    return ref


async def delivery_request(request: ActivityRequest, requested: DeliveryRequest) -> DeliveryRequest:
    store = request.worker.store
    return replace(requested, topics=await store.read(_due_topics, requested, store.has_hosts))


async def _confirmed(
    request: ActivityRequest, context: RunContext, claimed: AbortRequest
) -> AbortRequest:
    """Anybody in Temporal can stop a run, but the layer, reason and undo must match the store."""
    run, is_trusted = (
        await request.worker.store.read(runs.get, context.run_id),
        request.worker.dispatch.is_trusted(),
    )
    layer, message = claimed.layer, claimed.message
    if layer is None:
        return AbortRequest(context.run_id, None, CANCELLED_IN_TEMPORAL, may_roll_back=is_trusted)
    spent = now() - (run.admitted_at or now()) + _CLOCKS_MAY_DIFFER
    if payload_digests.has(run, payload_digests.of_failure(layer, message)):
        return AbortRequest(context.run_id, layer, message, may_roll_back=True)
    if layer == Layer.BUDGET and spent >= context.contract.budget.time:
        return AbortRequest(context.run_id, layer, TIME_IS_UP, may_roll_back=True)
    if not (
        run.outcome or is_trusted or payload_digests.has(run, payload_digests.of_error(message))
    ):
        log.warning("Temporal says that run %s failed: %s", context.run_id, one_line(message, 2000))
        message = _UNEXPLAINED
    return AbortRequest(context.run_id, Layer.RUNTIME, message, may_roll_back=is_trusted)


def _turn_state(db: Session, context: RunContext) -> tuple[bool, bool]:
    """Whether the turn is over, and whether it has an outcome or has done its work."""
    run, turn = runs.get(db, context.run_id), db.get_one(TurnRow, context.run_id)
    if run.outcome or not turn.first_step:
        return turn.is_over, run.outcome is not None
    if turn.kind is TurnKind.SAY:
        return False, has_finished(
            db, StepRef(context.run_id, context.transcript_id, turn.first_step)
        )
    # The report of an undo is made from the ledger, whatever has been undone.
    return False, turn.kind is TurnKind.UNDO or has_compressed(db, context, run)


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
    turn = db.get(TurnRow, request) if request else None
    is_slash_command = turn and turn.undoes == run.id and turn.first_step and not turn.is_over
    require(is_slash_command if request else run.roll_back, "nobody asked to undo the run")
    return False


def _call_of(db: Session, ref: EffectRef) -> EffectRow:
    effect = db.get_one(EffectRow, ref.effect_id)
    require(
        effect.run_id == ref.run_id and effect.role is EffectRole.CALL, "the run made no such call"
    )
    return effect


def _undoable(db: Session, ref: EffectRef) -> EffectRef:
    only_branch, effect = _undo_scope(db, ref.run_id, ref.request), _call_of(db, ref)
    require(is_on_branch(effect) or not only_branch, "only the run's branch is to be undone")
    if not ledger.is_own_change(effect) or compensation.obstacle(effect):
        raise Skip(Progress())
    if ref.label == call_label(effect.tool, effect.arguments):
        return ref
    return replace(ref, label=receipts.labels(effects.of_run(db, ref.run_id))[effect.id])


def _due_topics(db: Session, requested: DeliveryRequest, has_hosts: bool) -> list[str]:
    """Returns the topics to send. A pruned run has none, though its record of sends is gone."""
    run = runs.get(db, requested.run_id)
    if db.get(PrunedRunRow, run.id) is not None or run.dry_run:
        return []
    return [topic for topic in requested.topics if _is_due(db, run, topic, has_hosts)]


def _is_due(db: Session, run: RunRow, topic: str, has_hosts: bool) -> bool:
    """Whether the run has such a notification. Whether it is still true is checked when sending."""
    kind, *about = topic.split("/")
    if not about:
        return topic in (run.news or ())
    if kind == NotificationKind.HOST_OFFLINE:
        return has_hosts and (run.status.is_open or run.status is RunStatus.MISSED)
    if kind == NotificationKind.SIGN_IN:
        row = connections.get(db, run.principal, about[0])
        return row is not None and row.link_sent_by == run.id
    effect = effects.get(db, EffectId(about[0]))
    return effect is not None and effect.run_id == run.id and effect.role is EffectRole.CALL
