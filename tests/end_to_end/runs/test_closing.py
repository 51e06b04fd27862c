"""A run closes, even if a part of its clean-up hangs."""

import asyncio
from dataclasses import replace

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from perdure.activities.context import RunContext, WorkerContext
from perdure.activities.interceptor import HeartbeatInterceptor
from perdure.activities.run import closing_limits, worktrees
from perdure.activities.run.end import EndActivities
from perdure.core.states import RunStatus
from perdure.effects import file_summary


async def hang(*_):
    await asyncio.Event().wait()


@pytest.fixture(autouse=True)
def _short_limits(monkeypatch):
    for name in ("SECONDS_FOR_TOOLS", "SECONDS_FOR_FILES", "SECONDS_FOR_AN_ACTIVITY"):
        monkeypatch.setattr(closing_limits, name, 0.01)


async def test_clean_up_that_hangs_is_given_up_and_the_report_is_still_sent(
    books, store, store_settings, monkeypatch
):
    for owner, name in ((RunContext, "close_tools"), (file_summary, "store"), (worktrees, "close")):
        monkeypatch.setattr(owner, name, hang)
    job = books.start(consumer={"name": "a", "decides": "b", "deliver": ["file:report.md"]})
    job.seal(RunStatus.SUCCEEDED)

    closing = await EndActivities(WorkerContext(store_settings, store, dispatch=None)).plan_closing(
        job.id
    )

    assert [mail.topic for mail in closing.deliveries] == ["report"]
    assert sum("was given up" in note for note in job.notes()) == 3


async def test_a_closing_activity_that_hangs_fails_for_good(store, store_settings, books):
    """Its workflow then ends, and the janitor closes the run."""

    class Hanging(ActivityInboundInterceptor):
        execute_activity = hang

    guarded = HeartbeatInterceptor(store_settings, store).intercept_activity(Hanging(None))
    environment = ActivityEnvironment()
    environment.info = replace(environment.info, activity_type="close")
    request = ExecuteActivityInput(hang, [books.start().id], None, {})

    with pytest.raises(ApplicationError, match="Closing took over") as raised:
        await environment.run(guarded.execute_activity, request)
    assert raised.value.non_retryable
