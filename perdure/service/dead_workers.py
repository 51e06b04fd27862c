"""Has Temporal retry at once what a dead worker of this machine was doing.

Temporal would find out by itself, but only after the heartbeat time-out.
"""

import asyncio
from contextlib import suppress
from datetime import UTC, timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from perdure.core.clock import now
from perdure.service import lease_holders
from perdure.service.supervisor.locks import locked
from perdure.service.temporal.dispatch import Dispatch, workflow_id
from perdure.service.temporal.rpc import unless_gone
from perdure.store import runs

_STARTED = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
_AT_ONCE = timedelta(milliseconds=1)
_MARGIN = timedelta(seconds=0.5)
_MOST_SECONDS = 3


async def retry_their_activities(dispatch: Dispatch) -> None:
    """Temporal fails an activity by its id, whichever attempt is running by then.

    So that this is not a live worker's, one worker at a time does it, before it takes any work.
    """
    workflows = {workflow_id(run) for run in await dispatch.store.read(runs.running)}
    lock = dispatch.settings.folder("service") / "dead-workers.lock"
    with suppress(TimeoutError):
        async with asyncio.timeout(_MOST_SECONDS), locked(lock):
            await asyncio.gather(*(retry_in(dispatch.temporal, each) for each in workflows))


async def retry_in(temporal: Client, workflow: str) -> bool:
    """Returns whether a dead worker had an activity of this workflow, or of one below it."""
    if not (found := await unless_gone(temporal.get_workflow_handle(workflow).describe())):
        return False
    pending = found.raw_description
    execution = pending.workflow_execution_info.execution
    if lost := [each for each in pending.pending_activities if _is_lost(each)]:
        await unless_gone(_reset_sticky_queue(temporal, execution))
    for each in filter(_is_far_from_time_out, lost):
        handle = temporal.get_async_activity_handle(
            workflow_id=workflow, run_id=execution.run_id, activity_id=each.activity_id
        )
        failure = ApplicationError("Its worker died.", type="retry", next_retry_delay=_AT_ONCE)
        await unless_gone(handle.fail(failure))
    below = [await retry_in(temporal, child.workflow_id) for child in pending.pending_children]
    if any(below):
        await unless_gone(_reset_sticky_queue(temporal, execution))
    return bool(lost) or any(below)


def _is_far_from_time_out(activity: PendingActivityInfo) -> bool:
    """Otherwise Temporal may be giving it to a live worker at this moment."""
    signs = activity.last_started_time, activity.last_heartbeat_time
    silence = now() - max(each.ToDatetime(UTC) for each in signs)
    return silence < activity.activity_options.heartbeat_timeout.ToTimedelta() - _MARGIN


async def _reset_sticky_queue(temporal: Client, execution: WorkflowExecution) -> None:
    """The workflow's next task would otherwise wait for the worker that had it in memory."""
    request = ResetStickyTaskQueueRequest(namespace=temporal.namespace, execution=execution)
    await temporal.workflow_service.reset_sticky_task_queue(request)


def _is_lost(activity: PendingActivityInfo) -> bool:
    try:
        return activity.state == _STARTED and lease_holders.is_gone(activity.last_worker_identity)
    except ValueError:  # Another kind of worker named itself so.
        return False
