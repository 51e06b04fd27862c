"""Conversations: send a message, follow its turn, stop it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sqlmodel import Session

from perdure.agent import compression
from perdure.client.base import BaseClient, Resource, once_stored
from perdure.client.runs import submission
from perdure.client.runs.events import RunUpdate, read_update
from perdure.client.schedules import contract_draft
from perdure.client.sessions import chat_contract, turn_views
from perdure.client.sessions.remote_user import RemoteUser
from perdure.client.sessions.turn_views import SessionStatus, TurnView, session_status, turn_view
from perdure.config import host_name, run_variables
from perdure.core.errors import NotFound, UsageError, did_you_mean
from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId, derived_id, random_id
from perdure.core.messages import Image, JsonObject, Message, Text
from perdure.core.states import RunCause, RunStatus, TurnKind
from perdure.policy import grants
from perdure.providers.models import Model, resolve
from perdure.providers.tokens import message_tokens
from perdure.sessions import branches, inbox
from perdure.sessions.inbox import BusyMode, TurnRequest
from perdure.store import events, sessions, transcript
from perdure.store.tables import RunRow, SessionRow, TurnRow
from perdure.tools.available_tools import AvailableTools, load_available_tools

LONGEST_MESSAGE = 1_000_000
"""In characters."""
MOST_IMAGES = 20

_MOST_SEARCHED = 200
_BUSY_POLL = 0.02
_WAITING_POLL = 0.1
_IDLE_POLL = 0.25


@dataclass(frozen=True)
class TurnUpdate:
    """What has happened in a turn since the last update."""

    turn: TurnView
    update: RunUpdate
    queued: list[TurnView]
    """The turns that are queued behind it."""
    output: str = ""
    """The last lines of the command that is running."""


def check_message(text: str, images: Sequence[Image]) -> None:
    if not (text.strip() or images):
        raise UsageError("The message is empty.", "Write something.")
    if len(text) > LONGEST_MESSAGE or len(images) > MOST_IMAGES:
        limit = f"A message may have {LONGEST_MESSAGE:,} characters and {MOST_IMAGES} images."
        raise UsageError(limit, "Save the rest in the workspace, and name the file.")


class Conversations(Resource):
    def __init__(self, client: BaseClient, remote: RemoteUser | None = None) -> None:
        super().__init__(client)
        self.remote = remote

    async def create(
        self, workspace: Path, *, model: str | None = None, tools_off: Iterable[str] = ()
    ) -> SessionId:
        """Raises UsageError, and makes nothing, if no turn could run."""
        usable = self.usable_model(model)
        chat_contract.tools_of(self.settings, self.principal, workspace)
        if not workspace.is_dir():
            raise UsageError(f"{workspace} is not a folder.", "Name one as the workspace.")
        session_id = self._new_id()
        session = SessionRow(
            id=session_id,
            principal=self.principal,
            profile=self.settings.profile,
            transcript_id=transcript.id_for(session_id),
            workspace=str(workspace.resolve()),
            host=host_name.own(self.settings),
            model=model and usable.name,
            tools_off=sorted(tools_off),
            shared_in=self.remote.shared_in if self.remote else None,
        )
        await self.store.write(inbox.open_session, session)
        return session_id

    async def find(self, prefix: str | None) -> SessionId:
        """With no prefix, the session that this principal and profile used last."""
        if prefix is not None:
            return (await self.row(prefix)).id
        for latest in await self.store.read(sessions.newest, *self._owner, 1):
            return latest.id
        raise UsageError("There is no session yet.", "Start one with `perdure chat`.")

    async def resumable(self, limit: int, workspace: Path | None = None) -> Sequence[SessionRow]:
        """Newest first."""
        found = await self.store.read(sessions.newest, *self._owner, _MOST_SEARCHED, workspace)
        return [each for each in found if not self.remote or self.remote.may_open(each)][:limit]

    async def send(
        self,
        session: str,
        text: str,
        images: Sequence[Image] = (),
        *,
        busy: BusyMode = BusyMode.QUEUE,
        key: str | None = None,
        inputs: JsonObject | None = None,
    ) -> TurnView:
        """`key` is the sender's own id for the message. Sent again, it is not answered again."""
        check_message(text, images)
        message = Message(role="user", parts=(Text(text=self._masked(text)), *images))
        request = TurnRequest(TurnKind.SAY, message, inputs=inputs)
        return await self._submit(session, busy, key, lambda *_: [request])

    async def compress(self, session: str, focus: str = "") -> TurnView:
        request = TurnRequest(TurnKind.COMPRESS, Message.user(self._masked(focus[:2000])))
        return await self._submit(session, BusyMode.QUEUE, None, lambda *_: [request])

    async def undo(self, session: str) -> TurnView:
        """Interrupts a turn that is under way, and then it is that one which is undone."""
        return await self._submit(session, BusyMode.INTERRUPT, None, inbox.to_undo)

    async def retry(self, session: str) -> TurnView:
        """Undoes the last turn, and sends its message again."""
        return await self._submit(session, BusyMode.INTERRUPT, None, inbox.to_retry)

    async def stop(self, session: str) -> int:
        """Returns the number of turns that were stopped or dropped."""
        stopped = await self.store.write(inbox.stop, await self.find(session))
        for run in stopped:
            await self.client.wake(run.id)
        return len(stopped)

    async def branch(self, session: str, profile: ProfileId | None = None) -> SessionId:
        origin, new = await self.find(session), self._new_id()
        return (await self.store.write(branches.branch, origin, new, profile)).id

    async def choose_model(self, session: str, name: str | None) -> str:
        """From the next turn on. None goes back to the profile's."""
        model, session_id = self.usable_model(name), await self.find(session)
        chosen = name and model.name
        await self.store.write(lambda db: setattr(sessions.lock(db, session_id), "model", chosen))
        return model.name

    async def switch_tool(self, session: str, name: str, *, on: bool) -> None:
        """A session can do without a tool of its profile, and cannot add one."""
        named, session_id = self.tools_named(name), await self.find(session)

        def change(db: Session) -> None:
            row = sessions.lock(db, session_id)
            row.tools_off = sorted({*row.tools_off} - named if on else {*row.tools_off} | named)

        await self.store.write(change)

    def usable_model(self, name: str | None) -> Model:
        """The named model, or the profile's. Raises UsageError if it cannot be called."""
        model = resolve(name, self.settings)
        if missing := model.missing_credentials(self.settings):
            raise UsageError(missing)
        return model

    def tools(self) -> list[str]:
        """The profile's tools that this person may use here."""
        withheld = self._withheld(self._known_tools(), is_shared=False)
        allowed = chat_contract.tools_of(self.settings, self.principal)
        return [name for name in allowed if name not in withheld]

    def tools_named(self, name: str) -> set[str]:
        """The profile's tools that have this name, or belong to this toolset."""
        allowed = self.tools()
        if not (named := {*self._known_tools().expand(name)} & {*allowed}):
            fix = did_you_mean(name, allowed) or "Its tools are set by `chat.tools`."
            raise UsageError(f"This profile has no tool `{name[:80]}`.", fix)
        return named

    async def current_serial(self, session: str) -> int:
        """The serial of the turn that is under way, or else of the next one."""
        row = await self.row(session)
        under_way = await self.store.read(sessions.open_turns, row.id)
        return min([row.turn_count + 1, *(turn.serial for turn in under_way)])

    async def before(self, session: str, serial: int, limit: int) -> list[TurnView]:
        """The last messages before this turn that were not undone, oldest first."""
        return await self.store.read(turn_views.before, await self.find(session), serial, limit)

    async def recent_messages(self, limit: int) -> list[str]:
        """What this principal wrote in any session of this profile, oldest first."""
        return await self.store.read(turn_views.recent_messages, *self._owner, limit)

    async def session_status(self, session: str) -> SessionStatus:
        return await self.store.read(session_status, self.settings, await self.row(session))

    async def follow(self, session: str, first_serial: int) -> AsyncIterator[TurnUpdate | None]:
        """Yields updates of each turn from this one on, without end, and None while idle."""
        session_id, serial, seen = await self.find(session), first_serial, 0
        if await self.store.read(sessions.open_turns, session_id):
            await self.client.dispatch()
        known: TurnView | None = None
        while True:
            self.client.message_sent.clear()
            yield (
                turn_update := await self.store.read(
                    self._read_update, session_id, serial, seen, known
                )
            )
            if turn_update and not turn_update.turn.status.is_open:
                serial, seen, known = turn_update.turn.serial + 1, 0, None
            elif turn_update:
                known = turn_update.turn
                seen = max((event.id for event in turn_update.update.events), default=seen)
                is_waiting = known.status is RunStatus.WAITING
                await asyncio.sleep(_WAITING_POLL if is_waiting else _BUSY_POLL)
            else:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.client.message_sent.wait(), _IDLE_POLL)

    async def wait(self, turn: TurnView) -> TurnView:
        """Returns when it is answered or waits for a person. Follows a steer to its turn."""
        while turn.steered or turn.status is RunStatus.RUNNING:
            await asyncio.sleep(_BUSY_POLL)
            turn = await self.store.read(turn_view, turn.steered or turn.id)
        return turn

    async def outcome(self, turn: TurnView) -> TurnView:
        """As `wait`, but it also waits while a person is asked."""
        while (turn := await self.wait(turn)).status.is_open:
            await asyncio.sleep(_IDLE_POLL)
            turn = await self.store.read(turn_view, turn.id)
        return turn

    async def turn_settings(self, turn: TurnView) -> contract_draft.TurnSettings:
        return await self.store.read(
            lambda db: contract_draft.settings_of_turn(db, self.find_run(db, turn.id).id)
        )

    def _read_update(
        self, db: Session, session_id: SessionId, serial: int, seen: int, known: TurnView | None
    ) -> TurnUpdate | None:
        queued = turn_views.queued_behind(db, session_id, serial)
        # Its message may hold megabytes of images, which must not be read again at each poll.
        if known and not known.is_queued:
            update = read_update(db, self.principal, known.id, seen)
            if update.status is known.status:
                output = events.output(db, known.id)
                return TurnUpdate(replace(known, usage=update.usage), update, queued, output)
        if (turn := sessions.turn_at(db, session_id, serial)) is None:
            return None
        view = turn_view(db, turn.run_id)
        return TurnUpdate(view, read_update(db, self.principal, turn.run_id, seen), queued)

    async def _submit(
        self,
        prefix: str,
        busy: BusyMode,
        key: str | None,
        requests: Callable[[Session, SessionId], list[TurnRequest]],
    ) -> TurnView:
        """First the rows, in one transaction, and then the signals. Returns the last turn."""
        session, settings = await self.row(prefix), self.settings
        # Loading prices and plugins is slow at first, and would block a gateway's other callers.
        model, known_tools = await asyncio.to_thread(
            lambda: (
                self.usable_model(session.model),
                self._known_tools(Path(session.workspace)),
            )
        )
        off = {*session.tools_off, *self._withheld(known_tools, is_shared=bool(session.shared_in))}
        contract = chat_contract.contract_for(settings, self.principal, known_tools, off)
        if remote := self.remote:
            key = key or remote.key
        version = chat_contract.version_of(contract, settings, session.workspace, session.host)
        surface = remote.pairing.channel if remote else self.client.surface
        variables = submission.pinned(model, (), settings)
        dispatch = await self.client.dispatch()
        await self.client.share(run_variables.to_share(variables, settings))

        def accept(db: Session) -> tuple[list[TurnView], list[RunRow]]:
            made, woken = [], []
            pairing = remote.hold_pairing(db) if remote else None
            # An undo that is asked for again would look for a further turn to take back.
            if remote and (known := db.get(RunRow, derived_id(session.id, key, 0))):
                return [turn_view(db, known.id)], [known]
            for position, (kind, message, undoes, inputs) in enumerate(requests(db, session.id)):
                _require_fits_context(message, model)
                run = RunRow(
                    id=RunId(derived_id(session.id, key or random_id(), position)),
                    principal=self.principal,
                    profile=session.profile,
                    contract=chat_contract.scope(settings),
                    session_id=session.id,
                    version_id=version.id,
                    model=model.name,
                    inputs=inputs or {},
                    variables=variables,
                    search_path=settings.environ.get("PATH"),
                    cause=RunCause.MESSAGE,
                    woke=f"sent by {self.principal} from {surface}",
                )
                body = message.model_dump(mode="json", exclude_none=True)
                turn = TurnRow(
                    run_id=run.id,
                    session_id=session.id,
                    serial=0,
                    kind=kind,
                    message=body,
                    undoes=undoes,
                    pairing=pairing,
                )
                woken += inbox.accept(db, turn, run, version, BusyMode.QUEUE if position else busy)
                if remote and remote.is_sent_replies:
                    db.add(remote.pending_reply(turn))
                made.append(turn_view(db, run.id))
            grants.grant_new_tools(
                db,
                self.principal,
                chat_contract.scope(settings),
                contract.tools,
                known_tools.sets_with(contract.tools),
            )
            return made, woken

        made, woken = await self.store.write(accept)
        self.client.message_sent.set()
        with once_stored("The message"):
            for run in woken:
                await dispatch.wake(run)
        return made[-1]

    def _masked(self, text: str) -> str:
        # A terminal in another encoding gives lone surrogates, and PostgreSQL stores no NUL.
        return self.settings.masker().text(text.encode(errors="replace").decode().replace("\0", ""))

    async def row(self, prefix: str) -> SessionRow:
        found = await self.store.read(sessions.find, *self._owner, prefix)
        if self.remote and not self.remote.may_open(found):
            raise NotFound("That session cannot be opened from this chat.", "See /resume.")
        return found

    def _new_id(self) -> SessionId:
        remote = self.remote
        return SessionId(derived_id(remote.pairing.id, remote.key) if remote else random_id())

    def _known_tools(self, workspace: Path | None = None) -> AvailableTools:
        return load_available_tools(self.settings, workspace, principal=self.principal)

    def _withheld(self, known_tools: AvailableTools, *, is_shared: bool) -> set[str]:
        most = self.remote.pairing.tools if self.remote else None
        is_shared |= bool(self.remote and self.remote.shared_in)
        return chat_contract.withheld(self.settings, known_tools, most, is_shared=is_shared)

    @property
    def _owner(self) -> tuple[PrincipalId, ProfileId]:
        return self.principal, self.settings.profile


def _require_fits_context(message: Message, model: Model) -> None:
    if (room := compression.input_limit(model)) and (tokens := message_tokens(message)) > room:
        raise UsageError(
            f"This message has about {tokens:,} tokens, and {model.name} has room for {room:,}.",
            "Save it in the workspace and name the file, or choose another model.",
        )
