"""The processes of a user's own service are killed and stopped in mid-run."""

import asyncio
import os
import signal

import pytest

from tests.support.model_server import Gate, attempts, say
from tests.support.rig import LONG_COMMAND, Rig, is_gone, reached, ticket
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("service")


@pytest.fixture(scope="module")
def rig(_temporal_fetched, tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("service")) as rig:
        rig.home.cli("up")
        yield rig


async def test_killing_the_command_loses_nothing(rig):
    job = rig.job(ticket("opaque"), "Done.")
    in_flight = job.tickets.hold("POST /plain/tickets", after=True)
    command = rig.home.spawn("run", job.file)
    await reached(in_flight)

    os.killpg(command.pid, signal.SIGKILL)
    command.wait()
    in_flight.release()

    [run] = await rig.client.runs.newest(contract=job.name, limit=2)
    job.id = run.id
    assert (await job.closed()).status == "succeeded"
    assert (job.created, job.asked, job.delivered) == (["opaque"], [0, 1], ["Done.\n"])


async def test_killing_the_server_loses_nothing(rig):
    job = rig.job(ticket("opaque", "first"), ticket("opaque", "second"), "Done.")
    in_flight = job.tickets.hold("POST /plain/tickets", nth=2, after=True)
    await job.start()
    await reached(in_flight)

    os.kill(rig.home.server_pid(), signal.SIGKILL)
    in_flight.release()

    assert (await job.closed()).status == "succeeded"
    assert (job.created, job.delivered) == (["first", "second"], ["Done.\n"])
    assert (job.asked.count(0), job.asked.count(1)) == (1, 1)


async def test_sigterm_lets_an_effect_finish_and_the_next_worker_resumes(rig):
    hung = Gate()
    thinking = rig.job(ticket("opaque"), attempts(say("Done.").held(hung), "Done."))
    acting = rig.job(ticket("opaque"), "Done.")
    in_flight = acting.tickets.hold("POST /plain/tickets")
    await asyncio.gather(thinking.start(), acting.start(), reached(hung), reached(in_flight))

    os.kill(rig.home.worker_pid(), signal.SIGTERM)
    await eventually(lambda: "The worker drains" in rig.home.logs())
    in_flight.release()

    for job in (acting, thinking):
        assert (await job.at_rest()).status == "succeeded"
        assert (job.created, job.asked.count(0)) == (["opaque"], 1)


async def test_a_pending_approval_survives_down_and_up_and_works_once(rig):
    job = rig.job(ticket("opaque"), ticket("opaque"), "Done.", authority={"ask": "opaque"})
    approval = await (await job.start()).approval()

    rig.home.cli("down")
    rig.home.cli("up")
    assert job.created == []
    rig.home.cli("approve", approval.id)

    again = await job.approval()
    await rig.client.approvals.answer(approval.id, approved=True)
    assert (await job.approval()).id == again.id != approval.id
    await rig.client.approvals.answer(again.id, approved=False)
    assert (await job.closed()).status == "succeeded"
    assert job.created == ["opaque"]


async def test_a_command_that_a_killed_worker_left_is_reaped_and_is_in_doubt(rig):
    job = await rig.job(LONG_COMMAND, "Done.").start()
    command = await job.command_started()

    os.kill(rig.home.worker_pid(), signal.SIGKILL)

    assert (await job.at_rest()).status == "waiting"
    assert is_gone(command)
    [doubt] = await job.doubts()
    assert (doubt.tool, job.asked) == ("terminal", [0])
    rig.home.cli("effects", "resolve", doubt.id, "--happened")
    assert (await job.closed()).status == "succeeded"
    assert (job.folder / "work.txt").read_text() == "ran\n"
