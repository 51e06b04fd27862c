"""What needs a person's attention, from the store alone: it must show when nothing else works."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from sqlmodel import Session

from perdure.channels.chat import services
from perdure.client.access import connections
from perdure.client.access.connections import ConnectionView
from perdure.client.home import readiness
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.core.ids import DEFAULT_PROFILE, PrincipalId, RunId
from perdure.core.states import RunStatus
from perdure.schedules.slots import Slots
from perdure.service import lease_holders
from perdure.store import heartbeats, listeners, runs, schedules
from perdure.store.database import Store
from perdure.store.tables.pairings import ChannelLeaseRow


@dataclass(frozen=True)
class OverdueSchedule:
    contract: str
    slot: datetime
    """The oldest slot that has no record of a run."""


@dataclass(frozen=True)
class FailingContract:
    contract: str
    failures: int
    """How many runs have failed in a row."""


@dataclass(frozen=True)
class WaitingRun:
    run: RunId
    contract: str


@dataclass(frozen=True)
class ChannelHealth:
    name: str
    state: Literal["connected", "connecting", "failing", "stopped"]
    """`stopped` if no gateway has it."""
    bot: str | None = None
    problem: str | None = None
    since: datetime | None = None


@dataclass(frozen=True)
class Attention:
    overdue: list[OverdueSchedule] = field(default_factory=list)
    failing: list[FailingContract] = field(default_factory=list)
    waiting: list[WaitingRun] = field(default_factory=list)
    channels: list[ChannelHealth] = field(default_factory=list)
    """Each one that is set up."""
    hosts: list[heartbeats.HostStatus] = field(default_factory=list)
    """The hosts that have workers. They are known only with PostgreSQL."""
    connections: list[ConnectionView] = field(default_factory=list)


def needed(settings: Settings, principal: str) -> Attention:
    channels = _channels(settings)
    if not readiness.has_store(settings):
        return Attention(channels=[ChannelHealth(name, "stopped") for name in channels])
    store = Store.open(settings)
    try:
        found = store.read_now(_needed, PrincipalId(principal), channels, store.has_hosts)
        signed_in = store.read_now(connections.views, settings, store, PrincipalId(principal))
        return replace(found, connections=signed_in)
    finally:
        store.close()


def _channels(settings: Settings) -> list[str]:
    try:
        return [each.name for each in services.configured(settings.for_profile(DEFAULT_PROFILE))]
    except PerdureError:
        return []


def _health(db: Session, name: str) -> ChannelHealth:
    row = db.get(ChannelLeaseRow, name)
    if row is None or not listeners.is_held(row, lease_holders.is_gone):
        return ChannelHealth(name, "stopped")
    if row.problem:
        return ChannelHealth(name, "failing", row.bot, row.problem, row.since)
    state: Literal["connected", "connecting"] = "connected" if row.is_connected else "connecting"
    return ChannelHealth(name, state, row.bot, since=row.since)


def _needed(db: Session, principal: PrincipalId, channels: list[str], has_hosts: bool) -> Attention:
    return Attention(
        hosts=heartbeats.hosts(db) if has_hosts else [],
        channels=[_health(db, name) for name in channels],
        overdue=[
            OverdueSchedule(schedule.contract, schedule.next_slot)
            for schedule in schedules.applied(db, principal)
            if schedule.next_slot and Slots(db, schedule).is_overdue()
        ],
        failing=[
            FailingContract(schedule.contract, failures)
            for schedule in schedules.applied(db, principal)
            if (failures := schedules.contract_state(db, principal, schedule.contract).failures)
        ],
        waiting=[
            WaitingRun(run.id, run.contract)
            for run in runs.still_open(db)
            if run.principal == principal
            and run.status is RunStatus.WAITING
            and not run.has_chosen_items
        ],
    )
