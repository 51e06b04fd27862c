"""Which hosts have a worker. Only PostgreSQL has any rows here: SQLite serves one host."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlmodel import Session, col, delete, select

from perdure.core.clock import now
from perdure.store.database import take_turns
from perdure.store.runs import OPEN
from perdure.store.tables import ContractVersionRow, RunRow, ScheduleRow
from perdure.store.tables.hosts import HeartbeatRow

SECONDS_BETWEEN_BEATS = 10

_STALE_AFTER = timedelta(seconds=45)


@dataclass(frozen=True)
class HostStatus:
    name: str
    workers: list[str]
    """The live workers, each as its machine's name and its pid."""
    last_seen: datetime | None
    """None if no worker of this host has ever connected to the store."""

    @property
    def absence(self) -> str | None:
        if self.workers:
            return None
        if self.last_seen is None:
            return f"Host {self.name} has no worker."
        return f"Host {self.name} has had no worker since {self.last_seen:%Y-%m-%d %H:%M} UTC."


def beat(db: Session, own: HeartbeatRow, *, has_stopped: bool = False) -> None:
    take_turns(db, f"host {own.host}")
    is_stale = col(HeartbeatRow.seen_at) < now() - _STALE_AFTER
    db.exec(delete(HeartbeatRow).where(col(HeartbeatRow.host) == own.host, is_stale))
    row = db.merge(own)
    row.seen_at, row.has_stopped = now(), has_stopped


def host(db: Session, name: str) -> HostStatus:
    query = select(HeartbeatRow).where(HeartbeatRow.host == name)
    rows = db.exec(query.order_by(col(HeartbeatRow.machine), col(HeartbeatRow.pid))).all()
    alive = (row for row in rows if not row.has_stopped and now() - row.seen_at < _STALE_AFTER)
    last_seen = max((row.seen_at for row in rows), default=None)
    return HostStatus(name, [f"{row.machine}:{row.pid}" for row in alive], last_seen)


def hosts(db: Session) -> list[HostStatus]:
    """The hosts that have a worker, or that an open run or an applied contract needs."""
    of_runs = select(ContractVersionRow.host).join(RunRow).where(col(RunRow.status).in_(OPEN))
    of_schedules = (
        select(ContractVersionRow.host).join(ScheduleRow).where(~col(ScheduleRow.deleted))
    )
    needed = {*db.exec(of_runs.distinct()), *db.exec(of_schedules.distinct())}
    known = (host(db, name) for name in sorted({*needed, *db.exec(select(HeartbeatRow.host))}))
    return [each for each in known if each.workers or each.name in needed]
