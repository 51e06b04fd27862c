"""The Python API for async code. `blocking.py` wraps each method for plain scripts."""

import asyncio
import os
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

from temporalio.service import RPCError

from perdure.api.results import (
    Approval,
    Compensation,
    Contract,
    ContractModel,
    Diff,
    Effect,
    Event,
    Rollout,
    Run,
    Session,
    Turn,
    UndoPlan,
    events_in,
)
from perdure.client import Client
from perdure.client.runs.idempotency import start_once
from perdure.client.runs.trials import in_workspace
from perdure.client.runs.views import RunView
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.attachments import read_image
from perdure.client.validation import preflight
from perdure.client.validation.preflight import CheckedContract
from perdure.config.settings import Settings
from perdure.contracts import objects
from perdure.contracts.params import check_values, params_schema
from perdure.core.document import YamlDocument
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.core.states import RunStatus
from perdure.registry.built_in import built_in

PathLike = str | os.PathLike[str]
AnyContract = Contract | ContractModel | Mapping[str, Any] | PathLike

_MOST_LISTED = 10_000


class AsyncPerdure:
    """A connection to one home, as one principal. It starts the service when that is first needed.

    Runs live in the service, so they go on when this is closed or the program ends.
    """

    def __init__(
        self,
        home: PathLike | None = None,
        *,
        profile: str = DEFAULT_PROFILE,
        principal: str = OWNER,
    ) -> None:
        environ = os.environ if home is None else {**os.environ, "PERDURE_HOME": _absolute(home)}
        settings = Settings(environ, profile)
        settings.require_profile()
        self._client = Client(settings, principal)
        self._is_used = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections to the store. The service keeps running."""
        if self._is_used:
            self._is_used = False
            await asyncio.to_thread(lambda: self._client.store.close())

    async def load(self, path: AnyContract) -> Contract:
        """Checks a file or a dict as `perdure validate` does. Raises InvalidContract."""
        checked = await self._check(source := _source(path), None, to_run=False)
        return Contract(
            path=checked.file.path,
            name=checked.contract.name,
            outcome=checked.contract.outcome,
            inputs=params_schema(checked.contract.inputs),
            warnings=tuple(map(str, checked.warnings)),
            data=None if isinstance(source, Path) else source.data(),
        )

    async def start(
        self,
        contract: AnyContract,
        inputs: Mapping[str, Any] | None = None,
        *,
        model: str | None = None,
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> Run:
        """Starts a run of a file as it is now, or of a dict, and does not wait for it.

        The same `idempotency_key` with the same arguments gives the same run, and starts nothing.
        With other arguments it raises UsageError.
        """
        checked = await self._check(source := _source(contract), model, to_run=True)
        values = check_values(checked.contract.inputs, inputs or {}, "input")
        arguments = [checked.file.path, dict(inputs or {}), dry_run, model]
        arguments += [] if isinstance(source, Path) else [source.data()]

        async def start(name: str) -> RunView:
            return await self._client.runs.start(checked, values, dry_run=dry_run, key=name)

        with self._connection() as client:
            return await self._result(await start_once(client, idempotency_key, arguments, start))

    async def rollout(
        self,
        contract: AnyContract,
        inputs: Mapping[str, Any] | None = None,
        *,
        model: str | None = None,
        workspace: PathLike | None = None,
        scratch: bool = False,
        dry_run: bool = False,
    ) -> Rollout:
        """Runs the contract once to its end, and gives its trajectory and reward.

        Nobody is asked and nothing is delivered. With `scratch` it works in a copy of the
        workspace, which is removed afterwards. To cancel this call cancels the run.
        """
        checked = await self._check(_source(contract), model, to_run=True)
        values = check_values(checked.contract.inputs, inputs or {}, "input")
        folder = checked.file.workspace if workspace is None else _folder(workspace)
        play = resolve_name(built_in("API method")["rollout"])
        with self._connection() as client:
            result: Rollout = await play(
                client,
                in_workspace(checked, folder),
                values,
                self.get,
                scratch=scratch,
                dry_run=dry_run,
            )
            return result

    async def ask(
        self,
        text: str,
        *,
        session: Session | str | None = None,
        model: str | None = None,
        workspace: PathLike | None = None,
        images: Sequence[PathLike] = (),
        timeout: float | None = None,
    ) -> Run:
        """`send`, and then `wait`. The answer is the run's `reply`."""
        turn = await self.send(
            text, session=session, model=model, workspace=workspace, images=images
        )
        return await self.wait(turn, timeout=timeout)

    async def send(
        self,
        text: str,
        *,
        session: Session | str | None = None,
        model: str | None = None,
        workspace: PathLike | None = None,
        images: Sequence[PathLike] = (),
    ) -> Run:
        """Sends a message, and gives its turn without waiting. A turn is a run.

        With no `session` it starts one, which works in `workspace` or else in this folder.
        `model` is the session's from now on.
        """
        if isinstance(images, str | os.PathLike):
            raise UsageError("`images` is one path.", "Put it in a list.")
        folder = _folder("." if workspace is None else workspace)
        attached = await asyncio.to_thread(lambda: [read_image(Path(each)) for each in images])
        with self._connection() as client:
            active = ActiveSession(client, folder)
            if session is not None:
                await active.join(_id(session))
                await _require_not_waiting(active)
            if workspace is not None and active.workspace != folder:
                cause = f"This session works in {active.workspace}."
                raise UsageError(cause, "Leave out `workspace`.")
            if model is not None:
                await active.choose_model(model)
            # A program may pass on anyone's text, so an `@PATH` in it reads nothing.
            turn = await active.send(text, attached, inputs={})
        return await self.get(turn.id)

    async def sessions(self, limit: int = 20) -> list[Session]:
        """The conversations of this principal and profile, the one that was used last first."""
        with self._connection() as client:
            return await client.sessions.newest(_limit(limit))

    async def history(self, session: Session | str, limit: int = 20) -> list[Turn]:
        """The session's last messages and their replies, oldest first, without undone ones."""
        with self._connection() as client:
            row = await client.conversations.row(_id(session))
            return await client.conversations.before(row.id, row.turn_count + 1, _limit(limit))

    async def delete_session(self, session: Session | str) -> None:
        """Deletes a conversation permanently. What it did to files stays."""
        with self._connection() as client:
            await client.sessions.delete(_id(session))

    async def get(self, run: Run | str) -> Run:
        """The run's current state. Raises NotFound."""
        with self._connection() as client:
            return await self._result(await client.runs.get(_id(run)))

    async def wait(self, run: Run | str, *, timeout: float | None = None) -> Run:
        """Until the run has ended, or waits for a person. A run that failed is returned too.

        After `timeout` seconds this raises TimeoutError, and the run goes on.
        """
        with self._connection() as client:
            try:
                async with asyncio.timeout(timeout):
                    await client.runs.wait(_id(run))
            except TimeoutError:
                if (await client.runs.get(_id(run))).status is RunStatus.RUNNING:
                    raise TimeoutError(f"Run {_id(run)} goes on after {timeout} s.") from None
            return await self._result(await client.runs.open(_id(run)))

    async def stream(self, run: Run | str) -> AsyncGenerator[Event, None]:
        """The run's events, from its first until it has ended. It waits while a person is asked."""
        with self._connection() as client:
            async for event in events_in(client.runs.follow(_id(run))):
                yield event

    async def approve(self, approval: Approval | str) -> None:
        """Allows that one call, as shown. Raises UsageError if it has changed since."""
        with self._connection() as client:
            await client.approvals.approve(_id(approval))

    async def answer(self, question: Approval | str, text: str) -> None:
        """Answers a question, which is an `Approval` whose tool is `clarify`."""
        if not text.strip():
            raise UsageError("The answer is empty.", "To give none, call `deny`.")
        with self._connection() as client:
            await client.approvals.answer(_id(question), approved=True, why=text)

    async def deny(self, approval: Approval | str, why: str | None = None) -> None:
        """Refuses the call. The model is told why. If `denial_ends_run` is set, the run fails."""
        with self._connection() as client:
            await client.approvals.answer(_id(approval), approved=False, why=why)

    async def resolve(self, effect: Effect | str, *, happened: bool, result: Any = None) -> None:
        """Resolves an effect in doubt. If it did not happen, a run that waits does it now.

        An `Effect` that has been tried again since it was read is refused. `result` is the JSON
        that the call returned, for its undo.
        """
        as_of = None if isinstance(effect, str) else effect.tried_at
        with self._connection() as client:
            await client.effects.resolve(_id(effect), happened=happened, as_of=as_of, result=result)

    async def cancel(self, run: Run | str) -> None:
        """Ends an open run. Its effects are undone as the contract's `recovery` says."""
        with self._connection() as client:
            await client.runs.cancel(_id(run))

    async def diff(self, run: Run | str) -> Diff:
        """The run's net change to each file, even after later edits or an undo."""
        with self._connection() as client:
            return await client.run_files.diff(_id(run))

    async def undo_plan(self, run: Run | str) -> UndoPlan:
        """What `compensate` would restore, remove and leave. Changes nothing."""
        with self._connection() as client:
            return await client.effects.plan(_id(run))

    async def compensate(self, run: Run | str) -> Compensation:
        """Undoes the run's effects, newest first, and cancels it if it is open."""
        with self._connection() as client:
            return await client.effects.compensate(_id(run))

    async def _check(
        self, source: Path | YamlDocument, model: str | None, *, to_run: bool
    ) -> CheckedContract:
        settings, principal = self._client.settings, self._client.principal
        return await asyncio.to_thread(
            preflight.check, source, settings, model=model, principal=principal, to_run=to_run
        )

    async def _result(self, view: RunView) -> Run:
        is_waiting = view.status is RunStatus.WAITING
        approvals, doubts = await self._client.runs.pending(view.id) if is_waiting else ([], [])
        return Run(**vars(view), approvals=tuple(approvals), doubts=tuple(doubts))

    @contextmanager
    def _connection(self) -> Iterator[Client]:
        self._is_used = True
        try:
            yield self._client
        except RPCError as error:
            raise PerdureError(
                f"Temporal did not take the request: {error.message}",
                "What was asked for may be stored. See `perdure status`.",
            ) from error


async def _require_not_waiting(active: ActiveSession) -> None:
    """A message would be queued behind that turn, and a program that waits for it would hang."""
    status = await active.session_status()
    for turn in status.open_turns if status else ():
        if turn.status is RunStatus.WAITING:
            cause = f"Turn {turn.id} of this session waits for a person."
            raise UsageError(
                cause, "First call `approve`, `deny`, `answer`, `resolve` or `cancel`."
            )


def _source(contract: AnyContract) -> Path | YamlDocument:
    match contract:
        case Contract(data=None):
            return contract.path
        case Contract(data=Mapping() as data):
            return objects.document_of(data, contract.path.parent)
        case ContractModel() | Mapping():
            return objects.document_of(contract, _folder("."))
        case str() | os.PathLike():
            return Path(contract)
    raise UsageError(f"A {type(contract).__name__} is no contract.", "Give a path or a dict.")


def _limit(stated: int) -> int:
    if not 0 < stated <= _MOST_LISTED:
        raise UsageError(f"`limit` is from 1 to {_MOST_LISTED:,}.", "Give one in that range.")
    return stated


def _id(thing: Run | Approval | Effect | Session | str) -> str:
    return thing if isinstance(thing, str) else thing.id


def _folder(stated: PathLike) -> Path:
    if not (folder := Path(stated).expanduser().resolve()).is_dir():
        raise UsageError(f"There is no folder {folder}.", "Make the workspace first.")
    return folder


def _absolute(home: PathLike) -> str:
    """An absolute path stays valid if the program changes its working folder."""
    return str(Path(home).expanduser().absolute())
