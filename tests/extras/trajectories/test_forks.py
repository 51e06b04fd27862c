import json

from tests.support.conversations import is_sub_agent
from tests.support.model_server import call, error
from tests.support.user import REQUIRED, states, ticket_action, titles


def fork(user, run, step, *args, code=0):
    return user.json("runs", "fork", run["id"], "--from-step", step, *args, code=code)


def ticketing(tickets, **more):
    return {
        "tools": ["open"],
        "actions": {"open": ticket_action(tickets)},
        "authority": {"alone": ["open"]},
        "verifier": {"effect": "open", "at_least": 2},
        **more,
    }


def test_a_fork_has_the_first_steps_and_does_none_of_them_again(user, model, tickets):
    user.env |= model.env("anthropic")
    (user.work / "news.txt").write_text("Old news.")
    (user.work / "event.json").write_text('{"by": "hook"}')
    first = call("open", title="a").thinking("My own thought.")
    model.script(first, call("open", title="b"), "Opened.")
    job = ticketing(tickets, sources=[{"file": "news.txt"}])
    origin = user.run("--payload", "event.json", **job)
    before = model.requests[1].body["messages"]
    (user.work / "news.txt").unlink()
    model.script(error(400), call("open", title="c"), "Opened c.")

    dry = fork(user, origin, 2)
    assert model.requests[3].body["messages"] == before
    assert (dry["dry_run"], dry["report"], dry["usage"]["model_calls"]) == (True, "Opened c.", 2)
    assert titles(tickets.created) == ["a", "b"]

    other = "--model", "anthropic/claude-haiku-4-5", "--instruction", "Prefer c."
    real = fork(user, origin, 2, *other, "--for-real")
    sent = json.dumps(model.requests[-1].body)
    assert "Prefer c." in sent and "Old news." in sent and "My own thought." not in sent
    assert titles(tickets.created) == ["a", "b", "c"]
    assert (
        f"forked from run {origin['id'][:8]} at step 2" in user.cli("runs", "show", real["id"]).out
    )
    assert "hook" in user.cli("runs", "show", real["id"], "--trigger").out
    line = json.loads(user.cli("runs", "export", real["id"], "--format", "openai").out)
    assert [m.get("weight", 1) for m in line["messages"] if m["role"] == "assistant"] == [0, 1, 1]

    user.cli("compensate", real["id"], "--yes")
    assert titles(tickets.undone) == ["c"]
    assert states(user.json("runs", "show", origin["id"])) == [("open", "done")] * 2

    for step in (0, 4):
        said = user.cli("runs", "fork", origin["id"], "--from-step", step, code=2)
        assert "--from-step 1 to 3" in said.err
    said = user.cli("runs", "fork", origin["id"], "--from-step", 1, name="stranger", code=2)
    assert "There is no run" in said.err


def test_a_real_fork_is_told_what_was_undone_and_goes_on_after_a_repair(user, model, tickets):
    model.script(call("open", title="a"), "Too soon.", error(400))
    job = ticketing(tickets, recovery={"on_failure": "compensate", "repairs": 1})
    origin = user.run(**job, code=1)
    model.script(*[error(400)] * 2, call("open", title="a"), call("open", title="b"), "Opened.")

    real = fork(user, origin, 3, "--for-real")

    told = model.requests[-1].text
    assert told.index("The verifier did not pass") < told.index("are not in effect")
    assert [(each["round"], each["passed"]) for each in real["checks"]] == [(0, False), (1, True)]
    assert (titles(tickets.created), titles(tickets.undone)) == (["a", "a", "b"], ["a"])

    user.contract(**job, state={"seen": 0})
    said = user.cli("runs", "fork", origin["id"], "--from-step", 1, "--for-real", code=2)
    assert "keeps state" in said.err


def test_a_file_that_a_sub_agent_wrote_before_the_fork_counts(user, model):
    own = [call("delegate_task", tasks=[{"goal": "Write."}]), "Written."]
    below = [call("write_file", path="a.txt", content="a"), "Wrote."]
    model.respond = lambda asked: (below if is_sub_agent(asked) else own)[asked.step]
    origin = user.run(tools=["delegate_task", "write_file"], verifier={"file": "a.txt"})

    again = fork(user, fork(user, origin, 2), 2, "--for-real")

    assert (again["checks"][0]["passed"], len(model.requests)) == (True, 6)
    assert again["effects"][-1]["repeat_of"] == origin["effects"][-1]["id"]


def test_a_chat_turn_is_not_forked(user, model):
    model.script("Hello.")
    turn = user.json("ask", "Hi.")

    assert "/branch" in user.cli("runs", "fork", turn["id"], "--from-step", 1, code=2).err


def test_a_real_fork_is_delivered_and_is_no_part_of_the_contracts_record(user, model):
    model.script("The original.")
    origin = user.run(consumer=REQUIRED["consumer"] | {"deliver": "file:report.md"})
    model.script("The fork.")

    real = fork(user, origin, 1, "--for-real")
    assert "The fork." in (user.work / "report.md").read_text()
    assert [item["id"] for item in user.json("inbox")] == [origin["id"]]

    user.cli("reject", real["id"], "--why", "Too terse.")
    assert (
        json.loads(user.cli("runs", "export", real["id"], "--format", "sharegpt").out)["reward"]
        == 0
    )
    user.run(sources=[{"contract": "job"}])
    told = model.requests[-1].text
    assert "The original." in told and "The fork." not in told and "Too terse." not in told
