"""A turn and a session's standing, as the client returns them. Add fields, and never rename."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import bindparam, false, func, select
from sqlmodel import Session, col

from perdure.client import chat_terms, views
from perdure.client.views import FailureView, UsageView
from perdure.context import history
from perdure.core.changed_files import ChangedFiles
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId
from perdure.core.messages import Image, Message
from perdure.core.settings import Settings
from perdure.core.states import RunStatus, TurnKind
from perdure.effects.budget import MICRO
from perdure.providers.base import Request
from perdure.providers.models import estimate_tokens, resolve
from perdure.store import events, runs, sessions
from perdure.store.tables import Conversation, Run, Turn

_LONGEST_RECALLED = 10_000
_BEHIND = (
    select(col(Turn.run_id))
    .where(col(Turn.session_id) == bindparam("session"), col(Turn.is_over) == false())
    .where(col(Turn.serial) > bindparam("serial"))
    .order_by(col(Turn.serial))
)


@dataclass(frozen=True)
class TurnView:
    id: RunId
    session: SessionId
    serial: int
    kind: TurnKind
    message: str
    images: int
    status: RunStatus
    is_queued: bool
    reply: str | None
    failure: FailureView | None
    reason: str | None
    steered: RunId | None
    """The turn that took this message in, and answers it."""
    usage: UsageView
    changed_files: ChangedFiles | None = None


@dataclass(frozen=True)
class Standing:
    session: SessionId
    title: str
    workspace: str
    model: str | None
    is_priced: bool
    tools: dict[str, bool]
    """The profile's, and whether each is on."""
    context_tokens: int
    """An estimate of the next request."""
    context_window: int | None
    usage: UsageView
    open_turns: list[TurnView]
    next_serial: int


def turn_view(db: Session, run_id: RunId) -> TurnView:
    run, turn = runs.get(db, run_id), db.get_one(Turn, run_id)
    message = Message.model_validate(turn.message)
    return TurnView(
        id=run.id,
        session=turn.session_id,
        serial=turn.serial,
        kind=turn.kind,
        message=message.text,
        images=sum(isinstance(part, Image) for part in message.parts),
        status=run.status,
        is_queued=run.status.is_open and turn.first_step is None,
        reply=run.report,
        failure=views.failure_view(run),
        reason=run.reason,
        steered=turn.steered,
        usage=views.usage_view(run),
        changed_files=None if run.status.is_open else events.changed_files(db, run.id),
    )


def queued_behind(db: Session, session_id: SessionId, serial: int) -> list[TurnView]:
    found = db.connection().execute(_BEHIND, {"session": session_id, "serial": serial})
    return [turn_view(db, run_id) for run_id in found.scalars().all()]


def before(db: Session, session_id: SessionId, serial: int, limit: int) -> list[TurnView]:
    query = (
        select(col(Turn.run_id))
        .where(col(Turn.session_id) == session_id, col(Turn.serial) < serial)
        .where(col(Turn.kind) == TurnKind.SAY, ~col(Turn.is_undone))
        .order_by(col(Turn.serial).desc())
        .limit(limit)
    )
    return [turn_view(db, run_id) for run_id in db.connection().scalars(query).all()[::-1]]


def said_lately(db: Session, principal: PrincipalId, profile: ProfileId, limit: int) -> list[str]:
    query = (
        select(col(Turn.message)["parts"][0]["text"].as_string())
        .join(Run, col(Run.id) == col(Turn.run_id))
        .join(Conversation, col(Conversation.id) == col(Turn.session_id))
        .where(col(Conversation.principal) == principal, col(Conversation.profile) == profile)
        .where(~col(Conversation.is_deleted), col(Turn.kind) == TurnKind.SAY)
        .order_by(col(Run.created_at).desc())
        .limit(limit)
    )
    texts = db.connection().scalars(query).all()
    return [text for text in reversed(texts) if text and len(text) <= _LONGEST_RECALLED]


def standing_of(db: Session, settings: Settings, session: Conversation) -> Standing:
    try:
        model = resolve(session.model, settings)
    except UsageError:
        model = None
    seen = history.load(db, session.transcript_id, before_step=2**31)
    return Standing(
        session=session.id,
        title=session.title,
        workspace=session.workspace,
        model=model.name if model else session.model,
        is_priced=bool(model and model.priced),
        tools={
            name: name not in session.tools_off
            for name in chat_terms.tools_of(settings, Path(session.workspace))
        },
        context_tokens=estimate_tokens(Request(seen.system, seen.messages, seen.tools, 0)),
        context_window=model.context_window if model else None,
        usage=usage_of(db, session.id),
        open_turns=[turn_view(db, turn.run_id) for turn in sessions.open_turns(db, session.id)],
        next_serial=session.turn_count + 1,
    )


def usage_of(db: Session, session_id: SessionId) -> UsageView:
    counted = (Run.input_tokens, Run.output_tokens, Run.micro_usd, Run.model_calls, Run.tool_calls)
    sums = map(func.sum, (*counted, Run.unknown_tokens, Run.unknown_micro_usd))
    guesses = func.count().filter(col(Run.usage_estimated))
    query = select(*sums, guesses).where(col(Run.session_id) == session_id)
    read, written, micro_usd, model_calls, tool_calls, unknown, unknown_micro_usd, guessed = (
        int(total or 0) for total in db.connection().execute(query).one()
    )
    return UsageView(
        input_tokens=read,
        output_tokens=written,
        usd=micro_usd / MICRO,
        model_calls=model_calls,
        tool_calls=tool_calls,
        estimated=bool(guessed or unknown),
        unknown_tokens=unknown,
        unknown_usd=unknown_micro_usd / MICRO,
    )
