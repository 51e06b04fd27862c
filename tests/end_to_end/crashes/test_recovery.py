"""Lost messages, a store that is away, a slow receiver, and time that runs out."""

import asyncio
from unittest.mock import AsyncMock, patch

import pytest
import pytest_asyncio

from perdure.core.clock import now
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import effects
from tests.support.model_server import Gate, say
from tests.support.rig import LONG_COMMAND, SANDBOXED, is_gone, reached, ticket
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("mending")

BUDGET = {"time": "20s"}


async def test_the_janitor_starts_a_run_whose_workflow_never_started(rig):
    with patch.object(Dispatch, "start", AsyncMock()):
        job = await rig.job(ticket("opaque"), "Done.").start()

    assert (await job.closed()).status == "succeeded"
    assert job.created == ["opaque"]


async def test_the_janitor_wakes_a_run_whose_approval_was_not_signalled(rig):
    job = await rig.job(ticket("opaque"), "Done.", authority={"ask": "opaque"}).start()
    approval = await job.approval()
    await job.waits_for("to approve")
    with patch.object(Dispatch, "wake", AsyncMock()):
        await rig.client.approvals.answer(approval.id, approved=True)

    assert (await job.closed()).status == "succeeded"
    assert job.created == ["opaque"]


async def test_a_result_outlasts_a_store_that_is_away(rig):
    job = rig.job(ticket("opaque"), "Done.", timeout="10s")
    outage = rig.worker.seam(job, "act", "before", "done", outage=True)
    await job.start()
    await reached(outage)
    outage.release()

    assert (await job.at_rest()).status == "succeeded"
    assert job.created == ["opaque"]


async def test_the_last_resend_waits_until_the_receiver_has_had_its_time(rig):
    job = rig.job(ticket("keyed"), "Done.", timeout="4s", budget={"retries": 1})
    slow = job.tickets.hold("POST /tickets")
    resend = rig.worker.seam(job, "act", "before", "readmit")
    await job.start()
    await reached(resend)

    [claim] = await rig.client.store.read(effects.of_run, job.id)
    assert claim.deadline <= now()
    slow.release()
    await eventually(slow.finished.is_set)
    resend.release()

    assert (await job.at_rest()).status == "succeeded"
    assert job.created == ["keyed"]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def on_the_clock(rig):
    """Three runs whose budgets pass together: what each one is held up by, and the run."""
    hung = Gate()
    asking = rig.job(ticket("opaque"), "Done.", budget=BUDGET, authority={"ask": "opaque"})
    thinking = rig.job(ticket("opaque"), say("Done.").held(hung), budget=BUDGET)
    running = rig.job(ticket("opaque"), LONG_COMMAND, budget=BUDGET, authority=SANDBOXED)
    approval = await (await asking.start()).approval()
    await asyncio.gather(thinking.start(), running.start())
    return {
        "person": (approval, asking),
        "model": (hung, thinking),
        "command": (await running.command_started(), running),
    }


async def test_the_time_budget_stops_a_hung_model_call_and_compensates(on_the_clock):
    hung, job = on_the_clock["model"]

    assert (await job.closed()).failure.layer == "budget"
    await eventually(hung.abandoned.is_set)
    assert job.created == job.undone == ["opaque"]


async def test_the_time_budget_stops_a_command_and_compensates(on_the_clock):
    command, job = on_the_clock["command"]

    assert (await job.closed()).failure.layer == "budget"
    assert is_gone(command)
    assert not (job.folder / "work.txt").exists()
    assert job.created == job.undone == ["opaque"]


async def test_the_time_budget_does_not_count_waiting_for_a_person(rig, on_the_clock):
    approval, job = on_the_clock["person"]
    _, started_later = on_the_clock["model"]
    assert (await started_later.closed()).failure.layer == "budget"

    await rig.client.approvals.answer(approval.id, approved=True)

    assert (await job.closed()).status == "succeeded"
    assert job.created == ["opaque"]
