"""The client authorization scenarios of MCP's own conformance suite."""

import asyncio
import json
from contextlib import closing, suppress

import httpx2
import pytest

from perdure.config.settings import Settings
from perdure.connections import sign_in
from perdure.connections.connection import Connection
from perdure.connections.errors import SignInNeeded
from perdure.connections.kinds import MCP, OAuthSettings
from perdure.core.errors import PerdureError
from perdure.core.ids import OWNER
from perdure.store.database import Store
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.mcp import pool
from tests.peers import mcp_servers
from tests.support.waiting import eventually

pytestmark = pytest.mark.peers

# The suite starts a client for each scenario. This one hands the scenario to the test, and waits.
CLIENT = """name=${MCP_CONFORMANCE_SCENARIO#auth/}
printf '%s\\n%s' "$1" "$MCP_CONFORMANCE_CONTEXT" > "$name.new" && mv "$name.new" "$name.asked"
while [ ! -e "$name.done" ] && [ ! -e ended ]; do sleep 0.3; done
"""
SCENARIOS = {"auth": 14, "backcompat": 2, "draft": 3}
"""The suite `extensions` is left out: its grants are for a client that acts for no person."""
NOT_PASSED = {
    # Perdure registers itself, since it has no metadata document on the web.
    "basic-cimd": {"cimd-client-id-used"},
    # Its metadata names another issuer than the one it is served for, which RFC 8414 forbids.
    "2025-03-26-oauth-metadata-backcompat": {
        "client-registration",
        "authorization-request",
        "token-request",
    },
}
REFUSED = {"scope-retry-limit", "resource-mismatch", "2025-03-26-oauth-metadata-backcompat"}


async def act_as_a_person(settings, url, context):
    """Signs in whenever Perdure asks for that, until a tool has been called."""
    (settings.folder() / "config.yaml").write_text(json.dumps({"mcp": {"s": {"url": url}}}))
    with closing(Store.open(settings)) as store:
        tool_env = ToolEnvironment(settings, settings.home, store=store, run_id="run")
        connection = Connection(settings, store, OWNER, "s")
        client = {name: context[name] for name in ("client_id", "client_secret") if name in context}
        async with httpx2.AsyncClient(trust_env=False) as browser:
            if client:
                where = httpx2.URL(url).join("/.well-known/oauth-protected-resource/mcp")
                [client["issuer"]] = (await browser.get(where)).json()["authorization_servers"]
            oauth = OAuthSettings(redirect_uri="http://127.0.0.1:9/callback", **client)
            for _ in range(10):
                try:
                    await pool.call(tool_env, "s", "test-tool", {}, 60, is_read=True)
                    break
                except SignInNeeded:
                    answer = await browser.get(await sign_in.begin(connection, MCP, oauth))
                    await sign_in.finish(settings, store, answer.headers["location"])


@pytest.mark.parametrize("suite", SCENARIOS)
async def test_the_scenarios_of_a_client(tmp_path, suite):
    (tmp_path / "client.sh").write_text(CLIENT)
    options = "--suite", suite, "--command", "sh client.sh", "--timeout", 100_000, "-o", "results"
    command = mcp_servers.script_command("conformance", "client", *options)
    node = await asyncio.create_subprocess_exec(*command, cwd=tmp_path)
    refused = set()
    try:
        await eventually(lambda: len([*tmp_path.glob("*.asked")]) == SCENARIOS[suite], timeout=90)
        for file in tmp_path.glob("*.asked"):
            url, _, context = file.read_text().partition("\n")
            settings = Settings({"PERDURE_HOME": str(tmp_path / file.stem)})
            try:
                await act_as_a_person(settings, url, json.loads(context or "{}"))
            except (PerdureError, ToolError):
                refused.add(file.stem)
            await pool.close_all()
            file.with_suffix(".done").touch()
        await node.wait()
    finally:
        (tmp_path / "ended").touch()
        with suppress(ProcessLookupError):
            node.kill()

    faults = {}
    for file in (results := [*tmp_path.glob("results/**/checks.json")]):
        checks = json.loads(file.read_text())
        assert checks
        if ids := {check["id"] for check in checks if check["status"] in ("FAILURE", "WARNING")}:
            faults[file.parent.name.rsplit("-", 6)[0]] = ids
    assert len(results) == SCENARIOS[suite]
    ran = {file.stem for file in tmp_path.glob("*.done")}
    assert faults == {name: ids for name, ids in NOT_PASSED.items() if name in ran}
    assert refused == REFUSED & ran
