"""Has Temporal retry at once what a dead worker of this machine was doing.

Temporal would find out by itself, but only after the heartbeat time-out.
"""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from perdure.service import lease_holders
from perdure.service.temporal.dispatch import Dispatch, workflow_id
from perdure.store import runs

_STARTED = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
_AT_ONCE = timedelta(milliseconds=1)


async def retry_their_activities(dispatch: Dispatch) -> None:
    workflows = {workflow_id(run) for run in await dispatch.store.read(runs.running)}
    await asyncio.gather(*(_retry_in(dispatch.temporal, each) for each in workflows))


async def _retry_in(temporal: Client, workflow: str) -> bool:
    """Returns whether a dead worker had an activity of this workflow, or of one below it."""
    with suppress(RPCError):  # It has ended or moved on meanwhile, or the time-out will do it.
        found = (await temporal.get_workflow_handle(workflow).describe()).raw_description
        execution = found.workflow_execution_info.execution
        lost = [
            each.activity_id
            for each in found.pending_activities
            if each.state == _STARTED and _is_dead(each.last_worker_identity)
        ]
        if lost:
            await _forget_worker(temporal, execution)
        for activity_id in lost:
            handle = temporal.get_async_activity_handle(
                workflow_id=workflow, run_id=execution.run_id, activity_id=activity_id
            )
            await handle.fail(
                ApplicationError("Its worker died.", type="retry", next_retry_delay=_AT_ONCE)
            )
        below = [await _retry_in(temporal, child.workflow_id) for child in found.pending_children]
        if any(below):
            await _forget_worker(temporal, execution)
        return bool(lost) or any(below)
    return False


async def _forget_worker(temporal: Client, execution: WorkflowExecution) -> None:
    """The workflow's next task would otherwise wait for the worker that had it in memory."""
    request = ResetStickyTaskQueueRequest(namespace=temporal.namespace, execution=execution)
    await temporal.workflow_service.reset_sticky_task_queue(request)


def _is_dead(identity: str) -> bool:
    try:
        return lease_holders.is_gone(identity)
    except ValueError:  # Another kind of worker named itself so.
        return False
