import asyncio

from temporalio.client import Client

from tests.support.model_server import Gate, ModelServer, call, error, say
from tests.support.ticket_service import TicketService
from tests.support.user import User, states, ticket_action
from tests.support.waiting import wait_for

SECRET = "planted-7f3a9c1e5b"


async def histories(address, workflow_id):
    temporal = await Client.connect(address)
    handles = map(temporal.get_workflow_handle, (workflow_id, f"{workflow_id}/turn"))
    events = [event for handle in handles for event in (await handle.fetch_history()).events]
    return b"".join(event.SerializeToString() for event in events)


def test_a_known_secret_reaches_neither_the_store_nor_temporal_nor_the_model(
    quick_home, model, temporal_address
):
    user = User(quick_home, quick_home.work, model)
    user.cli("config", "set", "SHOP_TOKEN", SECRET)
    (user.work / "notes.txt").write_text(f"token: {SECRET}")
    model.script(
        call("read_file", path="notes.txt"),
        call("terminal", command="cat notes.txt; cp notes.txt copy.txt").saying(f"It is {SECRET}"),
        say(f"The token is {SECRET}."),
        error(400, f"Bad request from {SECRET}"),
    )
    run = user.run(
        "--input",
        f"note={SECRET}",
        inputs={"note": "string"},
        instructions=f"The token is {SECRET}.",
        sources=[{"file": "notes.txt"}, {"command": f"echo {SECRET}"}],
        tools=["read_file", "terminal"],
        authority={"alone": "terminal"},
        verifier={"command": "cat notes.txt; false"},
        code=1,
    )

    assert "[secret:SHOP_TOKEN]" in model.requests[-1].text
    assert not any(SECRET in str(request.body) for request in model.requests)
    user.cli("down")
    stored = [*user.home.path.glob("store.db*"), *user.home.path.glob("logs/*")]
    assert stored and not any(SECRET.encode() in file.read_bytes() for file in stored)
    assert SECRET.encode() not in asyncio.run(histories(temporal_address, run["workflow_id"]))
    assert SECRET not in str(run)


def test_an_action_gets_a_secret_that_was_exported_after_the_service_started(user):
    name = f"TOKEN_{user.name[-8:].upper()}"
    with TicketService(token=SECRET) as tickets:
        action = ticket_action(tickets)
        action["do"]["headers"] = {"Authorization": f"Bearer {{secret.{name}}}"}
        contract = user.contract(
            actions={"open": action}, steps={"open": {"title": "a"}}, authority={"alone": "open"}
        )
        assert f"The secret {name} is not set" in user.cli("run", contract, code=2).err
        user.env[name] = SECRET
        assert states(user.json("run", contract)) == [("open", "done")]


def test_two_shells_with_two_servers_keep_their_keys_and_their_runs_apart(user):
    gate = Gate()
    user.model.key = "sk-first-0123456789"
    user.model.script(call("read_file", path="job.yaml").held(gate), "From the first.")
    user.env |= user.model.env()
    first = user.start(tools="read_file")
    wait_for(gate.reached.is_set)

    with ModelServer() as other:
        other.key = "sk-second-0123456789"
        other.script("From the second.")
        user.env |= other.env()
        assert user.run()["report"] == "From the second."
        gate.release()
        assert user.wait(first)["report"] == "From the first."
        assert len(other.requests) == 1


def test_a_missing_key_is_reported_with_its_fix_before_a_run_exists(user):
    user.env = {**user.home.env, "PERDURE_MODEL": "anthropic/claude-sonnet-4-6"}

    assert "ANTHROPIC_API_KEY" in user.cli("run", user.contract(), code=2).err
    assert user.json("runs", "list") == []


def test_each_run_acts_with_the_secret_that_it_was_started_with_and_no_other_sees_it(user, tickets):
    action = ticket_action(tickets)
    action["do"]["headers"] = {"Authorization": "Bearer {secret.TK}"}
    started = {}
    for stage in ("staging", "production"):
        user.env["TK"] = f"{stage}-0123456789"
        fields = {"actions": {"open": action}, "steps": {"open": {"title": stage}}}
        started[stage] = user.run(**fields, code=3)["id"]
    for asked in user.json("approvals", "list"):
        user.cli("approve", asked["id"])
        user.wait(asked["run"])
    del user.env["TK"]
    user.model.script("Done.")
    user.run(name="other", sources={"command": "env"})

    sent = {request.json["title"]: request.headers["Authorization"] for request in tickets.requests}
    assert sent == {stage: f"Bearer {stage}-0123456789" for stage in started}
    assert "staging-0123456789" not in user.model.requests[0].text


def test_the_model_is_told_when_it_has_written_a_mask(user):
    user.model.script(call("write_file", path="a", content="key = [secret:SHOP_TOKEN]"), "Done.")
    user.run(tools="write_file")

    assert "not the value behind it" in user.told()[0]
