"""A fork begins as a copy of another run's first steps.

Its workflow goes through them as it would after a crash: it finds each result, and does nothing.
"""

import sys
from collections.abc import Iterator

from sqlmodel import Session, col, select

from perdure.agent import paging
from perdure.agent.loop_tools import FINISH
from perdure.agent.todo import Todo
from perdure.agent.tool_search import unwrapped
from perdure.core.data_markers import as_data
from perdure.core.ids import EffectId, RunId, TranscriptId, derived_id, short
from perdure.core.labels import call_label
from perdure.core.messages import JsonObject, Message, ToolResult
from perdure.core.states import EffectState
from perdure.policy.intent import call_key
from perdure.providers.base import StopReason
from perdure.store import effects, events, file_reads, origins, runs, transcript
from perdure.store.tables import (
    CheckResultRow,
    CompressionRow,
    EffectRow,
    OriginRow,
    OutputRow,
    RunRow,
    SourceSnapshotRow,
    TranscriptRow,
)
from perdure.store.transcript import REPLY, TranscriptEntry
from perdure.tools.arguments.conversion import convert

_OF_AN_EFFECT = {
    *("principal", "contract", "role", "tool", "arguments", "effect_class", "undo"),
    *("created_at", "result", "is_error", "changes"),
}
_NEVER_RELEASED = ("This was a dry run.", "The run ended first.")
_NO_MODEL = {"model": None}
_MOST_NAMED = 50


def last_step(db: Session, run: RunRow) -> int:
    """Returns the last step that a fork can start from: one that has a reply or was due one."""
    last = transcript.last(db, transcript.transcript_of(run))
    if last is None:
        return 0
    entries = transcript.of_step(db, transcript.transcript_of(run), last.step)
    calls = [call for each in entries for call in each.message.calls]
    is_answered = 0 < len(calls) == sum(each.slot > REPLY for each in entries)
    return last.step + (is_answered and not ends_round(entries))


def rounds_before(db: Session, run: RunRow, step: int) -> int:
    """Returns how many repairs the verifier had asked for before this step."""
    of = transcript.transcript_of(run)
    return sum(ends_round(transcript.of_step(db, of, number)) for number in range(1, step))


def copy_sources(db: Session, origin: RunId, fork: RunRow) -> None:
    for snapshot in runs.snapshots(db, origin):
        db.merge(SourceSnapshotRow.model_validate(snapshot, update={"run_id": fork.id}))


def inherit(db: Session, fork: RunRow, origin: RunRow, step: int, own: TranscriptRow) -> None:
    """Fills the fork's transcript, which is still empty."""
    old = db.get_one(TranscriptRow, transcript.transcript_of(origin))
    lapsed = [
        effect for effect in _copy(db, fork, old, own, step) if not _copy_effect(db, fork, *effect)
    ]
    rounds = rounds_before(db, origin, step)
    for finding in runs.findings(db, origin.id):
        if finding.round < rounds:
            db.add(CheckResultRow.model_validate(finding, update={"run_id": fork.id}))
    labels = [call_label(effect.tool, effect.arguments) for effect, *_ in lapsed]
    for text in filter(None, [_what_differs(fork, origin, labels), fork.instruction]):
        transcript.add_prompt(db, own.id, step, Message.user(text))
    events.note(db, fork.id, f"Goes on from step {step} of run {short(origin.id)}.")
    for label in labels[:_MOST_NAMED]:
        events.note(db, fork.id, f"Not in effect, and not done again: {label}", ok=False)


def ends_round(entries: list[TranscriptEntry]) -> bool:
    """Whether the verifier came after the step that these entries are of."""
    reply = next((each for each in entries if each.slot == REPLY), None)
    if reply is None or not reply.message.calls:
        return reply is not None and reply.mark == StopReason.DONE
    finishes = {call.id for call in map(unwrapped, reply.message.calls) if call.name == FINISH}
    return bool(finishes & _successes(entries))


def _successes(entries: list[TranscriptEntry]) -> set[str]:
    parts = (part for each in entries for part in each.message.parts)
    return {part.call_id for part in parts if isinstance(part, ToolResult) and not part.is_error}


def _copy(
    db: Session, fork: RunRow, old: TranscriptRow, new: TranscriptRow, before: int
) -> Iterator[tuple[EffectRow, EffectId, TranscriptId]]:
    """Copies the steps. Yields each of their effects, with its id and transcript in the fork."""
    entries = [s for s in transcript.since(db, old.id, 0) if (s.step, s.slot) < (before, REPLY)]
    if any(spec["name"] == paging.READ_OUTPUT for spec in old.tools):
        paging.offer_read_output(new)
    is_same_prefix = (old.system, old.tools) == (new.system, new.tools)
    for each in entries:
        # Signed reasoning is bound to the prefix that it followed.
        message = each.message if is_same_prefix else each.message.model_copy(update=_NO_MODEL)
        transcript.add(db, new.id, each.step, each.slot, message, each.mark)
    new.todo = _todo(entries)
    file_reads.copy(db, old.id, new.id, min(before, entries[-1].step + 1 if entries else 0))
    origins.copy(db, old.id, new.id, min(before, entries[-1].step + 1 if entries else 0))
    if origin := origins.first_untrusted(db, OriginRow.transcript_id == new.id):
        fork.untrusted = fork.untrusted or origin.untrusted
    for cut in transcript.compressions(db, old.id):
        if cut.at_step <= before:
            db.add(CompressionRow.model_validate(cut, update={"transcript_id": new.id}))
    for output in db.exec(select(OutputRow).where(col(OutputRow.transcript_id) == old.id)).all():
        kind, *numbers = output.name.split("-")
        if kind != "result" or int(numbers[0]) < before:
            db.add(OutputRow.model_validate(output, update={"transcript_id": new.id}))
    for each in entries:
        for index in range(len(each.message.calls)):
            key, new_key = call_key(old.id, each.step, index), call_key(new.id, each.step, index)
            if effect := effects.get(db, key):
                yield effect, new_key, new.id
            for agent_id in transcript.sent_by(db, key):
                agent = db.get_one(TranscriptRow, agent_id)
                identity = {"id": derived_id(new_key, agent_id), "run_id": fork.id}
                parent = {"parent_id": new.id, "call_key": new_key}
                db.add(copy := TranscriptRow.model_validate(agent, update=identity | parent))
                db.flush()
                yield from _copy(db, fork, agent, copy, sys.maxsize)


def _copy_effect(
    db: Session, fork: RunRow, effect: EffectRow, key: EffectId, agent: TranscriptId
) -> bool:
    """Copies an effect for the fork's verifier, as a repeat that the fork can never undo.

    Returns False if the model was told that it worked, and it is no longer in effect.
    """
    was_staged = effect.state is EffectState.DISCARDED and effect.reason in _NEVER_RELEASED
    if not (was_staged or effect.state.stands or effect.state is EffectState.COMPENSATED):
        return True
    # In a fork of a fork, only the first row knows what has become of it.
    first = db.get_one(EffectRow, effect.repeat_of) if effect.repeat_of else effect
    if not (fork.dry_run or first.state.stands):
        return False
    fork.effect_count += 1
    made = "Done" if first.state.stands else "Taken as done"
    db.add(
        EffectRow(
            **effect.model_dump(include=_OF_AN_EFFECT),
            id=key,
            run_id=fork.id,
            transcript_id=agent,
            position=fork.effect_count,
            state=EffectState.DONE,
            repeat_of=first.id,
            reason=f"{made} in run {short(first.run_id)}, before the fork.",
        )
    )
    return True


def _todo(entries: list[TranscriptEntry]) -> list[JsonObject]:
    worked = _successes(entries)
    calls = (
        unwrapped(call) for each in entries for call in each.message.calls if call.id in worked
    )
    schema = Todo().spec.parameters
    lists = [convert(schema, c.arguments).value.get("tasks") for c in calls if c.name == "todo"]
    latest = next((tasks for tasks in reversed(lists) if isinstance(tasks, list)), [])
    return [{"status": "pending", **task} for task in latest]


def _what_differs(fork: RunRow, origin: RunRow, lapsed: list[str]) -> str:
    told = ["From here on this is no dry run: calls take effect."] * (origin.dry_run > fork.dry_run)
    if lapsed:
        listed = as_data("calls", "\n".join(lapsed[:_MOST_NAMED]))
        told.append(f"These earlier calls are not in effect. Make them again if needed.\n{listed}")
    return "\n\n".join(told)
