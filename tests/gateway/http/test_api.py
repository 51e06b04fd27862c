import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.support.api_client import PNG, Api, answer, refusal
from tests.support.conversations import converse, make_profile
from tests.support.http_server import serving
from tests.support.model_server import Gate, call, error, say
from tests.support.tls_proxy import tls_proxy
from tests.support.user import states, ticket_action, titles
from tests.support.waiting import wait_for


def test_a_ruling_that_is_sent_again_does_not_repeat_the_effect(user, api, tickets):
    for nth in (1, 2):
        tickets.fail("POST *", 504, nth=nth, after=nth == 2)
    job = {"actions": {"open": ticket_action(tickets)}, "authority": {"alone": "open"}}
    run, me = user.start(steps=[{"open": {"title": "a"}}], **job), api()
    [doubt] = user.wait(run, code=3)["effects"]
    route = f"effects/{doubt['id']}/resolve"
    ruling = {"happened": False, "tried_at": doubt["tried_at"]}

    me.do(route, **ruling)
    [anew] = user.wait(run, code=3)["effects"]
    assert refusal(me.post(f"/v1/{route}", json=ruling)) == (422, "tried_again")
    me.do(route, happened=True, tried_at=anew["tried_at"], result={"id": 1})

    assert user.wait(run)["report"] == '{"id": 1}'
    assert titles(tickets.created) == ["a"]


def test_an_undo_that_temporal_cannot_be_told_of_is_stored_and_goes_on(user, tmp_path):
    steps = [{"write_file": {"path": "a", "content": "a"}}, {"terminal": {"command": "true"}}]
    user.apply(steps=steps, authority={"alone": "write_file", "ask": "terminal"})
    token = user.json("tokens", "create")["token"]
    with ExitStack() as stack:
        with tls_proxy(user.env["TEMPORAL_ADDRESS"], tmp_path) as (variables, _):
            served = stack.enter_context(serving(user.env | variables))
            me = stack.enter_context(Api(served.url, token))
            run = me.do("runs", contract="job")["id"]
            me.until(run, "waiting")
        assert (user.work / "a").exists()

        assert refusal(me.post(f"/v1/runs/{run}/compensate")) == (503, "stored")
        me.until(run, "cancelled")
        wait_for(lambda: not (user.work / "a").exists())


def test_a_run_is_started_approved_resolved_followed_rejected_and_undone(user, api, tickets):
    tickets.drop("POST /plain/tickets")
    user.model.script(call("open_ticket", title="Disk full"), say("Opened."))
    actions = {"open_ticket": ticket_action(tickets, timeout="2s")}
    user.apply(
        inputs={"host": {"type": "string", "default": "all"}},
        actions=actions,
        tools=["open_ticket"],
    )
    me = api()
    assert me.read("contracts") == [offer := me.read("contracts/job")]
    assert list(offer["inputs"]["properties"]) == ["host"]

    run = me.do("runs", contract="job", inputs={"host": "db1"})["id"]
    [approval] = me.until(run, "waiting")["approvals"]
    assert me.read("approvals") == [approval] == user.json("approvals", "list")
    me.do(f"approvals/{approval['id']}/approve")
    [doubt] = wait_for(lambda: time.sleep(0.2) or me.read("effects", state="in_doubt"))
    me.do(f"effects/{doubt['id']}/resolve", happened=False)
    ended = me.until(run, "succeeded")
    assert ended == me.read(f"runs/{run[:8]}") == user.json("runs", "show", run)
    assert me.read(f"runs/{run}/transcript") == user.json("runs", "show", run, "--transcript")
    assert me.read("effects") == me.read("effects", run=run) == ended["effects"]

    with me.events(run) as events:
        whole = list(events)
    assert [name for _, name, _ in whole].count("reply") == 2
    [check] = [data for _, name, data in whole if name == "check"]
    assert (sorted(check), check["ok"]) == (["label", "ok", "text"], True)
    with me.events(run, after=whole[1][0]) as events:
        assert list(events) == whole[2:]

    assert me.read("inbox") == user.json("inbox")
    assert me.read(f"inbox/{run}")["report"] == "Opened."
    assert me.do(f"inbox/{run}/accept")["verdict"] == "accepted"
    assert len(me.do(f"runs/{run}/compensate", plan=True)["undo"]) == 1
    assert titles(tickets.open) == ["Disk full"]
    rejected = me.do(f"inbox/{run}/reject", why="Wrong host.", compensate=True)
    assert (rejected["why"], len(rejected["compensation"]["undone"])) == ("Wrong host.", 1)
    assert states(me.read(f"runs/{run}")) == [("open_ticket", "compensated")]
    assert me.do(f"inbox/{run}/discard")["verdict"] == "discarded"
    assert me.read("inbox") == []


def test_a_key_starts_one_run_across_restarts_and_lists_come_in_pages(user):
    user.model.script(say("Done."))
    user.apply(inputs={"n": {"type": "integer", "default": 0}})
    token = user.json("tokens", "create")["token"]

    def start(me, n, key="order-7", **more):
        body = {"contract": "job", "inputs": {"n": n}, **more}
        return me.post("/v1/runs", json=body, headers={"Idempotency-Key": key})

    with serving(user.env) as first, Api(first.url, token) as me, ThreadPoolExecutor() as pool:
        assert refusal(start(me, "many")) == (422, "invalid")
        [run] = {answer(each)["id"] for each in pool.map(start, [me] * 3, [1] * 3)}
    with serving(user.env) as second, Api(second.url, token) as me:
        assert answer(start(me, 1))["id"] == run
        assert refusal(start(me, 2)) == refusal(start(me, 1, dry_run=True)) == (422, "key_reused")

        middle, newest = (answer(start(me, 1, key, dry_run=True))["id"] for key in "ab")
        page = me.get("/v1/runs?limit=2")
        assert [(r["id"], r["dry_run"]) for r in page.json()] == [(newest, True), (middle, True)]
        start(me, 1, "c", dry_run=True)
        rest = me.get(page.links["next"]["url"])
        assert ([r["id"] for r in rest.json()], rest.links) == ([run], {})


def test_a_session_of_another_profile_works_in_a_folder_of_its_own(user, api):
    work = [
        call("write_file", path="a.txt", content="one"),
        call("terminal", command="cat a.txt; ls .."),
    ]
    converse(user.model, {"Work": work, "Ask": [call("clarify", question="Which?")]})
    profile, me = make_profile(user), api()
    theirs = api(name=f"{user.name}-2").do("sessions", profile=profile)["workspace"]
    session = me.do("sessions", profile=profile)
    path = f"sessions/{session['id']}"

    def send(text):
        body = {"text": text, "images": [PNG]}
        return me.post(f"/v1/{path}/messages", json=body, headers={"Idempotency-Key": "k"})

    turn = answer(send("Work"))["id"]
    assert me.until(turn, "succeeded")["report"] == "Re: Work"
    assert (Path(session["workspace"]) / "a.txt").read_text() == "one"
    assert "one" in user.told()[-1] and Path(theirs).name not in user.told()[-1]
    assert len(user.model.requests[-1].images) == 1
    assert answer(send("Work"))["id"] == turn
    assert refusal(send("Play")) == (422, "key_reused")
    page = me.get("/v1/effects?limit=1")
    older = me.get(page.links["next"]["url"])
    assert [e["tool"] for e in page.json() + older.json()] == ["terminal", "write_file"]

    asking = me.do(f"{path}/messages", text="Ask")["id"]
    [question] = me.until(asking, "waiting")["approvals"]
    me.do(f"approvals/{question['id']}/answer", text="The red one.")
    me.until(asking, "succeeded")
    assert user.told()[-1] == "The answer: The red one."
    assert me.read(path) == user.json("--profile", profile, "sessions", "show", session["id"])
    assert [each["id"] for each in me.read("sessions", profile=profile)] == [session["id"]]

    limited = api("--only-profile", "default")
    assert limited.get(f"/v1/{path}").status_code == 404
    assert limited.get(f"/v1/runs/{turn}").status_code == 404
    assert limited.post("/v1/sessions", json={"profile": profile}).status_code == 404
    empty = limited.do("sessions")["id"]
    assert answer(limited.delete(f"/v1/sessions/{empty}")) == {"deleted": empty}


def test_revoking_a_token_ends_its_stream_and_not_the_turn(user, api):
    converse(user.model, {"Wait": [say("Late.").held(gate := Gate())]})
    leaked, me = api("--scope", "chat"), api()
    session = leaked.do("sessions")["id"]
    turn = leaked.do(f"sessions/{session}/messages", text="Wait")["id"]
    with leaked.events(turn) as events:
        assert next(events)[2]["status"] == "running"
        user.cli("tokens", "revoke", leaked.token)
        [(_, name, data)] = events
    assert (name, data["error"]["cause"]) == ("error", "This token is revoked.")
    assert leaked.get("/v1/models").status_code == 401
    assert gate.reached.wait(60)
    assert me.do(f"sessions/{session}/stop") == {"stopped": 1}
    me.until(turn, "cancelled")


def test_a_call_is_denied_and_a_run_is_cancelled(user, api):
    write = call("write_file", path="a", content="b")
    user.model.script(write, say("Never.").held(gate := Gate()), error(400))
    user.apply(tools=["write_file"], authority={"ask": ["write_file"]})
    me = api()
    run = me.do("runs", contract="job")["id"]
    [approval] = me.until(run, "waiting")["approvals"]
    me.do(f"approvals/{approval['id']}/deny", why="Not today.")
    assert gate.reached.wait(60) and "Not today." in json.dumps(user.told())
    me.do(f"runs/{run}/cancel")
    assert states(me.until(run, "cancelled")) == [("write_file", "denied")]
