"""The whole service is killed or frozen while slots come due."""

import os
import re
import signal
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from perdure.core.ids import random_id
from tests.support.home import Home
from tests.support.model_server import Gate, ModelServer, call, say
from tests.support.user import REQUIRED, User, states
from tests.support.waiting import wait_for

NOTE = {"steps": {"read_file": {"path": "."}}}
NOTICED = REQUIRED["consumer"] | {"deliver": "file:out/{run}.md"}

one_outage = pytest.mark.xdist_group("outage")


def slot(run):
    return datetime.fromisoformat(run["slot"])


@pytest.fixture(scope="module")
def outage(_temporal_fetched, tmp_path_factory):
    """One kill of the service, for longer than each limit of the jobs and runs that it meets."""
    home, done, never = Home(tmp_path_factory.mktemp("outage")), Gate(), Gate()

    def respond(request):
        if "Hang." in request.text:
            return say("Done.").held(never)
        if request.step == 0:
            return call("write_file", path=f"{random_id()}.txt", content="Good work.")
        return say("Done.").held(done)

    with ModelServer() as model, closing(home):
        model.respond = respond
        user = User(home, home.work, model)
        user.cli("config", "set", "OPENAI_API_KEY", user.env["OPENAI_API_KEY"])
        user.apply("often", trigger={"every": "10s"}, **NOTE)
        for name in ("strict", "also-strict"):
            trigger = {"every": "10s", "catch_up": "1s"}
            user.apply(name, trigger=trigger, consumer=NOTICED, **NOTE)
        user.runs("succeeded", at_least=1)
        limited = {"tools": "write_file", "budget": {"time": "28s"}}
        asking = {"ask": "write_file", "wait": "28s"}
        runs = {
            "working": user.start(name="working", authority={"alone": "write_file"}, **limited),
            "asking": user.start(name="asking", authority=asking, **limited),
            "hung": user.start(name="hung", outcome="Hang.", **limited),
        }
        wait_for(lambda: done.reached.is_set() and never.reached.is_set() and user.runs("waiting"))
        at = (datetime.now(UTC) + timedelta(seconds=15)).replace(microsecond=0)
        user.apply("once", trigger={"at": at.isoformat(), "catch_up": "0"}, **NOTE)
        home.close()
        killed = datetime.now(UTC)
        done.release()
        time.sleep(32)
        back = datetime.now(UTC)
        user.cli("up")
        yield SimpleNamespace(user=user, runs=runs, at=at, killed=killed, back=back)


@one_outage
def test_an_approval_does_not_expire_while_nobody_could_answer(outage):
    [approval] = outage.user.json("approvals", "list")
    outage.user.cli("approve", approval["id"])

    assert states(outage.user.wait(outage.runs["asking"])) == [("write_file", "done")]


@one_outage
def test_an_outage_does_not_count_against_the_time_budget_and_the_rest_does(outage):
    assert states(outage.user.wait(outage.runs["working"])) == [("write_file", "done")]
    assert outage.user.wait(outage.runs["hung"], code=1)["failure"]["layer"] == "budget"


@one_outage
def test_the_newest_slot_runs_the_rest_are_missed_and_a_one_shot_runs(outage):
    user = outage.user

    def ran(name, since):
        done = user.json("runs", "list", "--contract", name, "--status", "succeeded")
        return [run for run in done if slot(run) >= since]

    [once] = wait_for(lambda: ran("once", outage.at))
    wait_for(lambda: ran("often", outage.back))
    often = sorted(user.json("runs", "list", "--contract", "often"), key=slot)
    *older, _ = (run for run in often if outage.killed < slot(run) < outage.back)
    assert slot(once) == outage.at
    assert len(older) >= 2 and {run["status"] for run in older} == {"missed"}
    assert {slot(b) - slot(a) for a, b in pairwise(often)} == {timedelta(seconds=10)}


@one_outage
def test_a_consumer_gets_one_notice_for_all_slots_that_were_later_than_catch_up(outage):
    [notice] = wait_for(lambda: list(outage.user.work.glob("out/*.missed.md")))
    listed = outage.user.json("inbox", "--limit", "500")
    [item] = [item for item in listed if "missed" in item["kinds"]]

    for text in (notice.read_text(), item["notices"][0]):
        assert re.findall(r"backfill (\S+)", text) == ["also-strict", "strict"]
    command = re.search(r"perdure (schedules backfill strict .*)", item["notices"][0])[1]
    assert len(outage.user.json(*command.split())) >= 2


def test_a_slot_that_came_due_while_down_runs_once_however_often_it_restarts(home, model):
    user = User(home, home.work, model)
    user.cli("up")
    first = user.apply(trigger={"every": "20s"}, stop={"runs": 1}, **NOTE)["next"][0]
    home.close()
    wait_for(lambda: datetime.now(UTC) > datetime.fromisoformat(first))
    user.cli("up")
    [run] = user.runs("succeeded", at_least=1)
    home.close()
    user.cli("up")

    assert [each["id"] for each in user.runs("succeeded", "running")] == [run["id"]]


def test_status_and_doctor_report_a_schedule_that_a_frozen_worker_leaves_overdue(quick_home, model):
    user = User(quick_home, quick_home.work, model)
    user.apply(trigger={"every": "5s"}, enabled=False, **NOTE)
    assert user.json("status")["overdue"] == []
    user.cli("schedules", "resume", "job")
    os.kill(quick_home.supervisor_pid(), signal.SIGSTOP)  # Or it would replace the worker.
    quick_home.freeze_worker()
    try:
        wait_for(lambda: time.sleep(2) or user.json("status")["overdue"])
        assert "These are overdue: job" in user.cli("doctor", code=1).out
        for pid in (quick_home.worker_pid(), quick_home.supervisor_pid()):
            os.kill(pid, signal.SIGCONT)
        wait_for(lambda: not user.json("status")["overdue"])
    finally:
        user.cli("schedules", "delete", "job")
