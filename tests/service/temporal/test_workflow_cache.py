from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from perdure.core.ids import random_id
from perdure.service.temporal.workflow_cache import WorkflowCache
from tests.support.waiting import eventually

LOADED = set()


@workflow.defn
class Waiting:
    @workflow.run
    async def run(self) -> None:
        LOADED.add(name := workflow.info().workflow_id)
        try:
            await workflow.wait_condition(lambda: False)
        finally:
            LOADED.remove(name)


async def test_a_workflow_that_ended_elsewhere_is_dropped_and_an_open_one_stays(temporal_address):
    temporal, queue = await Client.connect(temporal_address), random_id()
    runner = UnsandboxedWorkflowRunner()
    worker = Worker(temporal, task_queue=queue, workflows=[Waiting], workflow_runner=runner)
    cache = WorkflowCache(worker)
    async with worker:
        waiting, ended = [
            await temporal.start_workflow(Waiting.run, id=random_id(), task_queue=queue)
            for _ in range(2)
        ]
        for each in (waiting, ended):  # Its first task is over once the history says so.
            async for event in each.fetch_history_events(wait_new_event=True):
                if event.HasField("workflow_task_completed_event_attributes"):
                    break
        await ended.terminate()
        await cache.sweep()
        assert {waiting.id, ended.id} == LOADED

        await cache.sweep()

        await eventually(lambda: ended.id not in LOADED)
        assert {waiting.id} == LOADED
        await waiting.terminate()
