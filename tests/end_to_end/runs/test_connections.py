"""Runs that use `{connection.NAME}`, and wait when it has lapsed."""

import asyncio
import json
import re

import pytest
from temporalio.client import Client

from tests.support.model_server import Gate, call, say
from tests.support.oauth_server import CLIENT, OAuthServer, agree, visit
from tests.support.user import states
from tests.support.waiting import wait_for

HEADERS = {"Authorization": "Bearer {connection.work}"}


@pytest.fixture
def server(user):
    with OAuthServer() as running:
        sign_in(user, "--issuer", running.url, "--client-id", CLIENT)
        yield running


def sign_in(user, *options):
    user.cli("connect", "work", agree(user.json("connect", "work", "--no-wait", *options)["link"]))


def noting(server, **more):
    """An action with no key and no check, so that any doubt about it would need a person."""
    undo = {"post": f"{server.url}/notes/{{result.id}}/close"}
    note = {"do": {"post": f"{server.url}/notes", "headers": HEADERS}, "undo": undo}
    return {"actions": {"note": note}, "tools": ["note"], "authority": {"alone": "note"}} | more


def accepted(server):
    return [path for method, path, status in server.calls if (method, status) == ("POST", 200)]


def ended(user, run_id):
    def look():
        return (run := user.json("runs", "show", run_id))["ended_at"] and run

    return wait_for(look, 120)


def test_runs_wait_wherever_they_meet_a_lapse_and_one_link_lets_all_go_on(user, server, receiver):
    page = {"url": f"{server.url}/inbox", "headers": HEADERS}
    read = {"actions": {"note": {"do": {"get": page["url"], "headers": HEADERS}}}}
    step = {"steps": [{"tool": "note"}]}
    finish = [{"finish": {"outcome": "done", "report": "Done."}}]
    user.model.respond = lambda request: say("Done.") if request.step else call("note")
    jobs = {
        "source": noting(server, **step, sources=[page]),
        "command": noting(server, **step, sources=[{"command": "echo is {connection.work}"}]),
        "step": noting(server, **step),
        "tool": noting(server, **read, steps=finish, sources=[{"tool": "note"}]),
        "call": noting(server),
        "read": noting(server, **read),
        "check": {"steps": [{"tool": "read_file", "arguments": {"path": "check.yaml"}}]}
        | {"tools": ["read_file"], "verifier": page},
    }
    consumer = {"name": "me", "decides": "Nothing.", "deliver": f"webhook:{receiver.url}"}
    server.revoke_all()
    first = user.run(code=3, name="first", consumer=consumer, **jobs.pop("source"))
    started = [first["id"], *(user.start(name=n, consumer=consumer, **j) for n, j in jobs.items())]
    for run in started:
        assert "to sign in (perdure connect work)" in user.wait(run, code=3)["summary"]
    assert "needs a sign-in" in user.cli("status").out
    assert "work needs a sign-in" in user.cli("doctor", code=1).out
    assert sorted(user.json("connections", "list")[0]["waiting"]) == sorted(started)

    [notice] = wait_for(lambda: receiver.received)
    link = re.search(r"http://\S+/authorize[^\s\\]+", notice.body.decode())[0]
    assert "work is connected" in visit(agree(link))[2]
    runs = [ended(user, run) for run in started]
    assert {run["status"] for run in runs} == {"succeeded"}
    assert accepted(server) == ["/notes"] * 4
    assert sum(b"/authorize" in post.body for post in receiver.requests) == 1
    assert "[secret:connection_work]" in runs[2]["effects"][0]["result"]
    assert "Bearer {connection.work}" in runs[2]["effects"][0]["request"]
    seen = f"{runs} {[each.text for each in user.model.requests]} {user.home.logs()}"
    assert not any(token in seen for token in server.issued)


def test_an_undo_waits_for_the_sign_in(user, server):
    user.model.script(call("note"), say("Done.").held(gate := Gate()))
    failing = {"verifier": {"report": {"contains": "never"}}, "recovery": {"repairs": 0}}
    run = user.start(**noting(server, **failing))
    wait_for(gate.reached.is_set)
    server.revoke_all()
    gate.release()
    assert "to sign in" in user.wait(run, code=3)["summary"]
    sign_in(user)
    assert states(ended(user, run)) == [("note", "compensated")]
    assert accepted(server) == ["/notes", "/notes/1/close"]


def test_a_wait_has_no_time_budget_and_ends_with_authority_wait_or_a_cancellation(
    user, server, temporal_address
):
    server.revoke_all()
    job = noting(server, steps=[{"tool": "note"}])
    waiting = user.run(code=3, **job)
    impatient = user.start(**job | {"authority": {"alone": "note", "wait": "1s"}})
    failure = ended(user, impatient)["failure"]
    assert failure["layer"] == "authority" and "Nobody signed in within 1s" in failure["message"]
    assert asyncio.run(running_timers(temporal_address, f"{waiting['workflow_id']}/turn")) == [
        "Wait for a sign-in to work"
    ]
    user.cli("runs", "cancel", waiting["id"])
    assert states(ended(user, waiting["id"])) == [("note", "failed")]
    assert user.json("connections", "list")[0]["waiting"] == []


async def running_timers(address, workflow_id):
    handle = (await Client.connect(address)).get_workflow_handle(workflow_id)
    events = (await handle.fetch_history()).events
    cancelled = {each.timer_canceled_event_attributes.started_event_id for each in events}
    timers = (each for each in events if each.HasField("timer_started_event_attributes"))
    return [json.loads(t.user_metadata.summary.data) for t in timers if t.event_id not in cancelled]


def test_a_missing_connection_is_named_before_a_run(user):
    job = user.contract(sources=[{"url": "http://127.0.0.1:1/", "headers": HEADERS}])
    said = user.cli("run", job, code=2)
    assert "There is no connection `work`" in said.err and "perdure connect work" in said.err
    said = user.cli("validate", user.contract(outcome="Say {connection.work}."), code=2)
    assert "would be stored or shown to the model" in said.out + said.err
