"""The agent loop. There is no other."""

from dataclasses import dataclass, replace

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError

from perdure.activities.model.compression import CompressionActivities
from perdure.activities.model.step import ModelActivities
from perdure.activities.payloads import CallRef, Periods, StepRef, SubagentResults, SubagentTask
from perdure.activities.tools.calls import ToolActivities
from perdure.core.errors import Layer
from perdure.workflows import names
from perdure.workflows.base import WakeableWorkflow, call, history_is_long, together
from perdure.workflows.children import abort_for, child
from perdure.workflows.clock import TimeLeft


@dataclass(frozen=True)
class TurnState:
    """Where a turn starts, and where it ended. The transcript itself is in the store."""

    step: StepRef
    seconds_left: float
    thinker: str
    counted: Periods = ()

    @classmethod
    def of(cls, step: StepRef, left: TimeLeft, thinker: str) -> "TurnState":
        return cls(step, left.seconds, thinker, left.counted)

    @property
    def left(self) -> TimeLeft:
        return TimeLeft(self.seconds_left, self.counted)


@workflow.defn(name="Turn")
class TurnWorkflow(WakeableWorkflow):
    @workflow.init
    def __init__(self, start: TurnState) -> None:
        super().__init__(start.left)

    @workflow.run
    async def run(self, start: TurnState) -> TurnState:
        work = self._loop(start.step, start.thinker)
        step, is_over = await self.within_budget(start.step.run_id, work)
        state = TurnState.of(step, self.clock.left, start.thinker)
        if not is_over:
            workflow.continue_as_new(state)
        return state

    async def _loop(self, step: StepRef, thinker: str) -> tuple[StepRef, bool]:
        while not history_is_long():
            if await self._think_and_act(step, thinker):
                return step, True
            step = replace(step, number=step.number + 1)
        return step, False

    async def _think_and_act(self, step: StepRef, thinker: str) -> bool:
        workflow.set_current_details(f"Step {step.number}")
        summary = f"Step {step.number}: {thinker}"
        while (thought := await call(ModelActivities.think, step, summary)).squeeze:
            await call(CompressionActivities.compress, thought.squeeze, "Compress the history")
        is_over = thought.is_final
        for batch in thought.batches:
            is_over |= any(await together([self._act(ref, thinker) for ref in batch]))
        return is_over

    async def _act(self, ref: CallRef, thinker: str) -> bool:
        done = await self.poll_activity(ToolActivities.act, ref, ref.label)
        if done.errands:
            with self.clock.stopped():  # Each sub-agent keeps the time, and hands the rest back.
                left = self.clock.left
                failures = await together([self._send(e, left, thinker) for e in done.errands])
            await call(
                ToolActivities.gather,
                SubagentResults(ref, failures),
                "Gather the sub-agents' results",
            )
        return done.ends_turn

    async def _send(self, errand: SubagentTask, given: TimeLeft, thinker: str) -> str | None:
        """Runs a sub-agent, and returns why it failed, if it did."""
        began, start = workflow.time(), TurnState.of(errand.step, given, thinker)
        child_id = names.agent(workflow.info().workflow_id, errand.step.transcript_id)
        try:
            left, failure = (
                (await child(TurnWorkflow.run, start, child_id, errand.label)).left,
                None,
            )
        except ChildWorkflowError as error:
            abort = abort_for(errand.step.run_id, error)
            if abort.layer not in (Layer.AGENT, Layer.PROVIDER):
                raise
            left, failure = given.after(began, workflow.time()), abort.message
        self.clock.set(min(self.clock.left, left, key=lambda each: each.seconds))
        return failure
