"""Starts a child workflow for each item of `for_each`. The rows say which is next, and when.

A child outlives its parent's workflow, which may continue as new, be reset or be lost.

The parent stores a feed's new items as it counts them seen, so that no later failure can lose one.
It reads an item's state from its latest run, so that no second record can disagree with the run.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from perdure.activities.payloads import ChildRef
from perdure.activities.run.items import ItemActivities
from perdure.core.ids import RunId
from perdure.workflows import names
from perdure.workflows.base import WakeableWorkflow, history_is_long, run_activity

_LONG_HISTORY = 1000
_LONGEST_POLL = 30
_WHILE_A_PERSON_DECIDES = 3600
"""An answer wakes the workflow, so this only makes up for a lost signal."""


async def run_items(parent: WakeableWorkflow, run_id: RunId, *, is_closing: bool) -> None:
    """Returns when the run is sealed and all of its children have closed."""
    polls = 0
    while True:
        wakes = parent.wakes
        progress = await run_activity(ItemActivities.next_item, run_id, "Look at the items")
        if progress.is_over:
            return
        polls = 0 if progress.start else polls + 1
        if progress.start:
            workflow.set_current_details(f"Item {progress.start.key}: see the child workflow.")
            await _start(progress.start, lambda _: parent.wake())
        seconds = min(2 ** min(polls, 10), _LONGEST_POLL)
        if progress.is_waiting:
            seconds = _WHILE_A_PERSON_DECIDES
        await parent.sleep_unless_woken(seconds, "Wait for an item", wakes)
        if not is_closing and workflow.cancellation_reason() is not None:
            raise asyncio.CancelledError  # The SDK drops one that arrives with a result.
        if not is_closing and history_is_long(_LONG_HISTORY):
            workflow.continue_as_new(run_id)


async def _start(child: ChildRef, on_end: Callable[[Any], None]) -> None:
    with suppress(WorkflowAlreadyStartedError):
        handle = await workflow.start_child_workflow(
            workflow.info().workflow_type,
            child.run_id,
            id=names.contract_run(child.contract, child.run_id),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
            search_attributes=workflow.info().typed_search_attributes,
            static_summary=f"Item {child.key}",
        )
        # Its outcome is in its row. Fetching the exception keeps asyncio from logging it.
        handle.add_done_callback(lambda task: on_end(task.cancelled() or task.exception()))
