"""The real acpx. It is always given `--agent`, since its own agents are fetched from elsewhere."""

import json
import shlex
import subprocess

import pytest

from tests.peers import acpx
from tests.support.conversations import converse, make_profile
from tests.support.home import PERDURE
from tests.support.model_server import call

pytestmark = pytest.mark.peers


def test_acpx_completes_a_task_that_needs_its_permission(user, model, tmp_path_factory):
    converse(model, {"Write it.": [call("write_file", path="a.txt", content="Hi."), "Written."]})
    profile = make_profile(user, chat={"authority": {"ask": ["write_file"]}})
    agent = shlex.join([*PERDURE, "--as", user.name, "--profile", profile, "acp"])
    options = ["--agent", agent, "--approve-all", "--format", "json", "--json-strict"]

    done = subprocess.run(
        [*acpx.command(), *options, "exec", "Write it."],
        cwd=user.work,
        env=user.env | {"HOME": str(tmp_path_factory.mktemp("acpx"))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    wire = [json.loads(line) for line in done.stdout.splitlines()]
    updates = [m["params"]["update"] for m in wire if m.get("method") == "session/update"]
    said = [u["content"]["text"] for u in updates if u["sessionUpdate"] == "agent_message_chunk"]
    [asked] = [m["params"] for m in wire if m.get("method") == "session/request_permission"]
    assert ("".join(said), wire[-1]["result"]["stopReason"]) == ("Written.", "end_turn")
    assert "+Hi." in asked["toolCall"]["content"][0]["content"]["text"]
    assert (user.work / "a.txt").read_text() == "Hi."
