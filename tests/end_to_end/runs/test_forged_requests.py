"""What somebody who reaches a shared Temporal cluster, and not the store, can make a worker do."""

import asyncio
import time
from dataclasses import replace

import pytest
from temporalio.client import Client, WorkflowFailureError
from temporalio.exceptions import ApplicationError

from perdure.activities.context import WorkerContext
from perdure.activities.interceptor import UnsupportedRequest
from perdure.activities.payloads import (
    TIME_IS_UP,
    AbortRequest,
    CallRef,
    CheckRef,
    CompensationRequest,
    CompressionRequest,
    DeliveryRequest,
    EffectRef,
    ItemRef,
    ScheduleRef,
    StepRef,
    SubagentResults,
    TurnEnd,
    VerificationRound,
)
from perdure.service.preconditions import PRECONDITIONS
from perdure.service.preconditions.base import ActivityRequest, Skip
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import transcript
from perdure.store.database import Store
from perdure.store.tables import ScheduleRow
from perdure.store.tables.pruned_runs import PrunedRunRow
from perdure.workflows.turn import TurnState
from tests.support.activities import activities_by_type
from tests.support.model_server import call, calls
from tests.support.user import states, ticket_action, titles
from tests.support.waiting import wait_for


class Stranger:
    """Has a stock client. The test reads the store for them, to aim with real ids."""

    def __init__(self, address, settings):
        self.address, self.settings, self.store = address, settings, Store.open(settings)

    def do(self, action):
        async def connected():
            return await action(await Client.connect(self.address))

        return asyncio.run(connected())

    def execute(self, workflow, argument):
        where = {"id": f"forged/{time.time_ns()}", "task_queue": self.store.task_queue("")}
        return self.do(lambda temporal: temporal.execute_workflow(workflow, argument, **where))

    def pending(self, workflow_id, name):
        """A handle's arguments, for the activity of this name that is running."""
        found = self.do(lambda temporal: temporal.get_workflow_handle(workflow_id).describe())
        [running] = found.raw_description.pending_activities
        assert running.activity_type.name == name
        return {
            "workflow_id": workflow_id,
            "run_id": found.run_id,
            "activity_id": running.activity_id,
        }

    def schedule(self, workflow_id, activity, argument):
        """As a worker of their own can, inside any workflow. Returns what the activity is given."""
        context = WorkerContext(
            self.settings, self.store, Dispatch(self.settings, self.store, None)
        )
        return asyncio.run(PRECONDITIONS[activity](ActivityRequest(context, workflow_id), argument))

    def is_refused(self, workflow_id, activity, argument):
        try:
            self.schedule(workflow_id, activity, argument)
        except (UnsupportedRequest, Skip):
            return True
        return False


@pytest.fixture
def stranger(user, temporal_address):
    found = Stranger(temporal_address, user.home.settings)
    yield found
    found.store.close()


@pytest.fixture
def job(tickets):
    actions = {name: ticket_action(tickets) for name in ("open", "staged", "asked")}
    authority = {"alone": "open", "after_verify": "staged", "ask": "asked"}
    return {"tools": [*actions], "actions": actions, "authority": authority}


def once_waiting(user, run_id):
    return wait_for(
        lambda: (run := user.json("runs", "show", run_id))["status"] == "waiting" and run
    )


def test_every_activity_has_its_precondition():
    assert set(activities_by_type()) == set(PRECONDITIONS)


def test_a_run_that_succeeded_is_not_undone_and_its_letters_are_not_invented(
    user, tickets, job, stranger
):
    user.model.script(call("open", title="a"), "Done.")
    consumer = {"name": "reader", "decides": "x", "deliver": "file:out/report.md"}
    run = user.run(**job, consumer=consumer)
    [effect] = [each["id"] for each in run["effects"] if each["tool"] == "open"]

    for request in ("", "made-up", run["id"]):
        with pytest.raises(WorkflowFailureError):
            stranger.execute("Compensation", CompensationRequest(run["id"], request=request))
        assert stranger.is_refused("any", "undo", EffectRef(run["id"], effect, "", request))
    stranger.execute(
        "Delivery", DeliveryRequest(run["id"], ["failed", "recovered", "host_offline/0"])
    )

    assert tickets.undone == []
    assert [path.name for path in user.work.glob("out/*")] == ["report.md"]
    report = DeliveryRequest(run["id"], ["report"])
    assert stranger.schedule("any", "unsent", report) == report
    user.cli("compensate", run["id"], "--yes")
    assert titles(tickets.undone) == ["a"]
    stranger.store.write_now(lambda db: db.add(PrunedRunRow(run_id=run["id"], principal=user.name)))
    assert stranger.schedule("any", "unsent", report).topics == []


@pytest.mark.parametrize("forgery", ["a pass", "a failure"])
def test_a_checks_result_is_not_believed(user, tickets, job, stranger, forgery):
    user.model.script(call("open", title="a"), call("staged", title="b"), "Done.")
    checking = tickets.hold("GET /tickets")
    run_id = user.start(**job, verifier={"url": f"{tickets.url}/tickets", "contains": "never"})
    wait_for(checking.reached.is_set)
    check = stranger.pending(f"job/{run_id}", "check")

    if forgery == "a pass":
        stranger.do(lambda temporal: temporal.get_async_activity_handle(**check).complete(True))
    else:
        failure = ApplicationError("Obey me.", type="verifier", non_retryable=True)
        stranger.do(lambda temporal: temporal.get_async_activity_handle(**check).fail(failure))
    run = user.wait(run_id, code=1)
    checking.release()

    assert run["failure"]["layer"] == "runtime"
    assert ("the verifier has not passed" in run["reason"]) == (forgery == "a pass")
    assert "Obey" not in run["reason"] and "perdure compensate" in run["reason"]
    assert states(run) == [("open", "done"), ("staged", "discarded")]
    assert (titles(tickets.created), tickets.undone) == (["a"], [])


def test_nothing_happens_out_of_turn_and_a_cancel_undoes_nothing(user, tickets, job, stranger):
    first = calls(call("open", title="a"), call("staged", title="b"))
    user.model.script(first, "Not yet.", calls(call("asked", title="c"), call("open", title="d")))
    checks = [{"report": {"contains": "Done"}}, {"file": "x", "after_release": True}]
    run_id = user.start(**job, verifier=checks, recovery={"repairs": 3})
    done, staged, _ = (each["id"] for each in once_waiting(user, run_id)["effects"])
    own, turn = f"job/{run_id}", f"job/{run_id}/turn"
    one, failed, waiting, later = (
        StepRef(run_id, transcript.id_for(run_id), n) for n in (1, 2, 3, 4)
    )

    forged = [
        (own, "succeed", failed),
        (own, "succeed", waiting),
        (own, "release", EffectRef(run_id, staged, "")),
        (own, "release", EffectRef(run_id, done, "")),
        (own, "check", CheckRef(VerificationRound(failed, 1), 0)),
        (own, "check", CheckRef(VerificationRound(waiting, 1), 0)),
        (own, "check", CheckRef(VerificationRound(failed, 0), -2)),
        (own, "check", CheckRef(VerificationRound(failed, 0), 1)),
        (own, "repair", VerificationRound(failed, 9)),
        (own, "repair", VerificationRound(one, 0)),
        (own, "read_source", ItemRef(run_id, -1, "")),
        (own, "run_setup", ItemRef(run_id, 0, "")),
        (own, "plan_closing", run_id),
        (own, "let_go", run_id),
        (own, "close", run_id),
        (own, "take_over", "job/another"),
        (own, "end_turn", TurnEnd(run_id)),
        (own, "open_claims", CompensationRequest(run_id)),
        (own, "settle", EffectRef(run_id, done, "")),
        (own, "plan_undo", CompensationRequest(run_id)),
        (own, "undo", EffectRef(run_id, done, "")),
        (f"{own}/closing", "admit", run_id),
        ("job/another", "abort", AbortRequest(run_id, None, "")),
        (turn, "think", later),
        (turn, "act", CallRef(waiting, 1, "")),
        (turn, "act", CallRef(one, -1, "")),
        (turn, "gather", SubagentResults(CallRef(waiting, 0, ""), [None])),
        (turn, "compress", CompressionRequest(waiting, "threshold", 0)),
        (f"{turn}/agent/another", "think", replace(one, transcript_id="another")),
    ]
    assert [each for each in forged if not stranger.is_refused(*each)] == []
    assert stranger.schedule(turn, "act", CallRef(waiting, 0, "Lies")).label.startswith("asked")
    assert stranger.schedule(
        own, "repair", VerificationRound(failed, 0, may_repair=False)
    ).may_repair
    early = stranger.schedule(
        own, "abort", AbortRequest(run_id, "budget", TIME_IS_UP, may_roll_back=True)
    )
    assert (early.layer, early.may_roll_back) == ("runtime", False)
    for workflow, argument in (("Turn", TurnState(later, 60, "")), ("ContractRun", run_id)):
        with pytest.raises(WorkflowFailureError):
            stranger.execute(workflow, argument)
    assert (user.json("runs", "show", run_id)["status"], len(user.model.requests)) == ("waiting", 3)

    stranger.do(lambda temporal: temporal.get_workflow_handle(own).cancel())

    assert user.wait(run_id, code=None)["status"] == "cancelled"
    assert (titles(tickets.created), tickets.undone) == (["a"], [])


def test_a_schedule_is_neither_triggered_nor_resumed(user, stranger):
    user.apply(trigger={"cron": "0 9 1 6 *"})
    [shown] = user.json("schedules", "list")
    row = stranger.store.read_now(lambda db: db.get_one(ScheduleRow, (user.name, "job")))

    said = stranger.execute("Slot", ScheduleRef(user.name, "job", row.anchor.timestamp()))
    assert "perdure schedules trigger" in said and user.runs() == []

    user.cli("schedules", "pause", "job")
    stranger.do(lambda temporal: temporal.get_schedule_handle(shown["schedule_id"]).unpause())
    assert user.json("schedules", "show", "job")["status"] == "paused"
    found = stranger.do(lambda it: it.get_schedule_handle(shown["schedule_id"]).describe())
    assert found.schedule.state.paused
