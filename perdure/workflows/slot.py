"""What a Temporal Schedule starts. It waits for no run's work, so none can swallow a tick."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from perdure.activities.payloads import Firing, ScheduleRef
from perdure.activities.ticking import Ticking
from perdure.workflows.calling import call

_NOMINAL_TIME = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@workflow.defn
class Slot:
    @workflow.run
    async def run(self, schedule: ScheduleRef) -> str:
        fired = workflow.info().workflow_start_time
        slot = workflow.info().typed_search_attributes.get(_NOMINAL_TIME) or fired
        firing = Firing(schedule, slot.timestamp(), fired.timestamp())
        return await call(Ticking.tick, firing, "Run, skip or miss this slot")
