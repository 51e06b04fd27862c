"""Sends notifications outside a run's workflow: that it waits, and retries of failed sends."""

from datetime import timedelta

from temporalio import workflow

from perdure.activities.delivery import DeliveryActivities
from perdure.activities.payloads import DeliveryRequest
from perdure.workflows.base import WakeableWorkflow, run_activity

_DELAYS = (timedelta(minutes=1), timedelta(minutes=5), timedelta(minutes=30))
STALE_AFTER = timedelta(hours=6)


@workflow.defn(name="Delivery")
class DeliveryWorkflow(WakeableWorkflow):
    @workflow.run
    async def run(self, request: DeliveryRequest) -> None:
        for delay in _DELAYS if request.was_tried else (timedelta(), *_DELAYS):
            if delay:
                await self.sleep_unless_woken(delay.total_seconds(), "Wait for the next try")
            # After a long outage, the notification would be out of date.
            if workflow.now() - workflow.info().workflow_start_time > STALE_AFTER:
                return
            for ref in await run_activity(
                DeliveryActivities.list_unsent, request, "Look for what is unsent"
            ):
                await self.poll_activity(DeliveryActivities.deliver, ref, f"Deliver to {ref.label}")
            if not await run_activity(
                DeliveryActivities.has_unsent, request, "Look at the results"
            ):
                return
