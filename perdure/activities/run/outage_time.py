"""Tells a run's clock how much of the time that it counted was an outage."""

from datetime import UTC, datetime

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import ActivityGroup
from perdure.activities.payloads import CountedTime
from perdure.store import outages, runs


class OutageActivities(ActivityGroup):
    @activity.defn
    async def downtime(self, counted: CountedTime) -> float:
        """Returns the seconds within these periods in which no worker could work."""
        return await self.store.read(_downtime, counted)


def _downtime(db: Session, counted: CountedTime) -> float:
    periods = [
        (datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC))
        for start, end in counted.periods
    ]
    host = runs.host_of(db, runs.get(db, counted.run_id).version_id)
    return outages.downtime(db, host, periods).total_seconds()
