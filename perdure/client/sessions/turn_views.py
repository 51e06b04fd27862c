"""A turn and a session's status, as the client returns them. Add fields, and never rename."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import bindparam, false, func, select
from sqlmodel import Session, col

from perdure.agent import history
from perdure.client.runs import views
from perdure.client.runs.views import FailureView, UsageView
from perdure.client.sessions import chat_contract
from perdure.config.settings import Settings
from perdure.core.changed_files import ChangedFiles
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId
from perdure.core.messages import Image, Message
from perdure.core.states import RunStatus, TurnKind
from perdure.policy.budget import MICRO
from perdure.providers.base import ModelRequest
from perdure.providers.models import estimate_tokens, resolve
from perdure.sessions import user_calls
from perdure.store import events, runs, sessions
from perdure.store.tables import RunRow, SessionRow, TurnRow

_LONGEST_RECALLED = 10_000
_BEHIND = (
    select(col(TurnRow.run_id))
    .where(col(TurnRow.session_id) == bindparam("session"), col(TurnRow.is_over) == false())
    .where(col(TurnRow.serial) > bindparam("serial"))
    .order_by(col(TurnRow.serial))
)


@dataclass(frozen=True)
class TurnView:
    """One message of a conversation, and its reply. Its `id` is that of a run."""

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
    """The running turn to which this message was added, and which answers it."""
    usage: UsageView
    changed_files: ChangedFiles | None = None
    is_command: bool = False
    """It runs a command that the person typed, and its reply is that command's output."""


@dataclass(frozen=True)
class SessionStatus:
    session: SessionId
    title: str
    workspace: str
    model: str | None
    is_priced: bool
    tools: dict[str, bool]
    """The profile's tools, and whether each is on."""
    context_tokens: int
    """An estimate of the next request."""
    context_window: int | None
    usage: UsageView
    open_turns: list[TurnView]
    next_serial: int


def turn_view(db: Session, run_id: RunId) -> TurnView:
    run, turn = runs.get(db, run_id), db.get_one(TurnRow, run_id)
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
        is_command=user_calls.COMMAND in run.inputs,
    )


def queued_behind(db: Session, session_id: SessionId, serial: int) -> list[TurnView]:
    found = db.connection().execute(_BEHIND, {"session": session_id, "serial": serial})
    return [turn_view(db, run_id) for run_id in found.scalars().all()]


def before(db: Session, session_id: SessionId, serial: int, limit: int) -> list[TurnView]:
    query = (
        select(col(TurnRow.run_id))
        .where(col(TurnRow.session_id) == session_id, col(TurnRow.serial) < serial)
        .where(col(TurnRow.kind) == TurnKind.SAY, ~col(TurnRow.is_undone))
        .order_by(col(TurnRow.serial).desc())
        .limit(limit)
    )
    return [turn_view(db, run_id) for run_id in db.connection().scalars(query).all()[::-1]]


def recent_messages(
    db: Session, principal: PrincipalId, profile: ProfileId, limit: int
) -> list[str]:
    query = (
        select(col(TurnRow.message)["parts"][0]["text"].as_string())
        .join(RunRow, col(RunRow.id) == col(TurnRow.run_id))
        .join(SessionRow, col(SessionRow.id) == col(TurnRow.session_id))
        .where(col(SessionRow.principal) == principal, col(SessionRow.profile) == profile)
        .where(~col(SessionRow.is_deleted), col(TurnRow.kind) == TurnKind.SAY)
        .order_by(col(RunRow.created_at).desc())
        .limit(limit)
    )
    texts = db.connection().scalars(query).all()
    return [text for text in reversed(texts) if text and len(text) <= _LONGEST_RECALLED]


def session_status(db: Session, settings: Settings, session: SessionRow) -> SessionStatus:
    try:
        model = resolve(session.model, settings)
    except UsageError:
        model = None
    seen = history.load(db, session.transcript_id, before_step=2**31)
    return SessionStatus(
        session=session.id,
        title=session.title,
        workspace=session.workspace,
        model=model.name if model else session.model,
        is_priced=bool(model and model.priced),
        tools={
            name: name not in session.tools_off
            for name in chat_contract.tools_of(settings, session.principal, Path(session.workspace))
        },
        context_tokens=estimate_tokens(ModelRequest(seen.system, seen.messages, seen.tools, 0)),
        context_window=model.context_window if model else None,
        usage=usage_of(db, session.id),
        open_turns=[turn_view(db, turn.run_id) for turn in sessions.open_turns(db, session.id)],
        next_serial=session.turn_count + 1,
    )


def usage_of(db: Session, session_id: SessionId) -> UsageView:
    counted = (
        RunRow.input_tokens,
        RunRow.output_tokens,
        RunRow.micro_usd,
        RunRow.model_calls,
        RunRow.tool_calls,
    )
    sums = map(func.sum, (*counted, RunRow.unknown_tokens, RunRow.unknown_micro_usd))
    guesses = func.count().filter(col(RunRow.usage_estimated))
    query = select(*sums, guesses).where(col(RunRow.session_id) == session_id)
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
