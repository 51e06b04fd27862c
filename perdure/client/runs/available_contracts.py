"""The contracts that a program may start by name: those applied, and those in offered folders.

A caller from outside never names a path, since a contract can run any command of this machine.
The default profile offers those of every profile, and any other only those that run under it.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlmodel import Session

from perdure.client.base import BaseClient, Resource, once_stored
from perdure.client.runs import views
from perdure.client.runs.idempotency import start_once
from perdure.client.runs.resource import Runs
from perdure.client.runs.views import RunView
from perdure.client.validation import preflight
from perdure.client.validation.validate import contracts_in
from perdure.contracts.loader import load
from perdure.contracts.model import Contract
from perdure.contracts.params import check_values, params_schema
from perdure.core.clock import now
from perdure.core.errors import NotFound, UsageError, did_you_mean
from perdure.core.ids import DEFAULT_PROFILE, short
from perdure.core.messages import JsonObject
from perdure.core.states import RunCause
from perdure.schedules.slots import Slots
from perdure.store import schedules
from perdure.store.tables import RunRow


@dataclass(frozen=True)
class AvailableContract:
    name: str
    outcome: str
    inputs: JsonObject
    """The JSON Schema of its inputs."""
    applied: bool


class AvailableContracts(Resource):
    def __init__(self, client: BaseClient, folders: Sequence[Path] = ()) -> None:
        super().__init__(client)
        stated = self.settings.config().serve.contracts
        self._folders = [*folders, *(self.settings.home / Path(f).expanduser() for f in stated)]

    async def all(self) -> list[AvailableContract]:
        """An applied contract hides a file of the same name."""
        found = {c.name: _available(c, applied=False) for c, _ in await self._in_folders()}
        found |= {c.name: _available(c, applied=True) for c in await self.store.read(self._applied)}
        return [found[name] for name in sorted(found)]

    async def get(self, name: str) -> AvailableContract:
        known = {each.name: each for each in await self.all()}
        if name not in known:
            fix = did_you_mean(name, known) or "Apply it, or list its folder in `serve.contracts`."
            raise NotFound(f"No contract `{name[:80]}` is on offer.", fix)
        return known[name]

    async def start(
        self, name: str, inputs: JsonObject, *, dry_run: bool = False, key: str | None = None
    ) -> RunView:
        """The same `key` and request give the same run. Raises KeyReused for another request."""
        start = partial(self._start, name, inputs, dry_run)
        return await start_once(self.client, key, [name, inputs, dry_run], start)

    async def _start(self, name: str, inputs: JsonObject, dry_run: bool, key: str) -> RunView:
        if (await self.get(name)).applied:
            dispatch = await self.client.dispatch()
            run = await self.store.write(self._trigger, name, inputs, dry_run, key)
            if run.status.is_open:
                with once_stored(f"Run {short(run.id)}"):
                    await dispatch.start(run)
            return await self.store.read(views.run_view, self.settings, run)
        path = {contract.name: path for contract, path in await self._in_folders()}[name]
        checked = await asyncio.to_thread(
            preflight.check, path, self.settings, principal=self.principal, to_run=True
        )
        values = check_values(checked.contract.inputs, inputs, "input")
        return await Runs(self.client).start(checked, values, dry_run=dry_run, key=key)

    def _includes_profile(self, profile: str) -> bool:
        return self.settings.profile in (DEFAULT_PROFILE, profile)

    def _applied(self, db: Session) -> list[Contract]:
        own = schedules.applied(db, self.principal)
        return [Slots(db, each).contract for each in own if self._includes_profile(each.profile)]

    def _trigger(
        self, db: Session, name: str, inputs: JsonObject, dry_run: bool, key: str
    ) -> RunRow:
        schedule = schedules.lock(db, self.principal, name)
        if schedule is None or schedule.deleted:
            raise NotFound(f"`{name}` is no longer applied.")
        slots, key = Slots(db, schedule), f"key/{key}"
        # A pause, by a person or by a stop rule, also applies to starts by programs.
        if slots.is_stopped(now()) and not (dry_run or slots.known(key)):
            fix = f"A person can resume it with `perdure schedules resume {name}`."
            raise UsageError(f"`{name}` is paused. {schedule.paused}", fix)
        masker = self.settings.for_profile(schedule.profile).masker(slots.contract.secret_names)
        woke = f"triggered by {self.principal}"
        run = slots.run_for(key, RunCause.TRIGGER, woke, inputs=masker.data(inputs))
        if run in db.new:
            run.dry_run = dry_run
        return run

    async def _in_folders(self) -> list[tuple[Contract, Path]]:
        def readable() -> Iterator[tuple[Contract, Path]]:
            for path in (path for folder in self._folders for path in contracts_in(folder)):
                with suppress(UsageError):  # `perdure validate` says what is wrong with it.
                    yield load(path, settings=self.settings).contract, path

        found = await asyncio.to_thread(lambda: list(readable()))
        return [
            (contract, path)
            for contract, path in found
            if contract.profile == DEFAULT_PROFILE or self._includes_profile(contract.profile)
        ]


def _available(contract: Contract, *, applied: bool) -> AvailableContract:
    return AvailableContract(
        contract.name, contract.outcome, params_schema(contract.inputs), applied
    )
