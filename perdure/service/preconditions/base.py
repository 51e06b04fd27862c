"""What the preconditions share."""

from dataclasses import dataclass

from perdure.activities.guard import Unsupported
from perdure.activities.job import Desk, Job
from perdure.activities.payloads import Step
from perdure.core.ids import RunId
from perdure.store import runs
from perdure.workflows import names


class Skip(Exception):
    """There is nothing to do, and an honest workflow can ask all the same."""

    def __init__(self, result: object = None) -> None:
        self.result = result


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsupported(otherwise)


@dataclass(frozen=True)
class Request:
    """Temporal runs one workflow of an id at a time, so no second one works on a run unnoticed."""

    desk: Desk
    workflow_id: str

    async def own_job(self, run_id: RunId) -> Job:
        """Of the run that this `ContractRun` workflow is in charge of."""
        job = await self.desk.job(run_id)
        own = names.contract_run(job.contract_name, job.id)
        is_own = self.workflow_id == own
        if self.workflow_id == names.closing(own):
            is_own = (await self.desk.store.read(runs.get, run_id)).outcome is not None
        require(is_own and not job.session_id, "the run is another workflow's")
        return job

    async def session_job(self, run_id: RunId) -> Job:
        """Of a turn of the session that this `Session` workflow is in charge of."""
        job = await self.desk.job(run_id)
        is_own = job.session_id and self.workflow_id == names.session(job.session_id)
        require(is_own, "the turn is another workflow's")
        return job

    async def turn_job(self, step: Step) -> Job:
        """Of the run whose agent, or sub-agent, this `Turn` workflow is."""
        job = await self.desk.job(step.run_id)
        if job.session_id:
            own = names.turn(names.session_turn(job.session_id, job.id))
        else:
            own = names.turn(names.contract_run(job.contract_name, job.id))
        if step.transcript_id != job.transcript_id:
            own = names.agent(own, step.transcript_id)
        require(self.workflow_id == own, "the step is another workflow's")
        return job
