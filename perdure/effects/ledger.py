"""The state transitions of a claimed effect. Each is safe to repeat, and to apply late.

A token identifies one claim. A worker with an outdated token may still report success, but anything
else that it reports is ignored.
"""

import os
import socket
from datetime import datetime, timedelta
from typing import Any

import psutil
from sqlmodel import Session

from perdure.channels.base import is_json
from perdure.contracts.templates import as_text
from perdure.core import machine
from perdure.core.clock import now
from perdure.core.errors import AlreadyAnswered, UsageError
from perdure.core.ids import PrincipalId, short
from perdure.core.states import EffectRole, EffectState
from perdure.effects import lifecycle, rulings
from perdure.policy.intent import Intent, OnDone
from perdure.store import effects, events, runs
from perdure.store.database import take_turns
from perdure.store.tables import EffectRow, RunRow
from perdure.tools.base import FIRST_READ, EffectClass, InvocationResult, UndoKind

MARGIN = 3.0
"""Seconds by which a claim outlasts its tool's own time-out."""

_UNDONE = {"workspace_undone": True}
"""The receipt of a command that is in doubt, once its changes to the workspace are undone."""


def add(db: Session, run: RunRow, intent: Intent) -> EffectRow:
    effect = EffectRow(
        id=intent.id,
        run_id=run.id,
        transcript_id=intent.call.tool_env.transcript_id,
        principal=run.principal,
        contract=run.contract,
        position=next_position(run),
        role=intent.role,
        tool=intent.tool.spec.name,
        arguments=intent.call.arguments,
        effect_class=intent.tool.traits_of(intent.call).effect_class,
        undo=intent.tool.traits_of(intent.call).undo,
        state=EffectState.FAILED,
        undoes=intent.undoes,
    )
    db.add(effect)
    return effect


def next_position(run: RunRow) -> int:
    run.effect_count += 1
    return run.effect_count


def is_own_change(effect: EffectRow) -> bool:
    """Whether the call changes something, and does not repeat an earlier `once_per` effect."""
    changes = effect.role is EffectRole.CALL and effect.effect_class != EffectClass.READ
    return changes and effect.repeat_of is None


def needs_undo(effect: EffectRow) -> bool:
    """Whether the effect happened and is not undone, or is an interrupted supervised command.

    The journal of such a command is exact, whatever is known or ruled about the rest of it.
    """
    if effect.state.stands:
        return True
    was_cut_off = effect.state is EffectState.IN_DOUBT or effect.ruled_happened is False
    is_over = effect.state is not EffectState.STARTED
    return (
        bool(effect.prepared.get("supervised"))
        and was_cut_off
        and is_over
        and not is_undone(effect)
    )


def is_undone(effect: EffectRow) -> bool:
    """Whether the effect is undone. A command with outside reach stays in doubt after its undo."""
    is_in_doubt = effect.state is EffectState.IN_DOUBT
    return effect.state is EffectState.COMPENSATED or (is_in_doubt and effect.receipt == _UNDONE)


def reaches_outside(effect: EffectRow) -> bool:
    """Whether it is a command that was started with network access, or with no sandbox."""
    was_started = (
        effect.role is EffectRole.CALL and effect.undo == UndoKind.WORKSPACE and effect.prepared
    )
    return bool(was_started and effect.prepared.get("reaches_outside", True))


def claim(effect: EffectRow, intent: Intent, token: str) -> None:
    effect.state, effect.token, effect.reason = EffectState.STARTED, token, None
    effect.holder = f"{os.getpid()}@{_here()}"
    effect.deadline = now() + timedelta(seconds=intent.tool.timeout(intent.call) + MARGIN)


def _here() -> str:
    """Identifies this machine or container. A host name alone can be shared by two containers."""
    return f"{socket.gethostname()}/{machine.space()}"


def holder_is_gone(effect: EffectRow) -> bool:
    """True only when it is certain that nobody will report on the claim."""
    if effect.holder is None:
        return True
    pid, _, host = effect.holder.partition("@")
    try:
        return host == _here() and psutil.Process(int(pid)).status() == "zombie"
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def record_first_read(db: Session, seen: EffectRow, intent: Intent, answer: Any) -> EffectRow:
    """Stores what was there before the call, and renews the claim for the call itself."""
    _, effect = _lock(db, seen)
    if _still_open(effect, seen) and effect.token:
        effect.prepared = {FIRST_READ: answer, **effect.prepared}
        claim(effect, intent, effect.token)
    return effect


def cut_off_in_first_read(db: Session, seen: EffectRow) -> EffectRow:
    """Ends a claim whose call cannot have been sent, since its first read is not recorded."""
    run, effect = _lock(db, seen)
    if _still_open(effect, seen) and FIRST_READ not in effect.prepared:
        _mark_failed(db, run, effect, "It was cut off before it was sent.", may_retry=True)
    return effect


def done(
    db: Session,
    seen: EffectRow,
    result: InvocationResult,
    changes: dict[str, str | None],
    then: OnDone | None = None,
) -> EffectRow:
    """Records that the holder of `seen.token` carried the effect out."""
    run, effect = _lock(db, seen)
    is_superseded = effect.token != seen.token and effect.effect_class != EffectClass.KEYED
    if is_superseded:
        _note_duplicate(db, effect)
    _record_success(db, run, effect, seen, result, changes)
    if then and effect.state is EffectState.DONE:
        then(db, run, effect, result)
    return effect


def found_done(
    db: Session, seen: EffectRow, result: InvocationResult, changes: dict[str, str | None]
) -> EffectRow:
    """Records that a check found the effect to have happened."""
    run, effect = _lock(db, seen)
    _record_success(db, run, effect, seen, result, changes)
    return effect


def failed(
    db: Session,
    seen: EffectRow,
    reason: str,
    *,
    may_retry: bool = False,
    failed_attempt: bool = False,
) -> EffectRow:
    """Records that the effect certainly did not happen."""
    run, effect = _lock(db, seen)
    if _still_open(effect, seen):
        effect.failed_attempts += failed_attempt
        _mark_failed(db, run, effect, reason, may_retry=may_retry)
    return effect


def unknown(db: Session, seen: EffectRow, reason: str) -> EffectRow:
    """Records an attempt with an unknown outcome. The claim stays open, with no holder."""
    _, effect = _lock(db, seen)
    if _still_open(effect, seen) and effect.failed_attempts == seen.failed_attempts:
        effect.failed_attempts += 1
        effect.holder, effect.reason = None, reason
    return effect


def doubt(db: Session, seen: EffectRow, reason: str, wait: timedelta) -> EffectRow:
    run, effect = _lock(db, seen)
    if _still_open(effect, seen):
        effect.state, effect.reason = EffectState.IN_DOUBT, reason
        effect.deadline = now() + wait
        _update_original(db, effect)
        lifecycle.refresh_status(db, run)
    return effect


class TriedAgain(UsageError):
    """The ruling is about an earlier try, and says nothing of the one that is in doubt now."""


def rule(
    db: Session,
    principal: PrincipalId,
    prefix: str,
    *,
    happened: bool,
    as_of: datetime | None = None,
    result: Any = None,
) -> EffectRow:
    """Records a person's ruling on an effect in doubt. One that did not happen is then retried.

    With `as_of` it holds only if no try has begun since. Otherwise a "did not happen" that is given
    twice could repeat the try that the first one led to. `result` is what the call returned, for
    its undo. It can also be given or corrected later, for as long as the effect stands.
    """
    run, effect = _lock(db, rulings.find(db, principal, prefix))
    if as_of and effect.claimed_at and effect.claimed_at > as_of:
        state = "in doubt again" if effect.state is EffectState.IN_DOUBT else effect.state
        raise TriedAgain(
            f"Effect {short(effect.id)} was tried again since then, and is {state}."
            + (f" {last_ruling(effect)}." if effect.ruled_by else ""),
            "Look at its receiver anew." if effect.state is EffectState.IN_DOUBT else None,
        )
    if result is not None and effect.state.stands:
        effect.receipt = result
        events.note(db, run.id, f"{principal} gave the result of {effect.tool}.")
        return effect
    # A program that exited with an error counts as done, and so holds its `once_per` key.
    went_badly = effect.state is EffectState.DONE and effect.is_error and not happened
    frees_key = went_badly and effect.once_key and principal == effect.principal
    if effect.state is not EffectState.IN_DOUBT and not frees_key:
        is_same_ruling = effect.ruled_happened == happened and (happened or effect.token is None)
        if is_same_ruling:
            return effect
        cause = (
            f"Effect {short(effect.id)} is {effect.state}, and only one in doubt can be resolved."
        )
        if effect.ruled_by:
            raise AlreadyAnswered(f"{cause} {last_ruling(effect)}.")
        raise UsageError(cause)
    effect.ruled_by, effect.ruled_happened = principal, happened
    verdict = last_ruling(effect)
    events.note(db, run.id, f"{verdict}.")
    if is_undone(effect):
        effect.state, effect.settled_at = EffectState.COMPENSATED, now()
    elif happened:
        lost = " Its result was lost." * (effect.role is not EffectRole.UNDO)
        text = f"{verdict}.{lost}" if result is None else as_text(result)
        _mark_done(db, run, effect, InvocationResult(text, result), {})
    else:
        effect.token = None
        is_wanted = run.outcome is None or effect.role is EffectRole.DELIVERY
        _mark_failed(db, run, effect, f"{verdict}.", may_retry=is_wanted and not went_badly)
        lifecycle.decided(db, run)
    return effect


def last_ruling(effect: EffectRow) -> str:
    outcome = "happened" if effect.ruled_happened else "did not happen"
    return f"{effect.ruled_by} ruled that {subject(effect)} {outcome}"


def subject(effect: EffectRow) -> str:
    """What a sentence calls the effect. An undo has the tool of the call that it takes back."""
    return f"the undo of {effect.tool}" if effect.role is EffectRole.UNDO else effect.tool


def abandon(db: Session, seen: EffectRow, reason: str) -> EffectRow:
    """Fails an unclaimed effect that can no longer be done, as when its file has changed."""
    run, effect = _lock(db, seen)
    if effect.state in (EffectState.STAGED, EffectState.AWAITING_APPROVAL) or effect.may_retry:
        _mark_failed(db, run, effect, reason, may_retry=False)
        lifecycle.drop_approval(db, run, effect)
    return effect


def withdraw(db: Session, seen: EffectRow) -> None:
    _, effect = _lock(db, seen)
    if effect.state is EffectState.STAGED:
        effect.state, effect.reason = EffectState.DISCARDED, "The model withdrew it."


def _lock(db: Session, seen: EffectRow) -> tuple[RunRow, EffectRow]:
    run = runs.lock(db, seen.run_id)
    return run, effects.reload(db, seen.id)


def _still_open(effect: EffectRow, seen: EffectRow) -> bool:
    return effect.state is EffectState.STARTED and effect.token == seen.token


def _record_success(
    db: Session,
    run: RunRow,
    effect: EffectRow,
    seen: EffectRow,
    result: InvocationResult,
    changes: dict[str, str | None],
) -> None:
    """Records a success however late it is, or the effect would be retried or missed by an undo."""
    ruled_out = effect.token is None or (
        effect.ruled_happened is False and effect.claimed_at != seen.claimed_at
    )
    if ruled_out or effect.repeat_of:
        _note_duplicate(db, effect)
    elif not effect.state.stands and effect.state is not EffectState.COMPENSATED:
        if _key_was_taken_over(db, effect):
            _note_duplicate(db, effect)
        _mark_done(db, run, effect, result, changes)


def _key_was_taken_over(db: Session, effect: EffectRow) -> bool:
    """Whether a later effect took the `once_per` key while this one was thought to have failed."""
    if effect.once_key is None:
        return False
    take_turns(db, effect.once_key)
    holder = effects.holder_of(db, effect.once_key, besides=effect.id)
    return holder is not None and (holder.claimed_at or now()) > (effect.claimed_at or now())


def _mark_done(
    db: Session,
    run: RunRow,
    effect: EffectRow,
    result: InvocationResult,
    changes: dict[str, str | None],
) -> None:
    was_in_doubt = effect.state is EffectState.IN_DOUBT
    effect.state, effect.settled_at = EffectState.DONE, now()
    effect.result, effect.is_error, effect.receipt = result.text, result.is_error, result.receipt
    effect.changes, effect.reason, effect.may_retry = changes, None, False
    _update_original(db, effect)
    lifecycle.drop_approval(db, run, effect)
    if was_in_doubt:
        lifecycle.decided(db, run)


def _mark_failed(
    db: Session, run: RunRow, effect: EffectRow, reason: str, *, may_retry: bool
) -> None:
    effect.state, effect.settled_at = EffectState.FAILED, now()
    effect.reason = reason
    effect.may_retry = may_retry and (run.outcome is None or effect.role is not EffectRole.CALL)
    _update_original(db, effect)


def _update_original(db: Session, undo: EffectRow) -> None:
    """Updates an effect's state to follow that of its undo, in the same transaction."""
    if undo.undoes is None or undo.may_retry:
        return
    original = db.get_one(EffectRow, undo.undoes)
    if original.once_key:
        # Without this lock, the gate could read the original before this commits and the undo after
        # it, and so take an effect that was undone for one that is still in place.
        take_turns(db, original.once_key)
    # A service's raw answer says nothing to a person. It stays in the row of the undo.
    note = None if is_json(undo.result or "") else undo.result
    if original.state is EffectState.IN_DOUBT and reaches_outside(original):
        original.reason = note or undo.reason
        original.receipt = _UNDONE if undo.state is EffectState.DONE else None
    elif undo.state is EffectState.DONE:
        original.state, original.reason = EffectState.COMPENSATED, note
    elif needs_undo(original):
        original.state, original.reason = EffectState.COMPENSATION_FAILED, undo.reason
        if undo.state is EffectState.IN_DOUBT:
            original.reason = f"Its undo, {short(undo.id)}, is in doubt. {undo.reason}"


def _note_duplicate(db: Session, effect: EffectRow) -> None:
    if effect.duplicate is None and effect.effect_class != EffectClass.READ:
        effect.duplicate = (
            "A worker that had been given up on reported doing this after all. "
            "Check whether it happened twice."
        )
        events.note(db, effect.run_id, f"{effect.tool}: {effect.duplicate}", ok=False)
