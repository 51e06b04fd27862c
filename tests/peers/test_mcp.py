"""Against the official filesystem and everything servers."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from perdure.config.settings import Settings
from perdure.core.messages import Message
from perdure.providers.base import ModelRequest
from perdure.providers.connections import close_connections
from perdure.providers.models import provider_for, resolve
from perdure.tools import mcp
from perdure.tools.base import Invocation, ToolEnvironment
from perdure.tools.mcp import pool
from tests.peers import mcp_servers
from tests.support.model_replies import call
from tests.support.model_server import WIRES
from tests.support.user import User, states
from tests.support.waiting import wait_for
from tests.tools.mcp.server_process import is_gone

pytestmark = pytest.mark.peers

MOVE = {
    "check": {
        "tool": "fs__get_file_info",
        "arguments": {"path": "{param.destination}"},
        "missing": "ENOENT",
    },
    "undo": {
        "tool": "fs__move_file",
        "arguments": {"source": "{param.destination}", "destination": "{param.source}"},
    },
}


@pytest.fixture
def user(quick_home, tmp_path, model):
    """With a worker of their own, since it is killed."""
    return User(quick_home, tmp_path, model)


def killed_in_mid_move(user, **fields):
    """The server has moved the file, and the worker dies before it hears so."""
    inbox, filed, flag = (user.work / name for name in ("inbox.txt", "filed.txt", "held"))
    inbox.write_text("An invoice.")
    relay = [sys.executable, Path(__file__).with_name("mcp_relay.py"), flag, "Successfully moved"]
    server = mcp_servers.command("filesystem", user.work)
    user.cli("mcp", "add", "fs", "--trust-hints", "--", *relay, *server)
    user.model.script(
        call("fs__read_text_file", path=str(inbox)),
        call("fs__move_file", source=str(inbox), destination=str(filed)),
        "Filed.",
    )
    user.home.env |= user.model.env()
    user.home.cli("up")
    run_id = user.start(tools="fs", authority={"alone": "fs__move_file"}, **fields)
    pids = wait_for(lambda: flag.exists() and flag.read_text().split())
    os.kill(user.home.worker_pid(), signal.SIGKILL)
    wait_for(lambda: all(is_gone(int(pid)) for pid in pids))
    return run_id


def test_a_call_with_a_check_is_found_done_after_a_kill_and_can_be_undone(user):
    run = user.wait(killed_in_mid_move(user, mcp={"fs__move_file": MOVE}))

    assert states(run) == [("fs__move_file", "done")]
    assert "An invoice." in user.told()[0] and "It happened" in user.told()[1]
    user.cli("compensate", run["id"], "--yes")
    assert [path.name for path in user.work.glob("*.txt")] == ["inbox.txt"]


def test_an_opaque_call_is_in_doubt_after_a_kill_until_a_person_rules(user):
    run_id = killed_in_mid_move(user)

    run = user.wait(run_id, code=3)
    assert states(run) == [("fs__move_file", "in_doubt")]
    user.cli("effects", "resolve", run["effects"][0]["id"], "--happened")

    wait_for(lambda: user.json("runs", "show", run_id)["status"] == "succeeded")
    assert states(user.wait(run_id)) == [("fs__move_file", "done")]
    assert [path.name for path in user.work.glob("*.txt")] == ["filed.txt"]


async def test_the_everything_servers_tools_list_run_and_convert_for_each_wire(model, tmp_path):
    settings = Settings()
    config = {"mcp": {"all": {"command": mcp_servers.command("everything", "stdio")}}}
    (settings.folder() / "config.yaml").write_text(json.dumps(config))
    tools = {t.spec.name: t for t in mcp.load_tools(settings, None, fresh=True).tools["all"]}
    specs, tool_env = [tool.spec for tool in tools.values()], ToolEnvironment(settings, tmp_path)
    assert len(specs) == 13
    try:
        image = await tools["all__get-tiny-image"].run(Invocation(tool_env, {}))
        weather = await tools["all__get-structured-content"].run(
            Invocation(tool_env, {"location": "Chicago"})
        )
    finally:
        await pool.close_all()
    assert image.images[0].media_type == "image/png" and "temperature" in weather.receipt

    model.script("Seen.")
    for wire in WIRES:
        wired = Settings({**os.environ, **model.env(wire)})
        request = ModelRequest("Be brief.", [Message.user("Go.")], specs, 1000)
        await provider_for(resolve(None, wired), wired).complete(request, lambda _: None)

        assert (model.requests[-1].wire, model.requests[-1].tools) == (wire, list(tools))
        for sent, spec in zip(model.requests[-1].body["tools"], specs, strict=True):
            schema = sent.get("input_schema") or sent.get("function", sent)["parameters"]
            Draft202012Validator.check_schema(schema)
            assert schema == spec.parameters and schema["type"] == "object"
    await close_connections()
