"""How workflows run activities and child workflows, and how they wait between them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    WorkflowAlreadyStartedError,
    is_cancelled_exception,
)

from perdure.activities.payloads import (
    CANCELLED_IN_TEMPORAL,
    SIGN_IN_NEEDED,
    AbortRequest,
    CountedTime,
    Periods,
    Progress,
)
from perdure.activities.run.outage_time import OutageActivities
from perdure.activities.run.start import StartActivities
from perdure.core.errors import Layer
from perdure.core.ids import RunId
from perdure.workflows.clock import Clock, TimeLeft

A = TypeVar("A")
R = TypeVar("R")

HEARTBEAT_TIMEOUT = timedelta(seconds=5)
"""How long a dead worker goes unnoticed. With less, a busy worker would be taken for dead."""

# Only a lost worker, an unreachable store or a provider's temporary error is retried. Activities
# limit the last kind themselves, and the run's time budget limits the others.
_RETRIES = RetryPolicy(timedelta(seconds=0.5), maximum_interval=timedelta(seconds=10))
_NO_LIMIT = timedelta(days=365)
_LONGEST_POLL = 30
_LONG_HISTORY = 3000


async def run_activity(activity: Callable[[Any, A], Awaitable[R]], argument: A, summary: str) -> R:
    return await _after_any_sign_in(
        lambda: workflow.execute_activity_method(
            activity,
            argument,
            summary=summary,
            start_to_close_timeout=_NO_LIMIT,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_RETRIES,
        )
    )


async def run_local_activity(
    activity: Callable[[Any, A], Awaitable[R]], argument: A, summary: str
) -> R:
    """Only for a short read. It has no heartbeat, and delays signals and timers."""
    return await _after_any_sign_in(
        lambda: workflow.execute_local_activity_method(
            activity,
            argument,
            summary=summary,
            start_to_close_timeout=_NO_LIMIT,
            retry_policy=_RETRIES,
        )
    )


async def _after_any_sign_in(start: Callable[[], Awaitable[R]]) -> R:
    """Starts an activity. If it needs a sign-in, stops the clock, waits, and starts it anew."""
    if not isinstance(own := workflow.instance(), WakeableWorkflow):
        return await start()
    while True:
        wakes = own.wakes
        try:
            return await start()
        except (ActivityError, ApplicationError) as error:
            need = error.cause if isinstance(error, ActivityError) else error
            if not (isinstance(need, ApplicationError) and need.type == SIGN_IN_NEEDED):
                raise
        with own.clock.stopped():
            await own.sleep_unless_woken(need.details[0], f"Wait for {need.message}", wakes)


async def gather_all(calls: list[Awaitable[R]]) -> list[R]:
    """Runs the calls at the same time. Waits for all of them before it raises the first error."""
    if len(calls) == 1:
        return [await calls[0]]
    tasks = [asyncio.ensure_future(each) for each in calls]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


def history_is_long(events: int = _LONG_HISTORY) -> bool:
    info = workflow.info()
    return info.is_continue_as_new_suggested() or info.get_current_history_length() > events


class WakeableWorkflow:
    """A workflow whose activities may ask it to wait."""

    def __init__(self, left: TimeLeft | None = None) -> None:
        self.clock = Clock(left or TimeLeft(0))
        self.wakes = 0

    @workflow.signal
    def wake(self) -> None:
        """Makes a waiting activity read the store again. It has no data that could be forged."""
        self.wakes += 1

    async def within_budget(self, run_id: RunId, work: Awaitable[R]) -> R:
        def downtime(periods: Periods) -> Awaitable[float]:
            return run_activity(
                OutageActivities.downtime, CountedTime(run_id, periods), "Measure outages"
            )

        return await self.clock.limit(work, downtime)

    async def poll_activity(
        self,
        activity: Callable[[Any, A], Awaitable[Progress]],
        argument: A,
        summary: str,
        *,
        is_local: bool = False,
    ) -> Progress:
        """Calls the activity until it no longer asks for a pause."""
        for tries in count():
            wakes = self.wakes
            run = run_local_activity if is_local else run_activity
            progress = await run(activity, argument, summary)
            if (pause := progress.pause) is None:
                break
            seconds = pause.seconds
            if pause.poll:
                seconds = min(seconds, 2 ** min(tries - 1, 10), _LONGEST_POLL)
            workflow.set_current_details(f"Waiting for {pause.why}.")
            with self.clock.stopped() if pause.for_person else nullcontext():
                await self.sleep_unless_woken(seconds, f"Wait for {pause.why}", wakes)
            workflow.set_current_details(summary)
        return progress

    async def sleep_unless_woken(
        self, seconds: float, summary: str, seen: int | None = None
    ) -> None:
        wakes = self.wakes if seen is None else seen
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self.wakes != wakes, timeout=max(seconds, 0.1), timeout_summary=summary
            )


async def run_child(
    run: Callable[[Any, A], Awaitable[R]], start: A, child_id: str, summary: str
) -> R:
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
            await run_activity(
                StartActivities.terminate_stale_child, child_id, "End the earlier child workflow"
            )


async def uncancellable(work: Awaitable[R]) -> R:
    task = asyncio.ensure_future(work)
    while True:
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if task.done():
                return task.result()


def abort_request(run_id: RunId, error: BaseException) -> AbortRequest:
    if is_cancelled_exception(error):
        return AbortRequest(run_id, None, CANCELLED_IN_TEMPORAL)
    while error.__cause__ and not isinstance(error, ApplicationError):
        error = error.__cause__
    if isinstance(error, ApplicationError) and error.type in list(Layer):
        return AbortRequest(run_id, error.type, error.message)
    return AbortRequest(run_id, Layer.RUNTIME, f"{type(error).__name__}: {error}"[:2000])
