import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from perdure.config.settings import Settings
from perdure.tools import mcp
from perdure.tools.base import (
    Invocation,
    OutcomeUnknown,
    ToolEnvironment,
    ToolError,
    ToolUnavailable,
)
from perdure.tools.mcp import pool
from tests.support.waiting import eventually
from tests.tools.mcp.server_process import calls_in, command, is_gone


def configure(**servers):
    settings = Settings()
    (settings.folder() / "config.yaml").write_text(json.dumps({"mcp": servers}))
    return settings


@pytest.fixture
async def tool_env(tmp_path):
    yield ToolEnvironment(Settings(), tmp_path, run_id="run", search_path="/usr/bin:/bin")
    await pool.close_all()


async def run(tool_env, name, **arguments):
    external = await asyncio.to_thread(mcp.load_tools, tool_env.settings, None, fresh=False)
    [tool] = (tool for tool in external.tools["s"] if tool.spec.name == f"s__{name}")
    return await tool.run(Invocation(tool_env, tool.parse(arguments)))


async def test_a_program_gets_only_its_own_secret_and_is_started_again_if_it_dies(
    tool_env, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "exported-key")
    configure(s={"command": command(tmp_path), "env": {"OWN": "{secret.MINE}", "JSON": "{{}}"}})
    tool_env.settings.env_file.write_text("MINE=my-secret\nOTHER=not-for-it\n")

    first = (await run(tool_env, "about")).receipt
    env = first["env"]
    assert (env["OWN"], env["JSON"], env["PATH"]) == ("[secret:MINE]", "{{}}", "/usr/bin:/bin")
    assert not {"OPENAI_API_KEY", "OTHER", "MINE", "PERDURE_HOME"} & env.keys()

    os.kill(first["pids"][0], signal.SIGKILL)
    await eventually(lambda: is_gone(first["pids"][0]))
    second = (await run(tool_env, "about")).receipt
    with pytest.raises(OutcomeUnknown, match="closed the connection"):
        await run(tool_env, "die")

    await eventually(lambda: all(map(is_gone, first["pids"] + second["pids"])))
    assert [name for name, _ in calls_in(tmp_path)] == ["about", "about", "die"]
    tool_env.settings.env_file.write_text("")
    with pytest.raises(ToolError, match="perdure config set MINE"):
        await run(tool_env, "about")


def test_a_server_that_is_missing_or_hangs_holds_up_no_other_and_is_reaped(served, tmp_path):
    hangs = ["sh", "-c", f"sleep 600 & echo $$ $! >> {tmp_path}/pids; wait"]
    settings = configure(
        hangs={"command": hangs, "start_timeout": "1s"},
        gone={"command": "no-such-program"},
        s=served.config,
    )

    external = mcp.load_tools(settings, None, fresh=False)

    assert list(external.tools) == ["s"]
    assert "within 1s" in external.problems["hangs"] and "not found" in external.problems["gone"]
    assert mcp.load_tools(settings, None, fresh=False).problems == external.problems
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 2 and all(is_gone(int(pid)) for pid in pids)


def test_a_kept_list_needs_neither_the_server_nor_the_sdk(served):
    mcp.load_tools(configure(s=served.config), None, fresh=False)
    (served.folder / "token").write_text("another")
    assert "401" in mcp.load_tools(Settings(), None, fresh=True).problems["s"]
    script = (
        "import sys; from perdure.tools import mcp; from perdure.config.settings import Settings;"
        "assert mcp.load_tools(Settings(), None, fresh=False).tools['s'];"
        "assert 'mcp' not in sys.modules"
    )

    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("status", "kind"), [(403, ToolError), (429, ToolUnavailable), (502, OutcomeUnknown)]
)
async def test_only_a_refusal_counts_as_not_sent(tool_env, served, status, kind):
    configure(s=served.config)
    (served.folder / "status").write_text(str(status))

    with pytest.raises(kind) as caught:
        await run(tool_env, "post", title="a")

    assert caught.type is kind
    (served.folder / "status").unlink()
    assert (await run(tool_env, "post", title="a")).receipt == {"id": "a"}


async def test_an_older_server_that_has_lost_its_session_gets_the_call_once(tool_env, served):
    (served.folder / "old").touch()
    configure(s=served.config)
    await run(tool_env, "post", title="a")
    (lost := served.folder / "lose-session").touch()

    await run(tool_env, "post", title="b")

    assert not lost.exists() and [call[1]["title"] for call in served.calls()] == ["a", "b"]


async def test_a_server_that_cannot_be_reached_was_sent_nothing(tool_env):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        configure(s={"url": f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"})

        with pytest.raises(ToolUnavailable, match="cannot be reached"):
            await pool.call(tool_env, "s", "post", {}, 60, is_read=False)


async def test_a_call_that_times_out_is_unknown_and_is_not_sent_again(tool_env, served):
    configure(s=served.config)
    await run(tool_env, "post", title="a")

    with pytest.raises(OutcomeUnknown, match="did not answer"):
        await pool.call(tool_env, "s", "hang", {}, 1, is_read=True)

    await eventually(lambda: served.calls()[1:] == [["hang", {}]])


async def test_each_principal_has_a_connection_and_it_closes_when_idle(
    tool_env, served, monkeypatch
):
    configure(s=served.config)
    for each in (tool_env, tool_env, other := replace(tool_env, principal="other")):
        await run(each, "find", title="a")
    assert len(pool._pool) == 2

    await pool.close_resources(other)
    await pool.close_resources(tool_env)
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    await run(tool_env, "find", title="a")

    await eventually(lambda: not pool._pool)


async def test_odd_names_reach_the_server_as_it_wrote_them(tool_env, served):
    schema = {"type": "object", "properties": {"$filter": {}}, "required": ["$filter"]}
    (served.folder / "tools.json").write_text(json.dumps([{"name": "a.b", "inputSchema": schema}]))
    configure(s=served.config)

    await run(tool_env, "a_b", _filter="x")

    assert served.calls() == [["a.b", {"$filter": "x"}]]
