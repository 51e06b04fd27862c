"""Bare Temporal: a worker whose step is two empty activities. Other benchmarks start it."""

import asyncio
import sys
import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import SearchAttributeKey
from temporalio.worker import Worker

QUEUE = "floor"
SLOT = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@activity.defn
async def tick() -> float:
    return time.time()


@workflow.defn
class Floor:
    @workflow.run
    async def run(self, steps: int) -> list[float]:
        """When each step began."""
        limit = timedelta(minutes=1)
        began = []
        for _ in range(steps):
            began.append(await workflow.execute_activity(tick, start_to_close_timeout=limit))
            await workflow.execute_activity(tick, start_to_close_timeout=limit)
        return began


@activity.defn
async def note(slot: float) -> None:
    print(time.time() - slot, flush=True)


@workflow.defn
class Scheduled:
    @workflow.run
    async def run(self) -> None:
        """Prints how long after its slot its first activity ran."""
        slot = workflow.info().typed_search_attributes[SLOT].timestamp()
        await workflow.execute_activity(note, slot, start_to_close_timeout=timedelta(minutes=1))


async def empty_activities(count):
    for _ in range(count):
        await workflow.execute_activity(tick, start_to_close_timeout=timedelta(minutes=1))


@activity.defn
async def start_run(slot: float) -> None:
    name = f"{activity.info().workflow_id}/run"
    await activity.client().start_workflow(EmptyRun.run, slot, id=name, task_queue=QUEUE)


@workflow.defn
class EmptySlot:
    """With the next two, it has the workflows and activities of a scheduled run, all empty."""

    @workflow.run
    async def run(self) -> None:
        slot = workflow.info().typed_search_attributes[SLOT].timestamp()
        await workflow.execute_activity(
            start_run, slot, start_to_close_timeout=timedelta(minutes=1)
        )


@workflow.defn
class EmptyRun:
    @workflow.run
    async def run(self, slot: float) -> None:
        await empty_activities(2)
        await workflow.execute_child_workflow(EmptyTurn.run, slot)
        await empty_activities(4)


@workflow.defn
class EmptyTurn:
    @workflow.run
    async def run(self, slot: float) -> None:
        await workflow.execute_activity(note, slot, start_to_close_timeout=timedelta(minutes=1))


async def main(address):
    temporal = await Client.connect(address)
    await Worker(
        temporal,
        task_queue=QUEUE,
        workflows=[Floor, Scheduled, EmptySlot, EmptyRun, EmptyTurn],
        activities=[tick, note, start_run],
    ).run()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
