"""The agent loop: call the model, run the tools that it asks for, and repeat until it is done.

Jobs, conversations and sub-agents all run this one workflow. It passes only ids. The activities
read the messages from the store, and write their results there.
"""

from dataclasses import dataclass, replace

from temporalio import workflow
from temporalio.exceptions import ChildWorkflowError

from perdure.activities.model.compression import CompressionActivities
from perdure.activities.model.step import ModelActivities
from perdure.activities.payloads import (
    CallRef,
    ModelStep,
    Periods,
    StepRef,
    SubagentResults,
    SubagentTask,
)
from perdure.activities.tools.calls import ToolActivities
from perdure.core.errors import Layer
from perdure.workflows import names
from perdure.workflows.base import (
    WakeableWorkflow,
    abort_request,
    gather_all,
    history_is_long,
    run_activity,
    run_child,
)
from perdure.workflows.clock import TimeLeft


@dataclass(frozen=True)
class TurnState:
    """The step that a turn has reached, and the time that it has left."""

    step: StepRef
    seconds_left: float
    model_name: str
    counted: Periods = ()

    @classmethod
    def of(cls, step: StepRef, left: TimeLeft, model_name: str) -> "TurnState":
        return cls(step, left.seconds, model_name, left.counted)

    @property
    def time_left(self) -> TimeLeft:
        return TimeLeft(self.seconds_left, self.counted)


@workflow.defn(name="Turn")
class TurnWorkflow(WakeableWorkflow):
    @workflow.init
    def __init__(self, start: TurnState) -> None:
        super().__init__(start.time_left)
        self.step = start.step
        self.model_name = start.model_name

    @workflow.run
    async def run(self, start: TurnState) -> TurnState:
        is_done = await self.within_budget(start.step.run_id, self.loop())
        state = TurnState.of(self.step, self.clock.left, self.model_name)
        if not is_done:
            workflow.continue_as_new(state)
        return state

    async def loop(self) -> bool:
        """Returns True when the agent is done, and False when Temporal's history is too long."""
        while not history_is_long():
            reply = await self.call_model()
            is_done = reply.is_final
            for batch in reply.batches:
                is_done |= any(await gather_all([self.call_tool(call) for call in batch]))
            if is_done:
                return True
            self.step = replace(self.step, number=self.step.number + 1)
        return False

    async def call_model(self) -> ModelStep:
        """Gets this step's reply. Messages that do not fit the model are compressed first."""
        workflow.set_current_details(f"Step {self.step.number}")
        summary = f"Step {self.step.number}: {self.model_name}"
        while True:
            reply = await run_activity(ModelActivities.call_model, self.step, summary)
            if reply.compression is None:
                return reply
            await run_activity(
                CompressionActivities.compress, reply.compression, "Compress the history"
            )

    async def call_tool(self, call: CallRef) -> bool:
        """Runs one call, waiting for approval if it must. Returns whether it ends the turn."""
        activity = (
            ToolActivities.call_read_file if call.is_local_activity else ToolActivities.call_tool
        )
        progress = await self.poll_activity(
            activity, call, call.label, is_local=call.is_local_activity
        )
        if progress.subagents:
            await self.run_subagents(call, progress.subagents)
        return progress.ends_turn

    async def run_subagents(self, call: CallRef, tasks: list[SubagentTask]) -> None:
        """Runs the sub-agents at the same time, and records their summaries as the result."""
        with self.clock.stopped():  # Each sub-agent enforces the time budget while it runs.
            time_left = self.clock.left
            failures = await gather_all([self.run_subagent(task, time_left) for task in tasks])
        results = SubagentResults(call, failures)
        await run_activity(
            ToolActivities.collect_subagents, results, "Gather the sub-agents' results"
        )

    async def run_subagent(self, task: SubagentTask, time_left: TimeLeft) -> str | None:
        """Runs this loop as a child workflow. Returns why it failed, or None."""
        began, failure = workflow.time(), None
        start = TurnState.of(task.step, time_left, self.model_name)
        child_id = names.agent(workflow.info().workflow_id, task.step.transcript_id)
        try:
            time_left = (await run_child(TurnWorkflow.run, start, child_id, task.label)).time_left
        except ChildWorkflowError as error:
            abort = abort_request(task.step.run_id, error)
            if abort.layer not in (Layer.AGENT, Layer.PROVIDER):
                raise  # Any other failure, such as a spent budget, ends the whole run.
            time_left, failure = time_left.after(began, workflow.time()), abort.message
        self.clock.set(min(self.clock.left, time_left, key=lambda each: each.seconds))
        return failure
