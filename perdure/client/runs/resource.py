"""Start, follow, read and cancel runs."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlmodel import Session

from perdure import service
from perdure.client.base import Resource
from perdure.client.runs import submission, views
from perdure.client.runs.events import RunUpdate, read_update
from perdure.client.runs.views import ApprovalView, EffectView, RunView
from perdure.client.schedules.webhooks import WebhookDelivery
from perdure.client.validation.preflight import CheckedContract
from perdure.config import host_name
from perdure.contracts.model import Contract
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId, short
from perdure.core.messages import JsonObject, Message
from perdure.core.states import RunStatus
from perdure.effects import lifecycle
from perdure.maintenance import pruning
from perdure.policy.budget import MICRO
from perdure.schedules.for_each import due_items
from perdure.store import heartbeats, idle_ticks, items, runs, transcript
from perdure.store.paging import Cursor
from perdure.store.tables import RunRow

_POLL_SECONDS = 0.08
_SERVICE_STOPPED = "The service has stopped. The work goes on after `perdure up`."


@dataclass(frozen=True)
class IdleTickSummary:
    """A contract's consecutive idle ticks that had the same outcome."""

    count: int
    since: datetime
    usd: float
    unknown_usd: float


class Runs(Resource):
    async def start(
        self,
        checked: CheckedContract,
        inputs: JsonObject,
        *,
        dry_run: bool = False,
        key: str | None = None,
        trigger: WebhookDelivery | None = None,
    ) -> RunView:
        """A `key` that this principal has used before gives that run, and starts nothing."""
        run = await submission.submit(
            self.client, checked, inputs, dry_run=dry_run, key=key, trigger=trigger
        )
        return await self.get(run.id)

    async def get(self, prefix: str) -> RunView:
        return await self.store.read(
            lambda db: views.run_view(db, self.settings, self.find_run(db, prefix))
        )

    async def locate(self, prefix: str) -> tuple[RunId, ProfileId, SessionId | None]:
        """A run of this principal, even if it is a turn under another profile."""
        run = await self.store.read(runs.find, self.principal, prefix, None)
        return run.id, run.profile, run.session_id

    async def open(self, prefix: str) -> RunView:
        """As `get`, and marks a finished run as opened."""
        run = await self.store.read(self.find_run, prefix)
        if run.outcome and not runs.was_opened(run, self.principal):
            await self.store.write(runs.mark_opened, run.id, self.principal)
        return await self.get(run.id)

    async def newest(
        self,
        *,
        contract: str | None = None,
        status: RunStatus | None = None,
        limit: int,
        after: Cursor | None = None,
    ) -> list[RunView]:
        def query(db: Session) -> list[RunView]:
            found = runs.newest(
                db, self.principal, contract=contract, status=status, limit=limit, after=after
            )
            return [views.run_view(db, self.settings, run) for run in found]

        return await self.store.read(query)

    async def newest_folded(
        self, *, contract: str | None = None, limit: int
    ) -> list[tuple[RunView, IdleTickSummary | None]]:
        """As `newest`, but lists only the newest of consecutive idle ticks, with a summary."""

        def query(db: Session) -> list[tuple[RunView, IdleTickSummary | None]]:
            found = idle_ticks.newest_folded(db, self.principal, contract=contract, limit=limit)
            return [(views.run_view(db, self.settings, each.run), _folded(each)) for each in found]

        return await self.store.read(query)

    async def origin(self, prefix: str) -> tuple[Path, str | None]:
        """The contract's file, and the model that was chosen in place of its own, if one was."""
        run = await self.store.read(self.find_run, prefix)
        if run.session_id:
            raise UsageError("This run is a turn of a conversation.", "In `chat`, type /retry.")
        await self.store.read(
            pruning.require_unpruned, run.id, "Use `perdure run`, with its inputs."
        )
        _, version = await self.store.read(runs.with_version, run.id)
        return Path(version.path), run.model if run.model_was_chosen else None

    async def request_items_again(self, prefix: str) -> None:
        """The contract's next run does this run's item again, or its items that are not done."""
        await self.store.write(lambda db: due_items.request_again(db, self.find_run(db, prefix).id))

    async def transcript(self, prefix: str) -> list[Message]:
        run = await self.store.read(self.find_run, prefix)
        return await self.store.read(transcript.of_run, run)

    async def follow(self, prefix: str, seen: int = 0) -> AsyncIterator[RunUpdate]:
        """Yields updates after event `seen` until the run closes. Starts the service if needed."""
        run = await self.store.read(self.find_run, prefix)
        if run.status.is_open:
            await self.client.dispatch()
        began = time.monotonic()
        while True:
            update = await self.store.read(read_update, self.principal, run.id, seen)
            yield update
            if not update.status.is_open:
                return
            seen = max((event.id for event in update.events), default=seen)
            # A short run is looked at more often, so that its end is not seen late.
            await asyncio.sleep(_POLL_SECONDS / (1 if time.monotonic() > began + 1 else 2))

    async def no_worker_notice(self, run_id: RunId) -> str | None:
        """What to tell a person who waits for this run, if no worker is there to take it."""
        is_up = service.status(self.settings).is_running_or_supervised
        if not self.store.has_hosts:
            return None if is_up else _SERVICE_STOPPED
        host = await self.store.read(
            lambda db: heartbeats.host(db, runs.with_version(db, run_id)[1].host)
        )
        if host.workers or (is_up and host.name == host_name.own(self.settings)):
            return None
        return f"{host.absence} The work goes on when one starts there."

    async def pending(self, run_id: RunId) -> tuple[list[ApprovalView], list[EffectView]]:
        """The approvals and the effects in doubt that the run waits for."""
        update = await self.store.read(read_update, self.principal, run_id, sys.maxsize)
        return update.approvals, update.doubts

    async def wait(self, prefix: str) -> RunView:
        """Returns when the run has closed, or waits for a person."""
        async for update in self.follow(prefix):
            if update.status is RunStatus.WAITING:
                break
        return await self.open(prefix)

    async def cancel(self, prefix: str, *, roll_back: bool = False) -> None:
        """Its effects are undone as `recovery.on_failure` says, or whenever `roll_back` is set."""
        run = await self.store.write(
            lambda db: _cancel(db, self.principal, self.find_run(db, prefix).id, roll_back)
        )
        await self.client.wake(run.id)


def _folded(fold: idle_ticks.IdleTickGroup) -> IdleTickSummary | None:
    spend = fold.micro_usd / MICRO, fold.unknown_micro_usd / MICRO
    return IdleTickSummary(fold.count, fold.since, *spend) if fold.count > 1 else None


def _cancel(db: Session, principal: PrincipalId, run_id: RunId, roll_back: bool) -> RunRow:
    run, _ = items.lock_with_children(db, run_id)
    if run.outcome is None:
        contract = Contract.model_validate(runs.with_version(db, run_id)[1].body)
        lifecycle.cancel(db, run_id, contract, f"{principal} cancelled it.")
        run.roll_back |= roll_back
        lifecycle.decided(db, run)
    elif run.outcome is not RunStatus.CANCELLED and not roll_back:
        raise UsageError(
            f"Run {short(run_id)} has ended already: {run.outcome}.",
            f"To undo what it did: perdure compensate {short(run_id)}",
        )
    return run
