"""Settles a sealed run's open claims, then undoes its effects, newest first.

It reads only the ledger, so it works for a run that was terminated or has left retention.
"""

from dataclasses import replace

from temporalio import workflow

from perdure.activities.compensation import CompensationActivities
from perdure.activities.payloads import CompensationRequest
from perdure.workflows.base import WakeableWorkflow, call, history_is_long


@workflow.defn(name="Compensation")
class CompensationWorkflow(WakeableWorkflow):
    @workflow.run
    async def run(self, order: CompensationRequest) -> None:
        for effect in await call(CompensationActivities.open_claims, order, "Look for open claims"):
            await self.poll_activity(
                CompensationActivities.settle, effect, f"Settle {effect.label}"
            )
        while order.roll_back:
            page = await call(CompensationActivities.plan_undo, order, "Read the ledger")
            for effect in page.effects:
                await self.poll_activity(
                    CompensationActivities.undo, effect, f"Undo {effect.label}"
                )
            if page.more_before is None:
                return
            order = replace(order, before=page.more_before)
            if history_is_long():
                workflow.continue_as_new(order)
