"""How a turn begins and ends. However it ends, it leaves a history that any provider will take."""

from collections.abc import Sequence

from sqlmodel import Session

from perdure.agent import compression
from perdure.core.clock import now
from perdure.core.ids import RunId, TranscriptId
from perdure.core.messages import JsonObject, Message, Text
from perdure.core.states import EffectRole, EffectState, RunStatus, TurnKind
from perdure.effects import ledger, lifecycle, receipts, undo_status
from perdure.policy.intent import call_key
from perdure.policy.provenance import text_origins
from perdure.sessions import user_calls
from perdure.store import effects, events, purposes, runs, search, sessions, transcript
from perdure.store.tables import EffectRow, RunRow, SessionRow, TranscriptRow, TurnRow
from perdure.store.transcript import REPLY, TranscriptEntry

_LONGEST_LATE_RESULT = 2000


def begin(
    db: Session, run_id: RunId, system: str, tools: list[JsonObject], asides: Sequence[str]
) -> TurnRow:
    """Admits the turn and gives it its first step, unless its run is sealed already."""
    session, run, turn = _lock(db, run_id)
    if run.outcome or turn.first_step:
        return turn
    run.admitted_at = run.counted_from = now()
    turn.first_step = session.next_step
    if turn.kind is TurnKind.UNDO:
        return turn
    row = db.get_one(TranscriptRow, session.transcript_id)
    if not row.system or row.tools != tools:
        row.system, row.tools, row.revision = row.system or system, tools, row.revision + 1
    if turn.kind is TurnKind.SAY:
        said, turn.todo_before = Message.model_validate(turn.message), row.todo
        for text in filter(None, [_remaining_effects(db, row, turn), *asides]):
            transcript.add_prompt(
                db, row.id, session.next_step, Message.user(text), mark=transcript.ASIDE
            )
        transcript.add_prompt(db, row.id, session.next_step, said)
        text_origins.of_message(db, row.id, session.next_step, said)
    return turn


def conclude(db: Session, run_id: RunId) -> RunRow:
    """Seals a turn as succeeded, with its report."""
    session, run, turn = _lock(db, run_id)
    if run.outcome:
        return run
    if turn.undoes:
        report = _record_undone(db, session, db.get_one(TurnRow, turn.undoes))
    elif turn.kind is TurnKind.COMPRESS:
        report = compression.describe(
            transcript.compressions(db, session.transcript_id, limit=1)[0]
        )
    elif user_calls.COMMAND in run.inputs and turn.first_step:
        place = turn.first_step, transcript.result_slot(0)
        report = transcript.message(db, session.transcript_id, *place).text
    else:
        last = transcript.last(db, session.transcript_id)
        report = last.message.text.strip() if last else ""
    return lifecycle.seal(db, run_id, RunStatus.SUCCEEDED, report=report)


def end(db: Session, run_id: RunId) -> RunRow:
    """Closes a sealed turn, so that the next can start."""
    session, run, turn = _lock(db, run_id)
    if turn.is_over:
        return run
    if turn.kind is TurnKind.SAY and turn.first_step:
        turn.last_step = _complete_transcript(db, session.transcript_id, run)
        session.next_step = turn.last_step + 1
        if _failed_after_refusal(db, session, run):
            _hide_from_model(db, session, turn)
            events.note(db, run_id, "The refused turn will not be sent to the model again.")
        search.index(db, session, transcript.since(db, session.transcript_id, turn.first_step))
    turn.is_over, session.updated_at = True, now()
    return lifecycle.close(db, run_id)


def _lock(db: Session, run_id: RunId) -> tuple[SessionRow, RunRow, TurnRow]:
    session = sessions.lock(db, db.get_one(TurnRow, run_id).session_id)
    return session, runs.lock(db, run_id), db.get_one(TurnRow, run_id, populate_existing=True)


def _complete_transcript(db: Session, transcript_id: TranscriptId, run: RunRow) -> int:
    """Gives each call a result and the turn a last reply, and returns that reply's step.

    This also fills the positions in which an interrupted attempt could still write.
    """
    last = transcript.last(db, transcript_id)
    assert last is not None
    step = last.step
    said = {each.slot: each for each in transcript.of_step(db, transcript_id, step)}
    if REPLY in said and not said[REPLY].message.calls:
        return step
    if REPLY in said:
        _close_calls(db, transcript_id, said)
        step += 1
    note = f"[This turn ended here. {(run.reason or '')[:500]}]"
    text = "\n\n".join(filter(None, [events.draft(db, run.id), note]))
    transcript.add(
        db, transcript_id, step, REPLY, Message(role="assistant", parts=(Text(text=text),))
    )
    return step


def _close_calls(
    db: Session, transcript_id: TranscriptId, said: dict[int, TranscriptEntry]
) -> None:
    reply = said[REPLY]
    for index, call in enumerate(reply.message.calls):
        if (slot := transcript.result_slot(index)) not in said:
            key = call_key(transcript_id, reply.step, index)
            effect = effects.get(db, key)
            below = effects.of_transcripts(db, transcript.sent_by(db, key))
            text = "\n".join([_late_result(effect), *receipts.of_remaining_effects(below)])
            failed = not (effect and effect.state is EffectState.DONE and not effect.is_error)
            result = Message.result(call.id, text, is_error=failed)
            transcript.add(db, transcript_id, reply.step, slot, result)
            text_origins.of_sub_agents(db, transcript_id, reply.step, key)
            if effect and effect.result:
                text_origins.of_unrecorded(db, transcript_id, reply.step, effect.tool)


def _late_result(effect: EffectRow | None) -> str:
    if effect and effect.state is EffectState.DONE:
        return (effect.result or "")[:_LONGEST_LATE_RESULT]
    if effect and (effect.state.is_unsettled or effect.state.stands):
        return "The turn ended during this call. It may have happened: do not repeat it unasked."
    if effect and effect.state is EffectState.COMPENSATED:
        return "This call was done, and then undone."
    return "The turn ended before this call was carried out."


def _failed_after_refusal(db: Session, session: SessionRow, run: RunRow) -> bool:
    """Whether the turn failed on a refusal.

    A provider keeps refusing while that turn is in context.
    """
    return run.outcome is RunStatus.FAILED and any(
        attempt.refused and purposes.is_step_of(session.transcript_id, attempt.purpose)
        for attempt in runs.attempts(db, run.id)
    )


def _hide_from_model(db: Session, session: SessionRow, turn: TurnRow) -> None:
    """Removes a turn from the model's view. Its entries stay in the transcript."""
    assert turn.first_step and turn.last_step
    row = db.get_one(TranscriptRow, session.transcript_id)
    if (steps := [turn.first_step, turn.last_step]) not in row.taken_back:
        row.taken_back = [*row.taken_back, steps]
    row.todo, row.revision = turn.todo_before, row.revision + 1
    for cut in transcript.compressions(db, row.id, void=False):
        cut.is_void = cut.at_step > turn.first_step


def _record_undone(db: Session, session: SessionRow, turn: TurnRow) -> str:
    """Records a turn as undone once its compensation has run, and returns the report."""
    turn.is_undone = True
    _hide_from_model(db, session, turn)
    now = undo_status.status(db, turn.copy_of or turn.run_id)
    left = [*now.failed, *now.cannot_undo]
    headline = "The last turn was taken back."
    if left:
        headline = "The last turn was removed from the conversation, but not all of it is undone."
    elif now.outside:
        headline = "The last turn was removed from the conversation, and undone in the workspace."
    return "\n".join(
        [
            headline,
            *undo_status.lines("Undone", now.undone),
            *undo_status.lines("Not undone", left),
            *undo_status.lines("Not known", now.outside),
        ]
    )


def _remaining_effects(db: Session, row: TranscriptRow, turn: TurnRow) -> str:
    """Lists the effects left by turns just undone or refused, so that none is repeated."""
    remaining = [
        line
        for hidden in sessions.hidden_just_before(db, row, turn)
        for line in receipts.of_remaining_effects(_changes(db, hidden))
    ]
    preface = "[A turn was taken back, but these of its effects still stand.]"
    return "\n".join([preface, *remaining]) if remaining else ""


def _changes(db: Session, turn: TurnRow) -> Sequence[EffectRow]:
    calls = effects.of_run(db, turn.copy_of or turn.run_id, role=EffectRole.CALL)
    return [effect for effect in calls if ledger.is_own_change(effect)]
