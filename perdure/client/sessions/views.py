"""A stored session, as the client returns it. Add fields, and never rename."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import Session, col, func, select

from perdure.agent import prompt
from perdure.client.runs import audit_views
from perdure.client.runs.views import UsageView
from perdure.client.sessions.turn_views import usage_of
from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId, TranscriptId
from perdure.core.messages import Message, Part
from perdure.core.states import TurnKind
from perdure.store import effects, search, sessions, transcript
from perdure.store.paging import Cursor, newest_first
from perdure.store.tables import (
    CompressionRow,
    OutputRow,
    RunRow,
    SessionRow,
    TranscriptRow,
    TurnRow,
)


@dataclass(frozen=True)
class SessionView:
    """A conversation."""

    id: SessionId
    title: str
    turns: int
    """The messages that were sent to it. A branch starts with none."""
    model: str | None
    """The model of its latest turn."""
    usage: UsageView
    is_open: bool
    """A turn is under way, or waits."""
    is_deleted: bool
    """Its deletion has begun and not ended."""
    workspace: str
    branched_from: SessionId | None
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class MessageView:
    step: int
    turn: RunId | None
    """None for a message that a branch copied from its origin."""
    role: str
    text: str
    parts: tuple[Part, ...]
    model: str | None
    is_undone: bool = False
    is_aside: bool = False
    """Perdure added it as context for the person's message."""


@dataclass(frozen=True)
class CompressionView:
    number: int
    at_step: int
    cause: str
    """`threshold`, `overflow` (the provider refused the request), or `by_hand`."""
    method: str
    """`prune` (old tool output was cut), `summary`, `trim` (only the earlier summary and the ends
    of the requests were kept), or `none`."""
    model: str | None
    steps: tuple[int, int] | None
    """The first and the last step that it replaces."""
    tokens_before: int
    tokens_after: int
    summary: str | None
    facts: str | None
    is_void: bool
    created_at: datetime


@dataclass(frozen=True)
class AgentView:
    id: TranscriptId
    turn: RunId | None
    depth: int
    failure: str | None
    messages: list[MessageView]
    outputs: dict[str, str]


@dataclass(frozen=True)
class SessionDetail(SessionView):
    """A session with all its messages."""

    system: str
    compressions: list[CompressionView]
    messages: list[MessageView]
    unheard: list[MessageView]
    """Messages that no model has seen: they wait, or were dropped. Their step is 0."""
    outputs: dict[str, str]
    """The whole of each result that a message holds one page of, by the name that it gives."""
    sub_agents: list[AgentView]
    addresses: list[audit_views.AddressView]
    refusals: list[audit_views.RefusalView]


def newest(
    db: Session, principal: PrincipalId, profile: ProfileId, limit: int, after: Cursor | None = None
) -> list[SessionView]:
    query = select(SessionRow).where(
        SessionRow.principal == principal,
        SessionRow.profile == profile,
        (col(SessionRow.turn_count) > 0) | col(SessionRow.branched_from).is_not(None),
    )
    found = db.exec(newest_first(query, SessionRow.updated_at, SessionRow.id, after, limit)).all()
    return [session_view(db, session) for session in found]


def session_view(db: Session, session: SessionRow) -> SessionView:
    its_own = TurnRow.session_id == session.id
    latest = select(RunRow.model).join(TurnRow).where(its_own).order_by(col(TurnRow.serial).desc())
    return SessionView(
        id=session.id,
        title=session.title,
        turns=db.exec(select(func.count()).where(its_own, TurnRow.kind == TurnKind.SAY)).one(),
        model=db.exec(latest.limit(1)).first() or session.model,
        usage=usage_of(db, session.id),
        is_open=bool(sessions.open_turns(db, session.id)),
        is_deleted=session.is_deleted,
        workspace=session.workspace,
        branched_from=session.branched_from,
        created_at=session.created_at,
        updated_at=session.updated_at,
    )


def record(db: Session, session: SessionRow) -> SessionDetail:
    own = db.get_one(TranscriptRow, session.transcript_id)
    turns = [turn for turn in sessions.turns(db, session.id) if turn.kind is TurnKind.SAY]
    agents = select(TranscriptRow).join(RunRow).where(RunRow.session_id == session.id)
    in_order = agents.order_by(
        col(RunRow.created_at), col(TranscriptRow.depth), col(TranscriptRow.id)
    )
    runs = db.exec(
        select(RunRow).where(RunRow.session_id == session.id).order_by(col(RunRow.created_at))
    )
    audits = [audit_views.of_run(db, run, effects.of_run(db, run.id)) for run in runs.all()]
    return SessionDetail(
        **vars(session_view(db, session)),
        system=own.system,
        compressions=[
            _compression(compression)
            for compression in reversed(transcript.compressions(db, own.id))
        ],
        messages=_messages(db, own, {t.first_step: t.run_id for t in turns if t.first_step}),
        unheard=[
            _message(0, turn.run_id, Message.model_validate(turn.message))
            for turn in turns
            if not (turn.first_step or turn.steered)
        ],
        outputs=_outputs(db, own),
        sub_agents=[_agent(db, agent) for agent in db.exec(in_order).all()],
        addresses=[each for addresses, _ in audits for each in addresses],
        refusals=[each for _, refusals in audits for each in refusals],
    )


def _messages(
    db: Session, whole: TranscriptRow, turns: dict[int, RunId | None]
) -> list[MessageView]:
    """`turns` maps the first step of each turn to its run, in order."""
    starts, owners = list(turns), [None, *turns.values()]
    return [
        _message(
            step,
            owners[bisect_right(starts, step)],
            message,
            is_undone=search.was_undone(whole, step),
            is_aside=mark == transcript.ASIDE,
        )
        for step, _, message, mark in transcript.since(db, whole.id, 0)
        if not (mark == transcript.ASIDE and prompt.is_turn_note(message.text))
    ]


def _message(step: int, turn: RunId | None, message: Message, **marks: bool) -> MessageView:
    return MessageView(
        step, turn, message.role, message.text, message.parts, message.model, **marks
    )


def _agent(db: Session, agent: TranscriptRow) -> AgentView:
    said = _messages(db, agent, {0: agent.run_id})
    return AgentView(agent.id, agent.run_id, agent.depth, agent.failure, said, _outputs(db, agent))


def _outputs(db: Session, whole: TranscriptRow) -> dict[str, str]:
    query = select(OutputRow.name, OutputRow.text).where(OutputRow.transcript_id == whole.id)
    return dict(db.exec(query.order_by(OutputRow.name)).all())


def _compression(compression: CompressionRow) -> CompressionView:
    fields = compression.model_dump(include={*CompressionView.__dataclass_fields__})
    return CompressionView(
        **fields, steps=(1, compression.tail_from - 1) if compression.tail_from > 1 else None
    )
