"""The activity by which a run with `for_each` starts its child runs, and waits for them."""

from temporalio import activity

from perdure.activities.context import ActivityGroup
from perdure.activities.payloads import ChildRef, ItemsProgress
from perdure.core.ids import RunId
from perdure.core.states import RunStatus
from perdure.effects import lifecycle
from perdure.schedules import lease
from perdure.schedules.for_each import parent
from perdure.store import items


class ItemActivities(ActivityGroup):
    @activity.defn
    async def next_item(self, run_id: RunId) -> ItemsProgress:
        """Once the run is sealed, it only sees to it that the children end."""
        context, dispatch = await self.worker.run_context(run_id), self.worker.dispatch
        run, children = await self.store.write(parent.advance, run_id, context.contract)
        if run.outcome:
            for child in children:
                child = await self.store.write(lifecycle.cancel_child, child.id, run.roll_back)
                await dispatch.start(child)
                if child.decisions > child.decisions_signalled:
                    await dispatch.wake(child)
            return ItemsProgress(is_over=not children)
        is_waiting = run.status is RunStatus.WAITING
        if is_waiting and (queued := await self.store.read(lease.next_in_line, run_id)):
            await dispatch.wake(queued)
        new = next((child for child in children if not (child.admitted_at or child.outcome)), None)
        start = ChildRef(new.id, new.contract, items.key_of(new)) if new else None
        return ItemsProgress(start, is_waiting=is_waiting)
