"""Stops all work in a restored store until a person resumes it, as its ledger may be stale."""

from dataclasses import dataclass

from sqlmodel import Session, col, delete, select, update

from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import Layer
from perdure.core.ids import RunId
from perdure.core.states import EffectState, RunStatus
from perdure.effects import lifecycle
from perdure.schedules import post_run, slots
from perdure.store import batches, runs
from perdure.store.tables import ContractVersionRow, EffectRow, RunRow, ScheduleRow
from perdure.store.tables.hosts import HeartbeatRow
from perdure.store.tables.pairings import (
    ChannelLeaseRow,
    ChatBindingRow,
    InboundMessageRow,
    PairingRequestRow,
    PairingRow,
    PendingReplyRow,
)
from perdure.store.tables.sign_ins import SignInRow
from perdure.store.tables.tokens import TokenRow

_WAS_OPEN = (
    "It was open when the backup was made, and may have done more than its ledger shows. "
    "Nothing was undone. Check the outside world before you run it again."
)
_BATCH_STOP_REASON = "It was restored from a backup. Rows that ran since then would run again."


@dataclass(frozen=True)
class Quarantined:
    paused_schedules: list[str]
    stopped_runs: list[RunId]
    stopped_batches: list[str]
    effects_in_doubt: int
    revoked_tokens: int
    revoked_pairings: int


def halt(db: Session, *, keep_access: bool) -> Quarantined:
    paused = []
    for schedule in db.exec(select(ScheduleRow)).all():
        if not (schedule.deleted or schedule.paused):
            slots.pause(schedule, "It was restored from a backup, which may lack later effects.")
            paused.append(schedule.contract)
        schedule.revision += 1  # Temporal's database may be new, so every schedule is sent again.
    started = db.exec(select(EffectRow).where(EffectRow.state == EffectState.STARTED)).all()
    for effect in started:
        effect.state, effect.deadline = EffectState.IN_DOUBT, now()
        effect.reason = "It was under way when the backup was made."
    held = batches.stop_all(db, _BATCH_STOP_REASON)
    stopped = [_stop(db, run) for run in runs.still_open(db)]
    db.exec(update(InboundMessageRow).values(is_handled=True, body={}))
    for table in (SignInRow, PairingRequestRow, PendingReplyRow, ChannelLeaseRow, HeartbeatRow):
        db.exec(delete(table))
    tokens = pairings = 0
    if not keep_access:
        live = col(TokenRow.revoked_at).is_(None)
        tokens = db.exec(update(TokenRow).where(live).values(revoked_at=now())).rowcount
        pairings = db.exec(delete(PairingRow)).rowcount
        db.exec(delete(ChatBindingRow))
    return Quarantined(paused, stopped, held, len(started), tokens, pairings)


def _stop(db: Session, run: RunRow) -> RunId:
    """Fails an open run without undoing or delivering it, as either may have happened after the
    backup.
    """
    run = lifecycle.seal(db, run.id, RunStatus.FAILED, layer=Layer.RUNTIME, reason=_WAS_OPEN)
    run.roll_back = False
    db.flush()
    if not run.session_id:  # A turn is closed by its session, which the janitor wakes.
        contract = Contract.model_validate(db.get_one(ContractVersionRow, run.version_id).body)
        post_run.settle(db, run.id, contract)
        lifecycle.close(db, run.id)
    return run.id
