"""What the preconditions share."""

from dataclasses import dataclass

from perdure.activities.context import RunContext, WorkerContext
from perdure.activities.interceptor import UnsupportedRequest
from perdure.activities.payloads import StepRef
from perdure.core.ids import RunId
from perdure.store import runs
from perdure.workflows import names


class Skip(Exception):
    """There is nothing to do, and an honest workflow can ask all the same."""

    def __init__(self, result: object = None) -> None:
        self.result = result


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedRequest(otherwise)


@dataclass(frozen=True)
class ActivityRequest:
    """Temporal runs one workflow of an id at a time, so no second one works on a run unnoticed."""

    worker: WorkerContext
    workflow_id: str

    async def own_context(self, run_id: RunId) -> RunContext:
        """Of the run that this `ContractRun` workflow is in charge of."""
        context = await self.worker.run_context(run_id)
        own = names.contract_run(context.contract_name, context.run_id)
        is_own = self.workflow_id == own
        if self.workflow_id == names.closing(own):
            is_own = (await self.worker.store.read(runs.get, run_id)).outcome is not None
        require(is_own and not context.session_id, "the run is another workflow's")
        return context

    async def session_context(self, run_id: RunId) -> RunContext:
        """Of a turn of the session that this `Session` workflow is in charge of."""
        context = await self.worker.run_context(run_id)
        is_own = context.session_id and self.workflow_id == names.session(context.session_id)
        require(is_own, "the turn is another workflow's")
        return context

    async def turn_context(self, step: StepRef) -> RunContext:
        """Of the run whose agent, or sub-agent, this `Turn` workflow is."""
        context = await self.worker.run_context(step.run_id)
        if context.session_id:
            own = names.turn(names.session_turn(context.session_id, context.run_id))
        else:
            own = names.turn(names.contract_run(context.contract_name, context.run_id))
        if step.transcript_id != context.transcript_id:
            own = names.agent(own, step.transcript_id)
        require(self.workflow_id == own, "the step is another workflow's")
        return context
