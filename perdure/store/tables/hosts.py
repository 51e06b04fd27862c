"""The workers that share a PostgreSQL store, and when each host could work."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from perdure.core.clock import now


class HeartbeatRow(SQLModel, table=True):
    """One worker's heartbeat.

    A host's last row outlives its worker, to show when it was last seen.
    """

    __tablename__ = "heartbeats"

    id: str = Field(primary_key=True)
    host: str
    machine: str
    pid: int
    seen_at: datetime = Field(default_factory=now)
    has_stopped: bool = False


class Uptime(SQLModel, table=True):
    """A period in which a host could work. The time between two periods is an outage."""

    __tablename__ = "uptimes"

    host: str = Field(primary_key=True)
    """Empty with SQLite, which serves one host."""
    started_at: datetime = Field(primary_key=True)
    seen_at: datetime
    is_announced: bool = False
    """Whether consumers were notified of the slots missed in the outage before this period."""
