"""Drops from a worker's cache the workflows that ended at another worker, or were terminated.

Temporal does not tell a worker of those, so each would stay until the cache is full. The SDK has
no public way to list or to evict them.
"""

import asyncio
from contextlib import suppress

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError
from temporalio.worker import Worker

from perdure.service.temporal.rpc import unless_gone

_SECONDS_BETWEEN_SWEEPS = 10


class WorkflowCache:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._ages: dict[str, int] = {}
        """For each cached execution, how many sweeps have found it again."""

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
            with suppress(RPCError):
                await self.sweep()

    async def sweep(self) -> None:
        """Asks about a workflow after 1, 2, 4, … sweeps, so one that waits long costs little."""
        workflows = self._worker._workflow_worker
        cached = workflows._running_workflows if workflows else {}
        ids = {execution: each.workflow_id for execution, each in cached.items()}
        self._ages = {execution: self._ages.get(execution, -1) + 1 for execution in ids}
        for execution, age in self._ages.items():
            if age.bit_count() == 1:
                handle = self._worker.client.get_workflow_handle(ids[execution], run_id=execution)
                found = await unless_gone(handle.describe())
                if found is None or found.status is not WorkflowExecutionStatus.RUNNING:
                    self._worker._bridge_worker.request_workflow_eviction(execution)
