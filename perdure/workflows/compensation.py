"""Settles a sealed run's open claims, then undoes its effects, newest first.

It reads only the ledger, so it works for a run that was terminated or has left retention.
"""

from dataclasses import replace

from temporalio import workflow

from perdure.activities.compensation import CompensationActivities
from perdure.activities.payloads import CompensationRequest
from perdure.workflows.base import WakeableWorkflow, history_is_long, run_activity


@workflow.defn(name="Compensation")
class CompensationWorkflow(WakeableWorkflow):
    @workflow.run
    async def run(self, request: CompensationRequest) -> None:
        for effect in await run_activity(
            CompensationActivities.open_claims, request, "Look for open claims"
        ):
            await self.poll_activity(
                CompensationActivities.settle, effect, f"Settle {effect.label}"
            )
        while request.roll_back:
            page = await run_activity(CompensationActivities.plan_undo, request, "Read the ledger")
            for effect in page.effects:
                await self.poll_activity(
                    CompensationActivities.undo, effect, f"Undo {effect.label}"
                )
            if page.more_before is None:
                return
            request = replace(request, before=page.more_before)
            if history_is_long():
                workflow.continue_as_new(request)
