"""Writes an imported session in one transaction, as if its turns had been taken here."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from sqlmodel import Session, col

from perdure.agent import paging
from perdure.agent.compression import CompressionCause, CompressionMethod
from perdure.core.ids import RunId, TranscriptId, derived_id
from perdure.core.messages import Message
from perdure.core.states import RunCause, RunStatus, TurnKind
from perdure.extras.hermes_import.history import HermesStep, HermesTurn
from perdure.policy.provenance import text_origins
from perdure.providers.tokens import message_tokens
from perdure.sessions import inbox
from perdure.store import runs, search, transcript
from perdure.store.tables import (
    CompressionRow,
    ContractVersionRow,
    RunRow,
    SearchTextRow,
    SessionRow,
    TurnRow,
)

_DATE = (
    sa.update(SearchTextRow)
    .where(col(SearchTextRow.session_id) == sa.bindparam("of"))
    .where(col(SearchTextRow.step).between(sa.bindparam("first"), sa.bindparam("last")))
    .values(said_at=sa.bindparam("at"))
)


def add(
    db: Session,
    session: SessionRow,
    run_like: tuple[str, ContractVersionRow],
    compacted: Sequence[HermesTurn],
    live: Sequence[HermesTurn],
) -> bool:
    """Stores a session, and returns whether it is new.

    What Hermes had compacted can be searched, and no model is shown it.
    """
    if db.get(SessionRow, session.id):
        return False
    if session.branched_from and not db.get(SessionRow, session.branched_from):
        session.branched_from = None
    runs.keep_version(db, run_like[1])
    inbox.open_session(db, session)
    said: list[transcript.TranscriptEntry] = []
    dates = []
    taken: list[tuple[RunRow, TurnRow]] = []
    for position, turn in enumerate([*compacted, *live]):
        first = session.next_step
        if position == len(compacted):
            tail_from = first
        for step in turn.steps:
            for slot, message in _messages(db, session.transcript_id, session.next_step, step):
                place = session.transcript_id, session.next_step, slot
                said.append(transcript.add(db, *place, message))
                for call in message.calls:
                    text_origins.of_unrecorded(
                        db, session.transcript_id, session.next_step, call.name
                    )
            session.next_step += 1
        taken.append(_turn(session, run_like, turn, first))
        dates.append({"of": session.id, "first": first, "last": said[-1].step, "at": turn.at})
    db.add_all(run for run, _ in taken)
    db.flush()
    db.add_all(row for _, row in taken)
    if compacted:
        db.add(_cut(session.transcript_id, said, tail_from))
    db.flush()
    search.index(db, session, said)
    db.connection().execute(_DATE, dates)
    return True


def _messages(
    db: Session, of: TranscriptId, at: int, step: HermesStep
) -> Iterator[tuple[int, Message]]:
    yield from enumerate(step.prompts)
    yield transcript.REPLY, step.reply
    for index, call in enumerate(step.calls):
        result = step.results[call.id]
        page = paging.first_page(db, of, f"result-{at}-{index + 1}", result.text)
        part = result.parts[0].model_copy(update={"text": page})
        yield transcript.result_slot(index), result.model_copy(update={"parts": (part,)})


def _turn(
    session: SessionRow, run_like: tuple[str, ContractVersionRow], turn: HermesTurn, first: int
) -> tuple[RunRow, TurnRow]:
    session.turn_count += 1
    run = RunRow(
        id=RunId(derived_id(session.id, "imported", session.turn_count)),
        principal=session.principal,
        profile=session.profile,
        contract=run_like[0],
        session_id=session.id,
        version_id=run_like[1].id,
        cause=RunCause.MESSAGE,
        woke="imported from Hermes",
        created_at=turn.at,
        ended_at=turn.at,
        status=RunStatus.SUCCEEDED,
        outcome=RunStatus.SUCCEEDED,
        report=turn.steps[-1].text,
    )
    return run, (
        TurnRow(
            run_id=run.id,
            session_id=session.id,
            serial=session.turn_count,
            kind=TurnKind.SAY,
            message=turn.steps[0].prompts[-1].model_dump(mode="json", exclude_none=True),
            first_step=first,
            last_step=session.next_step - 1,
            is_over=True,
        )
    )


def _cut(
    of: TranscriptId, said: Sequence[transcript.TranscriptEntry], tail_from: int
) -> CompressionRow:
    """A compression that hides the compacted turns.

    Hermes's summary is among the later messages.
    """
    return CompressionRow(
        transcript_id=of,
        number=1,
        at_step=tail_from,
        cause=CompressionCause.THRESHOLD,
        method=CompressionMethod.TRIM,
        tail_from=tail_from,
        tokens_before=sum(message_tokens(each.message) for each in said),
        tokens_after=sum(message_tokens(each.message) for each in said if each.step >= tail_from),
    )
