"""What a Temporal Schedule starts. It starts the run and ends, so the next tick is not skipped.

It closes an idle run itself. Temporal's own overlap policy would run the oldest missed slot, lose
slots unrecorded, and not see runs by hand. So the rows decide, under one lease. A Schedule also
fires at times that are no slots, since Temporal reads some cron lines and clock changes unlike
crontab: `contracts/slots.py` tells them apart.
"""

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from perdure.activities.payloads import ScheduleRef, ScheduleTick
from perdure.activities.schedule import ScheduleActivities
from perdure.workflows.base import run_activity

_NOMINAL_TIME = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@workflow.defn(name="Slot")
class SlotWorkflow:
    @workflow.run
    async def run(self, schedule: ScheduleRef) -> str:
        fired = workflow.info().workflow_start_time
        slot = workflow.info().typed_search_attributes.get(_NOMINAL_TIME) or fired
        tick = ScheduleTick(schedule, slot.timestamp(), fired.timestamp())
        return await run_activity(ScheduleActivities.tick, tick, "Run, skip or miss this slot")
