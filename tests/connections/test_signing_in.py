import asyncio
import re

import pytest

from perdure.cli import sign_in_prompts
from perdure.connections import redirects
from perdure.core.errors import NotFound, UsageError
from tests.support.oauth_server import CLIENT, SECRET, SECRET_CLIENT, agree, visit
from tests.support.waiting import eventually


async def link_for(client, server, **options):
    options = {"issuer": server.url, "client_id": CLIENT} | options
    return await client.connections.begin(await client.connections.request("work", **options))


async def test_the_browser_comes_back_to_the_command(client, server, capsys, monkeypatch):
    monkeypatch.setattr(sign_in_prompts, "has_browser", lambda: False)
    request = await client.connections.request("work", issuer=server.url, client_id=CLIENT)
    signing_in = asyncio.create_task(sign_in_prompts.sign_in(client, request, "auto"))
    link = (await eventually(lambda: re.search(r"http\S+", capsys.readouterr().err)))[0]
    stray = f"{redirects.local_origin(link)}/callback?state=other&code=1"
    assert (await asyncio.to_thread(visit, stray))[0] == 400
    assert "work is connected" in (await asyncio.to_thread(visit, agree(link)))[2]
    assert (await signing_in).state == "connected"


async def test_with_no_browser_the_device_flow_is_used(client, server, capsys, monkeypatch):
    monkeypatch.setattr(sign_in_prompts, "has_browser", lambda: False)
    server.has_device_flow = True
    request = await client.connections.request("work", issuer=server.url, client_id=CLIENT)
    await sign_in_prompts.sign_in(client, request, "auto")
    assert f"{server.url}/activate and enter the code WXYZ" in capsys.readouterr().err
    assert await request.connection.access_token() in server.access


@pytest.mark.parametrize("basic_auth", [False, True])
async def test_a_client_with_a_secret_and_stated_endpoints(connect, server, basic_auth):
    work = await connect(
        issuer="",
        authorization_url=f"{server.url}/authorize",
        token_url=f"{server.url}/token",
        client_id=SECRET_CLIENT,
        client_secret=SECRET,
        basic_auth=basic_auth,
    )
    assert await work.access_token(first := await work.access_token()) != first


async def test_options_are_kept_but_a_secret_goes_to_no_other_server(connect, client, server):
    await connect(client_id=SECRET_CLIENT, client_secret=SECRET, scopes=("read",))
    again = (await client.connections.request("work")).oauth
    assert (again.client_secret, again.scopes) == (SECRET, ("read",))
    for change in ({"issuer": f"{server.url}/other"}, {"client_id": CLIENT}):
        assert not (await client.connections.request("work", **change)).oauth.client_secret


async def test_only_its_owner_can_finish_a_link_and_only_until_a_sign_in(client, server):
    earlier, link = await link_for(client, server), await link_for(client, server)
    with pytest.raises(NotFound):
        await client.acting_as("mallory").connections.finish(agree(link))
    await client.connections.finish(agree(link))
    for used in (link, earlier):
        with pytest.raises(NotFound):
            await client.connections.finish(agree(used))


async def test_a_sign_in_that_is_refused_changes_nothing_and_its_link_lives_on(
    connect, client, server
):
    token = await (work := await connect()).access_token()
    link = await link_for(client, server)
    with pytest.raises(UsageError, match="access_denied"):
        await client.connections.finish(re.sub(r"code=\w+", "error=access_denied", agree(link)))
    assert await work.access_token() == token
    await client.connections.finish(agree(link))
    assert await work.access_token() != token


async def test_removing_revokes_and_deletes(connect, client, server):
    work = await connect()
    assert (await client.connections.remove("work")).revoked
    assert all(grant.is_revoked for grant in server.refresh.values())
    assert await client.connections.all() == [] and await work.records.get("tokens") is None


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("a b", {}, "cannot be a connection's name"),
        ("gmial", {}, "Did you mean `gmail`"),
        ("work", {"kind": "nothing"}, "no kind of connection"),
        ("work", {"token_url": "http://example.com/token"}, "needs `https://`"),
        ("work", {"token_url": "https://[x"}, "needs `https://`"),
        ("gmail", {"hosts": ("a b",)}, "cannot be a host"),
        ("gmail", {"parameters": {"state": "1"}}, "sets the parameter `state`"),
        ("gmail", {"client_id": "a\nb"}, "printable"),
    ],
)
async def test_bad_options(client, name, options, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        await client.connections.request(name, **options)


async def test_the_link_pasted_in_place_of_its_end_is_named_and_still_works(client, server):
    request = await client.connections.request("work", issuer=server.url, client_id=CLIENT)
    link = await client.connections.begin(request)
    with pytest.raises(UsageError, match="link that begins the sign-in"):
        await client.connections.finish(link)
    assert (await client.connections.finish(agree(link))).state == "connected"
