import asyncio

import pytest
from temporalio.client import Client

from tests.support.model_server import call, say
from tests.support.user import ticket_action
from tests.support.waiting import wait_for


@pytest.fixture
def hooked(receiver):
    return {"name": "reader", "decides": "What to do.", "deliver": f"webhook:{receiver.url}"}


def kinds(receiver):
    return [post.json["type"].removeprefix("perdure.") for post in receiver.received]


def test_a_result_waits_in_the_inbox_until_it_is_answered(user):
    user.model.script("The news.")
    user.apply()
    user.json("schedules", "trigger", "job")
    [run] = user.runs("succeeded", at_least=1)
    [item] = user.json("inbox")

    assert (item["id"], item["report"], item["opened"]) == (run["id"], "The news.", False)
    assert "What to do next." in user.cli("inbox", run["id"][:6]).out
    assert user.json("inbox")[0]["opened"]
    user.cli("accept", run["id"])
    assert user.json("inbox") == [] and user.json("inbox", "--all")[0]["verdict"] == "accepted"


def test_a_rejection_can_undo_the_run(user):
    run = user.run(steps={"write_file": {"path": "a", "content": "x"}})
    user.cli("reject", run["id"], "--why", " ", code=2)
    user.cli("reject", run["id"], "--why", "Wrong file.", "--compensate")

    assert not (user.work / "a").exists()


def test_routing_moves_a_result_and_shows_its_reader_no_more_than_that(user):
    user.model.script("The news.")
    run, colleague = user.run(), f"colleague-of-{user.name}"
    assert "There is no run" in user.cli("inbox", run["id"], name=colleague, code=2).err
    user.cli("route", run["id"], "--to", colleague)

    assert user.json("inbox") == []
    assert [item["report"] for item in user.json("inbox", name=colleague)] == ["The news."]
    user.cli("runs", "show", run["id"], name=colleague, code=2)
    user.cli("accept", run["id"], name=colleague)
    assert user.json("runs", "show", run["id"])["verdict"] == "accepted"


def test_a_failure_notice_can_be_discarded_and_not_accepted(user):
    run = user.run(sources={"file": "gone"}, code=1)

    assert "gone" in user.json("inbox")[0]["notices"][0]
    assert "no result to judge" in user.cli("accept", run["id"], code=2).err
    user.cli("discard", run["id"])
    assert user.json("inbox") == []


def test_a_webhook_gets_the_report_signed(user, receiver, hooked):
    user.model.script("The news.")
    run = user.run(consumer=hooked)
    secret = user.json("config", "get", "PERDURE_WEBHOOK_SECRET", "--reveal")["value"]

    [post] = receiver.received
    assert post.verified(secret)
    assert (post.json["data"]["run"], post.json["data"]["text"]) == (run["id"], "The news.")


def test_after_a_429_the_work_stands_and_only_the_send_is_tried_again(
    user, receiver, temporal_address
):
    receiver.fail(429, times=2)
    user.model.script(call("write_file", path="a", content="x"), "Done.")
    chat = {"name": "reader", "decides": "x", "deliver": f"json://{receiver.host}/"}
    run = user.run(tools="write_file", consumer=chat, budget={"time": "5m", "retries": 1}, code=4)

    assert (run["status"], run["delivery"][1]["state"]) == ("succeeded", "failed")
    assert (user.work / "a").exists() and receiver.received == []

    async def skip_the_wait():
        temporal = await Client.connect(temporal_address)
        later = temporal.get_workflow_handle(f"{run['workflow_id']}/deliver/report")
        while not (await later.describe()).close_time:
            await later.signal("wake")
            await asyncio.wait([asyncio.ensure_future(later.result())], timeout=5)

    asyncio.run(skip_the_wait())
    assert user.wait(run["id"])["delivery"][1]["state"] == "delivered"
    assert (len(receiver.received), len(user.model.requests)) == (1, 2)
    assert "added a" in receiver.received[0].json["message"]


def test_a_send_with_no_answer_may_have_been_sent_and_is_never_sent_again(user, receiver):
    receiver.drop()
    user.model.script("Done.")
    chat = {"name": "reader", "decides": "x", "deliver": f"json://{receiver.host}/"}

    assert user.run(consumer=chat, code=4)["delivery"][1]["state"] == "may_have_been_sent"
    assert len(receiver.requests) == 1


def test_two_jobs_that_deliver_at_once_each_reach_their_own_reader(user, receiver):
    user.model.respond = lambda request: request.system.split("# Outcome\n")[1].split()[0]
    started = [
        user.start(
            name=name,
            outcome=name,
            consumer={"name": name, "decides": "x", "deliver": f"webhook:{receiver.url}?to={name}"},
        )
        for name in ("north", "south")
    ]
    for run_id in started:
        user.wait(run_id)

    sent = {post.path.split("=")[-1]: post.json["data"]["text"] for post in receiver.received}
    assert sent == {"north": "north", "south": "south"}


def test_an_approval_and_each_doubt_reach_the_consumer(user, receiver, hooked, tickets):
    for nth in (1, 2):
        tickets.fail("POST *", 504, nth=nth)
    actions = {"open": ticket_action(tickets)}
    user.run(consumer=hooked, actions=actions, steps={"open": {"title": "Roof"}}, code=3)
    [asked] = user.json("approvals", "list")
    text = wait_for(lambda: receiver.received)[0].json["data"]["text"]

    assert "Roof" in text and f"approve {asked['id'][:8]}" in text
    user.cli("approve", asked["id"])
    wait_for(lambda: kinds(receiver) == ["approval", "in_doubt"])
    assert [each["contract"] for each in user.json("status")["waiting"]] == ["job"]

    [effect] = user.json("effects", "list", "--state", "in_doubt")
    user.cli("effects", "resolve", effect["id"], "--did-not-happen")
    wait_for(lambda: kinds(receiver) == ["approval", "in_doubt", "in_doubt"])


def test_five_failures_make_one_alert_and_one_notice_of_recovery(user, receiver, hooked):
    user.model.script("Done.")
    user.apply(sources={"file": "notes.md"}, consumer=hooked)
    for _ in range(5):
        user.trigger(code=1)
    assert kinds(receiver) == ["failed"] and len(user.json("inbox")) == 1
    assert user.json("status")["failing"] == [{"contract": "job", "failures": 5}]

    (user.work / "notes.md").write_text("back")
    user.trigger()
    user.trigger()
    assert sorted(kinds(receiver)) == ["failed", "recovered", "report", "report"]


def test_review_gives_the_cost_of_an_accepted_result(user):
    user.model.script(say("Done.").with_usage(600, 100))
    good, bad, _ = (user.run()["id"] for _ in range(3))
    user.cli("accept", good)
    user.cli("reject", bad, "--why", "No.")
    user.run(sources={"file": "gone"}, code=1)
    user.run(sources={"command": "true", "skip_if": "^$"})
    user.run("--dry-run")
    [review] = user.json("review")

    counted = ("runs", "empty", "failures", "results", "accepted", "rejected", "advice")
    assert [review[name] for name in counted] == [5, 1, {"source": 1}, 3, 1, 1, "keep"]
    assert review["usd"] == review["usd_per_accepted"] == 0.006


def test_review_says_when_nobody_reads_a_job(user):
    user.model.script("Done.")
    user.apply()
    for number in range(1, 4):
        user.json("schedules", "trigger", "job")
        user.runs("succeeded", at_least=number)

    assert "stop  Nobody reads it" in user.cli("review").out
