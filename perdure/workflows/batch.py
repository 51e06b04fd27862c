"""Keeps a batch's runs going. They are not its children, so they outlive each continue-as-new."""

from temporalio import workflow

from perdure.activities.batch_step import BatchActivities
from perdure.workflows.base import history_is_long, run_activity

_LONG_HISTORY = 300


@workflow.defn(name="Batch")
class BatchWorkflow:
    @workflow.run
    async def run(self, batch_id: str) -> None:
        while progress := await run_activity(
            BatchActivities.advance_batch, batch_id, "Start the next rows"
        ):
            workflow.set_current_details(progress)
            if history_is_long(_LONG_HISTORY):
                workflow.continue_as_new(batch_id)
