import asyncio
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from perdure.core.ids import random_id
from perdure.service import dead_workers, lease_holders
from tests.support.waiting import eventually

HOUR = timedelta(hours=1)


@workflow.defn
class Parent:
    @workflow.run
    async def run(self) -> int:
        return await workflow.execute_child_workflow(Child.run)


@workflow.defn
class Child:
    @workflow.run
    async def run(self) -> int:
        return await workflow.execute_activity(
            "hang_once", start_to_close_timeout=HOUR, heartbeat_timeout=HOUR
        )


async def retried(address, identity):
    """The attempt that ends the activity, or None if the first one is left to go on."""
    temporal, name, attempts = await Client.connect(address), random_id(), []

    @activity.defn
    async def hang_once() -> int:
        attempts.append(activity.info().attempt)
        await asyncio.sleep(3600 if attempts == [1] else 0)
        return attempts[-1]

    async with Worker(
        temporal,
        task_queue=name,
        identity=identity,
        workflows=[Parent, Child],
        activities=[hang_once],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        run = await temporal.start_workflow(Parent.run, id=name, task_queue=name)
        await eventually(lambda: attempts)
        if await dead_workers.retry_in(temporal, name):
            return await asyncio.wait_for(run.result(), 60)
        await run.terminate()
        return None


async def test_a_dead_workers_activity_is_retried_long_before_its_time_out(temporal_address):
    own, pid, _, machine = lease_holders.new_holder().split(" ", 3)

    assert await retried(temporal_address, f"{own} {pid} earlier {machine}") == 2


async def test_a_live_or_unknown_workers_activity_is_left(temporal_address):
    own, pid, *_ = (live := lease_holders.new_holder()).split(" ")

    for identity in (live, f"{own} {pid} earlier another machine", "12@host"):
        assert await retried(temporal_address, identity) is None
