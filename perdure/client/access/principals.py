"""Export or erase all that is one principal's. The owner may, and the principal themselves."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session, delete, select

from perdure import service
from perdure.client.base import Resource, principal_named
from perdure.config import personal_accounts
from perdure.config.edit import unset_value
from perdure.connections import sign_in
from perdure.connections.connection import Connection
from perdure.core.clock import now
from perdure.core.errors import NotFound, PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER, PrincipalId
from perdure.core.states import RunStatus
from perdure.effects import lifecycle
from perdure.maintenance import archive, principal_data, undo_data
from perdure.schedules import slots
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import histories
from perdure.service.temporal.dispatch import Dispatch, workflow_id
from perdure.service.temporal.schedules import schedule_id
from perdure.sessions import deletion
from perdure.store import batches, connections, runs, schedules, snapshot, vacuum
from perdure.store.tables import RunRow, ScheduleRow, SessionRow
from perdure.store.tables.batches import BatchRow
from perdure.store.tables.pairings import PairingRow
from perdure.store.tables.sign_ins import SignInRow
from perdure.store.tables.tokens import TokenRow
from perdure.tools.base import ToolEnvironment
from perdure.tools.shell.background import Processes
from perdure.workflows import names

_WAIT_SECONDS = 900
_POLL_SECONDS = 0.1
_AT_ONCE = 32
_ERASING = "Its principal is being erased."
_OUT_OF_REACH = (
    "Backups, exports, logs and traces",
    "What was delivered, or sent to models, tools, plugins and memory providers",
    "Workspaces outside the home, and what an earlier release's undo set aside in checkpoints/",
    "Contracts that the `schedule` tool wrote into a profile's folder",
    "Their name and their answers on other principals' runs",
)


@dataclass(frozen=True)
class PrincipalData:
    principal: PrincipalId
    rows: dict[str, int]
    folders: list[Path]


@dataclass(frozen=True)
class ErasedPrincipal(PrincipalData):
    out_of_reach: list[str]


class Principals(Resource):
    async def belongings(self, name: str) -> PrincipalData:
        who = self._allowed(name)
        rows = await self.store.read(principal_data.count, who)
        return PrincipalData(
            who, rows, await self.store.read(principal_data.folders, self.settings, who)
        )

    async def export(self, name: str, file: Path) -> PrincipalData:
        found = await self.belongings(name)
        if not (found.rows or found.folders):
            raise NotFound(f"Nothing here belongs to `{name}`.", "Check the name.")
        if file.resolve().is_relative_to(self.settings.home):
            raise UsageError("An export does not belong in the home.", "Name a file elsewhere.")

        def write() -> dict[str, int]:
            with archive.writing(file, archive.Manifest(kind="export", made_at=now())) as zipped:
                for folder in found.folders:
                    archive.add_tree(zipped, self.settings.home, folder)
                return self.store.read_now(principal_data.export, found.principal, zipped)

        return PrincipalData(found.principal, await asyncio.to_thread(write), found.folders)

    async def erase(self, name: str) -> ErasedPrincipal:
        """Erases a principal for good.

        Rows go last, so a second call finishes an interrupted one.
        """
        if (who := self._allowed(name)) == OWNER:
            fix = "To erase everything, run `perdure down` and delete the home."
            raise UsageError("The owner cannot be erased.", fix)
        found, again = await self.belongings(who), "To finish, run the same command again."
        try:
            if found.rows:
                async with asyncio.timeout(_WAIT_SECONDS):
                    dispatch = await self.client.dispatch()
                    await self._stop(dispatch, who)
                    await self._forget(dispatch, who)
            unrevoked = await self._sign_out(who)
            await asyncio.to_thread(self._remove, await self.belongings(who))
        except TimeoutError:
            cause = "A run has not ended, or Temporal has not deleted every history yet."
            raise PerdureError(cause, again) from None
        except OSError as error:
            raise PerdureError(f"A folder could not be removed: {error}.", again) from None
        beyond = [
            *(f"Their sign-in to `{each}`, which must be revoked there" for each in unrevoked),
            *_OUT_OF_REACH,
        ]
        if not snapshot.sqlite_file(self.store):
            beyond.append("PostgreSQL's dead rows and write-ahead log, until it reuses them")
        if service.is_external(self.settings):
            beyond.append("The free space and the archives of Temporal's own database")
        return ErasedPrincipal(who, found.rows, found.folders, beyond)

    def _allowed(self, name: str) -> PrincipalId:
        if self.principal not in (OWNER, name):
            raise UsageError("Only the owner may do this for another principal.", "Leave out --as.")
        return principal_named(name)

    async def _stop(self, dispatch: Dispatch, who: PrincipalId) -> None:
        await self.store.write(_revoke_access, who)
        for schedule in await self.store.read(schedules.unsynced, who):
            await dispatch.reconcile(schedule)
        for session in await self.store.read(_sessions, who):
            for run in await self.store.write(deletion.begin, session.id):
                await dispatch.wake(run)
        while left := [r for r in await self.store.read(runs.still_open) if r.principal == who]:
            for run in (run for run in left if run.outcome is None):
                await dispatch.wake(
                    await self.store.write(
                        lifecycle.seal, run.id, RunStatus.CANCELLED, reason=_ERASING
                    )
                )
            await asyncio.sleep(_POLL_SECONDS)

    async def _forget(self, dispatch: Dispatch, who: PrincipalId) -> None:
        limit = asyncio.Semaphore(_AT_ONCE)

        async def session(each: SessionRow) -> None:
            async with limit:
                tool_env = ToolEnvironment(
                    self.settings, Path(each.workspace), principal=who, session_id=each.id
                )
                await Processes(tool_env).erase()
                agents = await self.store.read(deletion.agents, each.id)
                await histories.delete(dispatch.temporal, each.id, agents)

        async def family(first: str) -> None:
            async with limit:
                below = (names.turn(first), names.compensation(first), names.closing(first))
                await histories.delete_family(dispatch.temporal, first, [first, *below])

        async def batch(each: BatchRow) -> None:
            async with limit:
                known = [names.batch(each.id, resumes) for resumes in range(each.resumes + 1)]
                await histories.delete_family(dispatch.temporal, names.batches(each.id), known)

        applied, ran = await self.store.read(_contracts, who)
        await asyncio.gather(
            *map(session, await self.store.read(_sessions, who)),
            *map(batch, await self.store.read(batches.of, who)),
            *(family(workflow_id(run)) for run in ran),
            *(family(f"{schedule_id(self.store, each)}/slot") for each in applied),
        )

    async def _sign_out(self, who: PrincipalId) -> list[str]:
        """Removes their connections. Returns the names of those that no server has revoked."""
        return [
            row.name
            for row in await self.store.read(connections.of, who)
            if row.signed_in_at
            and not await sign_in.remove(Connection(self.settings, self.store, who, row.name))
        ]

    def _remove(self, found: PrincipalData) -> None:
        home = self.settings.for_profile(DEFAULT_PROFILE)
        for account in personal_accounts.all_of(home):
            if account.principal == found.principal:
                unset_value(home, account.variable)  # First, since only the account names it.
                unset_value(home, account.key)
        for folder in found.folders:
            with suppress(FileNotFoundError):
                principal_data.remove(folder)
        undo_data.erase(self.settings, self.store.read_now(principal_data.run_ids, found.principal))
        self.store.write_now(principal_data.erase, found.principal)
        undo_data.trim_old_checkpoints(self.settings, self.store)
        temporal = ServiceFolder(self.settings.home).database
        for database in (snapshot.sqlite_file(self.store), temporal):
            if database and database.exists():
                vacuum.scrub(database)


def _revoke_access(db: Session, who: PrincipalId) -> None:
    for applied in schedules.applied(db, who):
        slots.delete(schedules.lock(db, who, applied.contract) or applied)
    batches.stop_all(db, _ERASING, of=who)
    for table in (TokenRow, SignInRow, PairingRow):
        db.exec(delete(table).filter_by(principal=who))


def _sessions(db: Session, who: PrincipalId) -> list[SessionRow]:
    return list(db.exec(select(SessionRow).filter_by(principal=who)))


def _contracts(db: Session, who: PrincipalId) -> tuple[list[ScheduleRow], list[RunRow]]:
    applied = db.exec(select(ScheduleRow).filter_by(principal=who)).all()
    return list(applied), list(db.exec(select(RunRow).filter_by(principal=who, session_id=None)))
