"""Sign in with ChatGPT, against a stand-in."""

import asyncio
import json
import os
from types import SimpleNamespace

import pytest
from sqlmodel import select

from perdure.config.settings import Settings
from perdure.connections.connection import Connection
from perdure.connections.errors import SignInNeeded, TokenWithheld
from perdure.core.messages import Message, ToolSpec
from perdure.maintenance import principal_data
from perdure.providers.base import ErrorClass, ModelRequest, ProviderError
from perdure.providers.connections import close_connections
from perdure.providers.models import provider_for, resolve
from perdure.store.database import Store
from perdure.store.tables.connections import ConnectionRecordRow
from tests.integrations.chatgpt.stand_in import serving
from tests.support import http_server
from tests.support.api_client import Api
from tests.support.conversations import make_profile
from tests.support.user import User
from tests.support.waiting import wait_for

MODEL = "chatgpt/gpt-5"


@pytest.fixture
def openai():
    with serving() as stand_in:
        yield stand_in


def config_for(openai):
    return {"model": MODEL, "providers": {"chatgpt": {"url": f"{openai.url}/v1"}}}


@pytest.fixture
def me(tmp_path, model, openai):
    """Needs no service."""
    (Settings().folder() / "config.yaml").write_text(json.dumps(config_for(openai)))
    return User(SimpleNamespace(env=dict(os.environ)), tmp_path, model)


def link_for(user, openai):
    return user.json("connect", "chatgpt", "--issuer", openai.url, "--no-wait")["link"]


def sign_in(user, openai, *account, code=0, **choices):
    final_url = openai.allow(link_for(user, openai), *account, **choices)
    return user.cli("connect", "chatgpt", final_url, code=code)


def ask(*messages, tools=(), at_once=1):
    async def complete():
        provider = provider_for(resolve(MODEL, Settings()), Settings())
        request = ModelRequest("Be brief.", [Message.user("Go."), *messages], tools, 100)
        try:
            replies = (provider.complete(request, lambda _: None) for _ in range(at_once))
            return (await asyncio.gather(*replies))[0].message
        finally:
            await close_connections()

    return asyncio.run(complete())


def test_a_sign_in_registers_once_and_keeps_its_tokens_out_of_the_store(me, openai):
    assert "perdure connect chatgpt" in me.cli("models", "list", "chatgpt", code=2).err
    told = me.cli("connect", "chatgpt", "--issuer", openai.url, "--no-wait").err
    assert "`usd` counts the calls at API prices" in " ".join(told.split())

    sign_in(me, openai)
    sign_in(me, openai)

    assert len(openai.clients) == 1
    assert [each["name"] for each in me.json("models", "list", "chatgpt")] == [MODEL]
    store, tokens = Store.open(Settings()), (*openai.access, *openai.refresh)
    rows = store.read_now(lambda db: db.exec(select(ConnectionRecordRow.key)).all())
    records = Connection(Settings(), store, me.name, "chatgpt").records
    stored = [store.read_now(records.get_in, key) for key in rows]
    [folder] = store.read_now(principal_data.folders, Settings(), me.name)
    assert not any(token in f"{stored}{(folder / 'chatgpt.json').read_text()}" for token in tokens)

    principal_data.remove(folder)
    assert "Nobody has signed in" in resolve(MODEL, Settings()).missing_credentials(Settings())


def test_tools_go_in_a_namespace_and_a_call_comes_back_in_it(me, openai):
    sign_in(me, openai)
    tools = [ToolSpec(name="look", description="Looks.", parameters={"type": "object"})]
    openai.replies = [{"type": "function_call", "name": "look", "arguments": "{}"}, "Seen."]

    first = ask(tools=tools)

    assert ask(first, Message.result(first.calls[0].id, "ok"), tools=tools).text == "Seen."
    [group], call = openai.requests[1]["tools"], openai.requests[1]["input"][1]
    assert (call["namespace"], call["name"]) == (group["name"], group["tools"][0]["name"])


@pytest.mark.parametrize("how", [429, "stream"])
def test_the_usage_limit_is_not_retried(me, openai, how):
    sign_in(me, openai)
    openai.replies = [how]

    with pytest.raises(ProviderError, match=r"chatgpt\.com/settings/usage") as raised:
        ask()

    assert raised.value.kind is ErrorClass.QUOTA and len(openai.requests) == 1


@pytest.mark.parametrize("is_known_to_end", [True, False])
def test_calls_that_meet_an_ended_token_together_refresh_it_once(me, openai, is_known_to_end):
    openai.seconds = 0 if is_known_to_end else 3600
    sign_in(me, openai)
    openai.seconds = 3600
    openai.access.clear()

    assert ask(at_once=4).text == "Done." and openai.refreshes == 1
    [token] = openai.access
    assert Settings().masker().text(token) == "[secret:connection_chatgpt]"


def test_a_refresh_whose_connection_drops_is_sent_again_at_once(me, openai):
    sign_in(me, openai)
    openai.access.clear()
    openai.drops = 1
    assert ask().text == "Done." and not openai.drops


def test_an_outage_keeps_the_sign_in_and_a_refusal_ends_it(me, openai):
    sign_in(me, openai)
    openai.access.clear()
    openai.token_status = 503
    with pytest.raises(ProviderError) as raised:
        ask()
    assert raised.value.kind is ErrorClass.RETRY

    openai.token_status = None
    assert ask().text == "Done."

    openai.revoke_all()
    with pytest.raises(SignInNeeded, match="refresh_token_reused"):
        ask()


@pytest.mark.parametrize(
    "fault",
    [{"claims": {"nonce": "old"}}, {"claims": {"aud": "oaiapp_9"}}, {"signer": "unknown"}],
)
def test_an_identity_that_cannot_be_verified_is_refused(me, openai, fault):
    vars(openai).update(fault)

    assert "could not be verified" in sign_in(me, openai, code=2).err
    assert me.json("connections", "list") == []


def test_a_declined_plan_is_asked_for_again_with_the_same_client(me, openai):
    assert "use of your plan" in sign_in(me, openai, with_plan=False, code=2).err

    assert "client_id=oaiapp_0&prompt=consent" in link_for(me, openai)


def test_the_account_is_one_persons_until_it_is_removed(me, openai):
    sign_in(me, openai)
    assert "connections remove" in sign_in(me, openai, "another", code=2).err
    begin = ("connect", "chatgpt", "--issuer", openai.url, "--no-wait")
    assert "not shared" in me.cli(*begin, name="bob", code=1).err
    assert "no other program's" in me.cli(*begin, "--client-id", "app_1", code=2).err
    with pytest.raises(TokenWithheld, match="own model calls"):
        asyncio.run(
            Connection(Settings(), Store.open(Settings()), me.name, "chatgpt").access_token()
        )

    assert me.json("connections", "remove", "chatgpt")["revoked"]

    assert "dynamic_agent_client" in me.json(*begin, name="bob")["link"]


@pytest.mark.parametrize("name", ["claude", "gemini"])
def test_a_sign_in_that_the_vendor_forbids_is_explained(me, name):
    said = me.cli("connect", name, code=2).err

    assert "terms forbid" in said and "_API_KEY" in said


def test_a_plan_serves_only_its_holders_runs_and_a_lapse_parks_them(user, openai):
    """One test, since the home that tests share has one account."""
    profile = make_profile(user, **config_for(openai))
    del user.env["PERDURE_MODEL"]
    job = user.contract(profile=profile, budget={"usd": 1})
    sign_in(user, openai)
    try:
        assert "last call can pass a cap" in " ".join(user.cli("validate", job).out.split())
        others = user.json("run", job, name=f"{user.name}-other", code=1)
        assert "only the runs of the person who signed in" in others["failure"]["message"]
        token = user.json("tokens", "create", "app", "--scope", "chat")["token"]
        with http_server.serving(user.env) as served, Api(served.url, token) as api:
            body = {"model": profile, "messages": [{"role": "user", "content": "Hi."}]}
            assert "OpenAI-compatible" in api.post("/v1/chat/completions", json=body).text
            assert (
                "OpenAI-compatible"
                in api.post("/v1/responses", json={"model": profile, "input": "Hello."}).text
            )
        assert openai.requests == []

        openai.revoke_all()
        run_id = user.json("run", job, "--detach")["id"]
        link = wait_for(lambda: user.json("connections", "list")[0]["link"])
        user.cli("connect", "chatgpt", openai.allow(link))

        user.runs("succeeded", at_least=1)
        usage = user.wait(run_id)["usage"]
        assert (usage["input_tokens"], usage["model_calls"]) == (1000, 1) and usage["usd"] > 0
    finally:
        user.cli("connections", "remove", "chatgpt")
