import asyncio

from temporalio.client import Client

from perdure import service
from tests.support.model_server import call
from tests.support.user import User, ticket_action, titles
from tests.support.waiting import wait_for

OLD, NEW = "a" * 20 + "0123456789ab", "b" * 20 + "0123456789ab"


def history_of(address, principal):
    async def fetch():
        temporal = await Client.connect(address)
        query = f"PerdurePrincipal = '{principal}'"
        roots = [each.id async for each in temporal.list_workflows(query)]
        ids = [name for root in roots for name in (root, f"{root}/turn")]
        histories = [await temporal.get_workflow_handle(name).fetch_history() for name in ids]
        return b"".join(e.SerializeToString() for history in histories for e in history.events)

    return wait_for(lambda: asyncio.run(fetch()))


def test_temporal_keeps_no_text_and_a_run_waits_for_a_key_that_is_missing(
    quick_home, temporal_address, tmp_path, model, tickets
):
    user = User(quick_home, tmp_path, model)

    def restart_with(*keys):
        user.cli("down")
        change = ("set", "PERDURE_PAYLOAD_KEY", ",".join(keys))
        user.cli("config", *(change if keys else ("unset", change[1])))
        user.cli("up")

    restart_with(OLD)
    model.script(call("open", title="Marmalade"), "Done.")
    run = user.start(
        outcome="Marmalade is ordered.",
        tools="open",
        actions={"open": ticket_action(tickets)},
        verifier={"file": "Marmalade.txt"},
        recovery={"repairs": 0, "on_failure": "keep"},
    )
    user.wait(run, code=3)

    restart_with()
    user.cli("approve", user.json("approvals", "list")[0]["id"])
    wait_for(lambda: "does not hold" in quick_home.logs())
    assert user.json("runs", "show", run)["failure"] is None and not tickets.created

    restart_with(NEW, OLD)
    assert user.wait(run, code=1)["failure"]["layer"] == "verifier"
    assert titles(tickets.created) == ["Marmalade"]
    history = history_of(temporal_address, user.name)
    assert b"binary/encrypted" in history and b"Marmalade" not in history


def test_a_weak_key_is_refused(quick_home):
    quick_home.env["PERDURE_PAYLOAD_KEY"] = "password"
    assert "openssl rand" in quick_home.cli("up", check=2).stderr
    assert not service.status(quick_home.settings).running
