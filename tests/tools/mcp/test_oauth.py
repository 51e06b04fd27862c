"""Signing in to an MCP server, against the SDK's own authorization server."""

import asyncio
import sys
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from unittest import mock

import pytest
from mcp.client.oauth import AuthorizationServerMetadata, Discovery, OAuthSteps
from mcp.shared.auth import OAuthClientInformationFull
from starlette.responses import Response

from perdure.config.settings import Settings
from perdure.connections import records, sign_in
from perdure.connections.connection import Connection
from perdure.connections.errors import SignInNeeded
from perdure.connections.kinds import MCP, OAuthSettings
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.store.database import Store
from perdure.tools import mcp
from perdure.tools.base import Invocation, ToolEnvironment, ToolError, ToolUnavailable
from perdure.tools.mcp import pool
from tests.support.conversations import make_profile
from tests.support.home import Home
from tests.support.terminal import on_a_terminal
from tests.support.user import states
from tests.support.waiting import wait_for
from tests.tools.mcp.oauth_server import query_of, serving
from tests.tools.mcp.test_connections import configure

REDIRECT = "http://127.0.0.1:9/callback"
"""No test goes there: the address is handed over as a person would paste it."""


class Person:
    def __init__(self, name, store, folder):
        self.name = name
        self.connection = Connection(Settings(), store, name, "s")
        self.tool_env = ToolEnvironment(Settings(), folder, principal=name, store=store, run_id="r")

    async def link(self, **options):
        return await sign_in.begin(
            self.connection, MCP, OAuthSettings(redirect_uri=REDIRECT, **options)
        )

    async def finish(self, server, link, account=None):
        final_url = await asyncio.to_thread(server.allow, link, account or self.name)
        await sign_in.finish(Settings(), self.connection.store, final_url)

    async def sign_in(self, server, account=None, **options):
        await self.finish(server, await self.link(**options), account)

    async def tools(self, fresh=False):
        found = await asyncio.to_thread(
            mcp.load_tools, Settings(), None, fresh=fresh, principal=self.name
        )
        return found.problems.get("s") or {tool.spec.name: tool for tool in found.tools["s"]}

    async def call(self, name):
        tool = (await self.tools())[f"s__{name}"]
        return (await tool.run(Invocation(self.tool_env, {}))).text


@pytest.fixture
async def person(tmp_path):
    with closing(Store.open(Settings())) as store:
        yield lambda name: Person(name, store, tmp_path)
        await pool.close_all()


@pytest.fixture
def server():
    with serving() as server:
        configure(s={"url": server.url})
        yield server


@pytest.fixture
async def ann(server, person):
    await (ann := person("ann")).sign_in(server)
    return ann


async def test_each_person_has_their_own_session_and_list_of_tools(server, ann, person):
    bob = person("bob")
    assert await ann.call("whoami") == "ann with [secret:connection_s]"
    assert "perdure connect s" in await bob.tools()
    with pytest.raises(SignInNeeded, match="nobody has signed in"):
        await (await ann.tools())["s__post"].run(Invocation(bob.tool_env, {}))

    await bob.sign_in(server)

    assert (await bob.call("whoami")).startswith("bob")
    assert [[*await each.tools()][-1] for each in (ann, bob)] == ["s__for_ann", "s__for_bob"]
    nobody = await asyncio.to_thread(mcp.load_tools, Settings(), None, fresh=False)
    assert nobody.tools == {}
    stored = b"".join(file.read_bytes() for file in Settings().home.rglob("*") if file.is_file())
    assert not any(token.encode() in stored for token in (*server.access, *server.refresh))


async def test_a_token_in_headers_is_renewed_after_a_401_and_a_revoked_one_lapses(server, ann):
    headers = {"Authorization": "Bearer {connection.s}"}
    configure(s={"url": server.url}, h={"url": server.url, "headers": headers})

    def call():
        return pool.call(ann.tool_env, "h", "post", {}, 60, is_read=False)

    def listed():
        return mcp.load_tools(Settings(), None, fresh=True, principal="ann").tools

    server.access.clear()
    assert "h" in await asyncio.to_thread(listed)
    for use in (lambda: pool.tools(ann.tool_env, "h"), call):
        server.access.clear()
        assert await use()
    server.revoke_all()
    with pytest.raises(SignInNeeded):
        await call()
    assert server.calls == [("ann", "post")]


async def test_runs_that_meet_an_ended_token_together_refresh_it_once(server, ann, person):
    runs = [person("ann") for _ in range(4)]
    for index, run in enumerate(runs):
        run.tool_env = replace(run.tool_env, run_id=f"run-{index}")
    await ann.tools()
    server.access.clear()

    await asyncio.gather(*(run.call("post") for run in runs))

    assert len(server.refreshes) == 1 and len(server.calls) == 4


async def test_a_call_that_gets_a_401_is_sent_again_with_a_new_token(server, ann):
    refusals = [server.access.clear]
    server.before_call = lambda: refusals and refusals.pop()()

    await ann.call("post")

    assert server.calls == [("ann", "post")] and len(server.refreshes) == 1


async def test_a_grant_that_is_revoked_during_a_call_leaves_nothing_in_doubt(server, ann):
    server.before_call = server.revoke_all
    with pytest.raises(SignInNeeded, match="the server has ended it"):
        await ann.call("post")
    assert server.calls == [] and "s__post" in await ann.tools(fresh=True)

    server.before_call = lambda: None
    await ann.sign_in(server, account="other")

    assert (await ann.call("post")).startswith("other") and len(server.clients) == 1


async def test_an_outage_of_the_token_endpoint_asks_for_no_sign_in(server, ann):
    server.token_status, server.before_call = 503, server.access.clear

    with pytest.raises(ToolUnavailable, match="HTTP 503"):
        await ann.call("post")


async def test_a_wider_scope_is_asked_for_once(server, ann):
    challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'}
    server.before_call = lambda: Response(status_code=403, headers=challenge)
    with pytest.raises(SignInNeeded, match="more access"):
        await ann.call("post")

    link = await ann.link()
    assert query_of(link)["scope"] == "read write"
    await ann.finish(server, link)

    with pytest.raises(ToolError, match="access that the sign-in did not give"):
        await ann.call("post")


async def test_a_link_works_weeks_later(server, person, monkeypatch):
    link, later = await (ann := person("ann")).link(), timedelta(days=20)
    real_time, real_now = time.time, now
    monkeypatch.setattr(records, "now", lambda: real_now() + later)
    monkeypatch.setattr(time, "time", lambda: real_time() + later.total_seconds())

    await ann.finish(server, link)

    assert await ann.connection.access_token() in server.access


async def test_removing_a_connection_revokes_it_and_forgets_its_tools(server, ann):
    await ann.call("whoami")
    configure()

    assert await sign_in.remove(ann.connection)

    configure(s={"url": server.url})
    assert not server.refresh and "nobody has signed in" in await ann.tools()


async def test_a_registered_client_goes_only_to_the_issuer_that_the_person_names(person):
    client = {"client_id": "mine", "client_secret": "my-client-secret"}
    with serving(registers=False) as server:
        configure(s={"url": server.url})
        server.clients["mine"] = OAuthClientInformationFull(
            **client,
            redirect_uris=[REDIRECT],
            scope="read",
            token_endpoint_auth_method="client_secret_post",
        )
        ann = person("ann")
        with pytest.raises(UsageError, match=f"--issuer {server.issuer} --client-id ID"):
            await ann.link()
        with pytest.raises(UsageError, match=f"add `--issuer {server.issuer}`"):
            await ann.link(**client)
        with pytest.raises(UsageError, match="publishes no authorization server"):
            await ann.link(**client, issuer=f"{server.issuer}/other")

        await ann.sign_in(server, **client, issuer=server.issuer)
        server.access.clear()

        assert (await ann.call("whoami")).startswith("ann")
        await pool.close_all()


async def test_google_is_asked_for_a_refresh_token(server, person):
    issuer = "https://accounts.google.com"
    metadata = AuthorizationServerMetadata(
        issuer=issuer,
        authorization_endpoint=f"{issuer}/auth",
        token_endpoint=f"{issuer}/token",
        code_challenge_methods_supported=("S256",),
    )
    found = Discovery(authorization_server=metadata, resource=server.url)
    with mock.patch.object(OAuthSteps, "discover", return_value=found):  # So nothing is sent.
        link = await person("ann").link(issuer=issuer, client_id="mine")

    assert query_of(link).items() >= {"access_type": "offline", "prompt": "consent"}.items()


async def test_a_server_with_a_key_takes_no_sign_in(served, person):
    configure(s=served.config | {"headers": {"Authorization": "Bearer wrong"}})

    assert "Check the credentials" in await person("ann").tools()
    with pytest.raises(UsageError, match="has a key in its settings"):
        await person("ann").link()


def test_add_offers_the_sign_in_and_then_the_trust(tmp_path):
    follow = "import sys, httpx2; httpx2.get(sys.argv[1], follow_redirects=True, trust_env=False)"
    home = Home(tmp_path / "other", BROWSER=f"{sys.executable} -c '{follow}' %s")
    with serving() as server:
        server.account = "ann"
        dialogue = ("Sign in now? [Y/n]", ""), ("without asking? [y/N]", "y")

        on_a_terminal(home, ("mcp", "add", "s", "--url", server.url), *dialogue)

        assert home.json("mcp", "list")[0]["asking"] == ["s__post", "s__for_ann"]


def test_a_lapsed_sign_in_parks_the_run_and_its_call_is_then_made_once(user):
    with serving() as server:
        under = "--profile", (profile := make_profile(user))
        assert "perdure connect s" in user.cli(*under, "mcp", "add", "s", "--url", server.url).out
        link = user.json(*under, "connect", "s", "--no-wait")["link"]
        user.cli(*under, "connect", "s", server.allow(link, "ann"))
        server.before_call = server.revoke_all

        run_id = user.start(profile=profile, steps=[{"s__post": {}}], authority={"alone": "s"})
        link = wait_for(lambda: user.json("connections", "list")[0]["link"])

        assert "in_doubt" not in dict(states(user.json("runs", "show", run_id))).values()
        server.before_call = lambda: None
        user.cli("connect", "s", server.allow(link, "ann"))
        user.runs("succeeded", at_least=1)
        assert states(user.wait(run_id)) == [("s__post", "done")]
        assert server.calls == [("ann", "post")]


async def test_tools_listed_with_a_token_from_a_placeholder_are_personal_too(server, ann):
    by_header = {"url": server.url, "headers": {"Authorization": "Bearer {connection.s}"}}
    configure(s={"url": server.url}, t=by_header)

    async def tools_for(name, fresh=False):
        found = await asyncio.to_thread(
            mcp.load_tools, Settings(), None, fresh=fresh, principal=name
        )
        return [tool.spec.name for tool in found.tools.get("t", ())]

    assert "t__for_ann" in await tools_for("ann")
    assert await tools_for("bob") == await tools_for(None) == []

    await sign_in.remove(ann.connection)
    assert "t__for_ann" in await tools_for("ann", fresh=True)  # So her run starts, and waits.
