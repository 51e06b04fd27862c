"""How each job is doing, as `perdure status` knows it. From the store alone."""

from dataclasses import dataclass
from typing import Literal

from sqlmodel import Session

from perdure.client.base import Resource
from perdure.client.home import overview
from perdure.client.home.overview import JobStatus
from perdure.client.jobs import description
from perdure.client.schedules import proofs, trigger_words
from perdure.client.schedules.resource import Schedules
from perdure.core.errors import NotFound
from perdure.core.ids import PrincipalId
from perdure.policy.budget import MICRO
from perdure.schedules.slots import Slots
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow, RunRow, ScheduleRow

RECENT_RUNS = 10

Health = Literal[
    "paused", "waiting", "overdue", "running", "failing", "finished", "healthy", "not_run_yet"
]


@dataclass(frozen=True)
class Job:
    status: JobStatus
    health: Health
    outcome: str
    when: str
    failures: int
    """How many runs have failed in a row."""
    needs_proof: bool
    """It cannot be resumed before a run by hand has succeeded."""
    profile: str
    file: str
    recent: list[RunRow]
    """The newest first."""


def applied_job(db: Session, principal: PrincipalId, name: str) -> ScheduleRow | None:
    """Under any profile."""
    found = db.get(ScheduleRow, (principal, name))
    return None if found is None or found.deleted else found


class Jobs(Resource):
    """The principal's applied contracts, under every profile."""

    async def names(self) -> list[str]:
        return [each.contract for each in await self.store.read(schedules.applied, self.principal)]

    async def get(self, *names: str) -> list[Job]:
        """Raises NotFound."""

        def read(db: Session) -> list[Job]:
            spent = overview.spent_this_month(db, self.principal)
            return [_job(db, self._find(db, name), spent.get(name, 0) / MICRO) for name in names]

        return await self.store.read(read)

    async def schedules_with(self, name: str) -> Schedules:
        """Those of the job's own profile, to run, pause or resume it. Raises NotFound."""
        profile = (await self.store.read(self._find, name)).profile
        return Schedules(self.client.acting_as(self.principal, profile))

    async def delete(self, name: str) -> None:
        """One that is deleted already is no error. Its file and its runs stay."""
        known = await self.store.read(lambda db: db.get(ScheduleRow, (self.principal, name)))
        if not (known and known.deleted):
            await (await self.schedules_with(name)).delete(name)

    def _find(self, db: Session, name: str) -> ScheduleRow:
        if (found := applied_job(db, self.principal, name)) is None:
            raise NotFound(f"No contract named `{name[:80]}` is applied.")
        return found


def _job(db: Session, schedule: ScheduleRow, month_usd: float) -> Job:
    it, key = Slots(db, schedule), (schedule.principal, schedule.contract)
    status = overview.job_status(db, schedule, month_usd)
    version = db.get_one(ContractVersionRow, schedule.version_id)
    return Job(
        status=status,
        health=_health(status, it.is_overdue()),
        outcome=description.with_defaults(it.contract.outcome, it.contract),
        when=trigger_words.when(it.contract.trigger),
        failures=schedules.contract_state(db, *key).failures,
        needs_proof=not schedule.proven and proofs.needed(db, schedule, version, it.contract) > 0,
        profile=schedule.profile,
        file=version.path,
        recent=[*schedules.latest(db, schedules.real_runs(*key), RECENT_RUNS)],
    )


def _health(job: JobStatus, is_overdue: bool) -> Health:
    in_order: dict[Health, object] = {
        "paused": job.status == "paused",
        "waiting": job.status == "active" and job.reason,
        "overdue": is_overdue,
        "running": job.is_running,
        "failing": job.last_result and job.last_result.status.is_bad,
        "finished": job.status == "finished",
        "healthy": job.last_result or job.found_no_news,
    }
    return next((health for health, holds in in_order.items() if holds), "not_run_yet")
