"""What the preconditions share."""

from dataclasses import dataclass

from perdure.activities.context import RunContext, WorkerContext
from perdure.activities.interceptor import UnsupportedRequest
from perdure.activities.payloads import StepRef
from perdure.core.ids import RunId
from perdure.store import runs
from perdure.workflows import names


class Skip(Exception):
    """The request is legitimate, but there is nothing to do. The activity returns `result`."""

    def __init__(self, result: object = None) -> None:
        self.result = result


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UnsupportedRequest(otherwise)


@dataclass(frozen=True)
class ActivityRequest:
    """The workflow that asks for an activity. Temporal runs only one workflow with each id."""

    worker: WorkerContext
    workflow_id: str

    async def own_context(self, run_id: RunId) -> RunContext:
        """Returns the run's context, if this is the `ContractRun` workflow of that run."""
        context = await self.worker.run_context(run_id)
        own = names.contract_run(context.contract_name, context.run_id)
        is_own = self.workflow_id == own
        if self.workflow_id == names.closing(own):
            is_own = (await self.worker.store.read(runs.get, run_id)).outcome is not None
        require(is_own and not context.session_id, "the run is another workflow's")
        return context

    async def session_context(self, run_id: RunId) -> RunContext:
        """Returns the turn's context, if this is the `Session` workflow of its session."""
        context = await self.worker.run_context(run_id)
        is_own = context.session_id and self.workflow_id == names.session(context.session_id)
        require(is_own, "the turn is another workflow's")
        return context

    async def turn_context(self, step: StepRef) -> RunContext:
        """Returns the run's context, if this is the `Turn` workflow of the step's agent."""
        context = await self.worker.run_context(step.run_id)
        if context.session_id:
            own = names.turn(names.session_turn(context.session_id, context.run_id))
        else:
            own = names.turn(names.contract_run(context.contract_name, context.run_id))
        if step.transcript_id != context.transcript_id:
            own = names.agent(own, step.transcript_id)
        require(self.workflow_id == own, "the step is another workflow's")
        return context
