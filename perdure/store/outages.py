"""Queries about outages: times in which a host had no worker, no Temporal server or no store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from sqlmodel import Session, col, delete, select
from sqlmodel.sql.expression import SelectOfScalar

from perdure.core.clock import now
from perdure.core.ids import PrincipalId, VersionId
from perdure.core.states import RunStatus
from perdure.store import runs
from perdure.store.database import take_turns
from perdure.store.tables import ContractVersionRow, RunRow
from perdure.store.tables.hosts import Uptime

_KEPT_FOR = timedelta(days=90)
_TICK_DELAY = timedelta(minutes=1)
"""A slot that came due this long before an outage may not have been started yet."""


@dataclass(frozen=True)
class Outage:
    host: str
    started_at: datetime
    ended_at: datetime

    @property
    def length(self) -> timedelta:
        return self.ended_at - self.started_at


@dataclass(frozen=True)
class CostlyOutage(Outage):
    missed: dict[str, int]
    """How many slots each contract missed, counting the 1,000 newest at most."""


def record_uptime(db: Session, host: str, since: datetime, until: datetime) -> Outage | None:
    """Merges the period with those that it overlaps. Returns the outage that it ends, if any."""
    host = _key(db, host)
    take_turns(db, f"uptime of {host}")
    query = select(Uptime).where(Uptime.host == host, Uptime.seen_at >= since)
    overlapped = db.exec(query.where(Uptime.started_at <= until).order_by(col(Uptime.started_at)))
    if periods := overlapped.all():
        periods[0].started_at = min(since, periods[0].started_at)
        periods[0].seen_at = max(until, periods[-1].seen_at)
        for merged in periods[1:]:
            db.delete(merged)
        return None
    previous = _last_seen_before(db, host, since)
    db.add(Uptime(host=host, started_at=since, seen_at=until, is_announced=previous is None))
    if previous is None:
        return None
    is_old = col(Uptime.seen_at) < previous - _KEPT_FOR
    db.exec(delete(Uptime).where(col(Uptime.host) == host, is_old))
    return Outage(host, previous, since)


def downtime(db: Session, host: str, periods: Sequence[tuple[datetime, datetime]]) -> timedelta:
    """How much of these periods fell into outages that have ended."""
    if not periods:
        return timedelta()
    overlaps = (
        min(end, outage.ended_at) - max(start, outage.started_at)
        for outage in _ended_after(db, _key(db, host), min(start for start, _ in periods))
        for start, end in periods
    )
    return sum((each for each in overlaps if each > timedelta()), timedelta())


def affects(db: Session, outage: Outage, version_id: VersionId) -> bool:
    """Whether this version's runs go to the host that was down."""
    return not _has_hosts(db) or runs.host_of(db, version_id) == outage.host


def last_seen(db: Session, host: str) -> datetime | None:
    """The latest moment at which the host is known to have been able to work."""
    return _last_seen_before(db, _key(db, host), now())


def unannounced(db: Session, host: str) -> list[Outage]:
    query = select(Uptime).where(Uptime.host == _key(db, host), ~col(Uptime.is_announced))
    return [
        Outage(each.host, started_at, each.started_at)
        for each in db.exec(query.order_by(col(Uptime.started_at))).all()
        if (started_at := _last_seen_before(db, each.host, each.started_at))
    ]


def mark_announced(db: Session, outage: Outage) -> None:
    take_turns(db, f"uptime of {outage.host}")
    if period := db.get(Uptime, (outage.host, outage.ended_at)):
        period.is_announced = True


def missed_in(db: Session, outage: Outage, principal: PrincipalId) -> Sequence[RunRow]:
    """The runs that record the slots missed in the outage, oldest first."""
    return db.exec(_missed(db, outage, principal).order_by(col(RunRow.slot))).all()


def recent(
    db: Session, principal: PrincipalId, since: datetime, most: int = 3
) -> list[CostlyOutage]:
    """The outages that ended after `since` and made the principal miss a slot, newest first."""
    hosts = db.exec(select(Uptime.host).distinct()).all()
    found = [outage for host in hosts for outage in _ended_after(db, host, since)]
    costly = []
    for outage in sorted(found, key=lambda outage: outage.ended_at, reverse=True):
        contracts = _missed(db, outage, principal).with_only_columns(col(RunRow.contract))
        if missed := Counter(db.connection().scalars(contracts)):
            costly.append(CostlyOutage(**vars(outage), missed=dict(missed)))
        if len(costly) == most:
            break
    return costly


def _missed(db: Session, outage: Outage, principal: PrincipalId) -> SelectOfScalar[RunRow]:
    query = select(RunRow).where(
        RunRow.principal == principal,
        RunRow.created_at >= outage.started_at,
        RunRow.outcome == RunStatus.MISSED,
        col(RunRow.slot) >= outage.started_at - _TICK_DELAY,
        col(RunRow.slot) < outage.ended_at,
    )
    return (
        query.join(ContractVersionRow).where(ContractVersionRow.host == outage.host)
        if _has_hosts(db)
        else query
    )


def _ended_after(db: Session, host: str, moment: datetime) -> list[Outage]:
    first = _last_seen_before(db, host, moment) or moment
    query = select(Uptime).where(Uptime.host == host, Uptime.seen_at >= first)
    periods = db.exec(query.order_by(col(Uptime.started_at)))
    found = (Outage(host, before.seen_at, after.started_at) for before, after in pairwise(periods))
    return [outage for outage in found if outage.ended_at > moment]


def _last_seen_before(db: Session, host: str, moment: datetime) -> datetime | None:
    query = select(Uptime.seen_at).where(Uptime.host == host, Uptime.started_at < moment)
    return db.exec(query.order_by(col(Uptime.started_at).desc()).limit(1)).first()


def _has_hosts(db: Session) -> bool:
    return db.get_bind().dialect.name != "sqlite"


def _key(db: Session, host: str) -> str:
    return host if _has_hosts(db) else ""
