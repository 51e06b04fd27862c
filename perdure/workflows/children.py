"""Child workflows, and what becomes of their errors."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.exceptions import (
    ApplicationError,
    WorkflowAlreadyStartedError,
    is_cancelled_exception,
)

from perdure.activities.payloads import CANCELLED_IN_TEMPORAL, AbortRequest
from perdure.activities.run.start import StartActivities
from perdure.core.errors import Layer
from perdure.core.ids import RunId
from perdure.workflows.base import call

A = TypeVar("A")
R = TypeVar("R")


async def child(run: Callable[[Any, A], Awaitable[R]], start: A, child_id: str, summary: str) -> R:
    while True:
        try:
            return await workflow.execute_child_workflow(
                run,
                start,
                id=child_id,
                static_summary=summary,
                # By default a child that finishes first swallows the cancel, and the run goes on.
                cancellation_type=workflow.ChildWorkflowCancellationType.TRY_CANCEL,
            )
        except WorkflowAlreadyStartedError:
            # After a reset the earlier child may live on. The new one resumes from its rows.
            await call(StartActivities.take_over, child_id, "End the earlier child workflow")


async def uncancellable(work: Awaitable[R]) -> R:
    task = asyncio.ensure_future(work)
    while True:
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if task.done():
                return task.result()


def abort_for(run_id: RunId, error: BaseException) -> AbortRequest:
    if is_cancelled_exception(error):
        return AbortRequest(run_id, None, CANCELLED_IN_TEMPORAL)
    while error.__cause__ and not isinstance(error, ApplicationError):
        error = error.__cause__
    if isinstance(error, ApplicationError) and error.type in list(Layer):
        return AbortRequest(run_id, error.type, error.message)
    return AbortRequest(run_id, Layer.RUNTIME, f"{type(error).__name__}: {error}"[:2000])
