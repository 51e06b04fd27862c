from types import SimpleNamespace

import pytest

from perdure.providers import key_pool
from perdure.providers.base import ErrorClass
from tests.support.model_server import error

KEYS = {"A_KEY": "first-key", "B_KEY": "second-key", "C_KEY": "third-key"}


@pytest.fixture
def pooled(converse, server, monkeypatch):
    monkeypatch.setattr(key_pool, "_cooldown_until", {})
    talk = converse(server.env("chat") | KEYS)
    talk.write_config(providers={"openai": {"keys": list(KEYS)}})
    return talk


def key_of(request):
    return request.headers["authorization"].removeprefix("Bearer ").removesuffix("-key")


def refuse(server, **errors):
    server.respond = lambda request: errors.get(key_of(request), "Hello.")


async def test_a_refused_key_rests_and_then_serves_again(pooled, server, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(key_pool, "time", clock)
    refuse(server, first=error(429, retry_after=30), second=error(401))
    for now in (0, 29, 31):  # noqa: B007
        assert (await pooled.ask()).message.text == "Hello."
        refuse(server)

    assert list(map(key_of, server.requests)) == ["first", "second", "third", "third", "first"]


async def test_when_all_are_refused_the_soonest_hope_decides(pooled, server):
    waits = {"second": error(429, retry_after=50), "third": error(429, "third-key", retry_after=7)}
    refuse(server, first=error(401), **waits)
    failure = await pooled.failure()

    assert (failure.kind, failure.retry_after) == (ErrorClass.RETRY, 7)
    assert "[secret:C_KEY]" in failure.message


async def test_an_outage_does_not_use_up_the_keys(pooled, server):
    server.respond = error(503)
    await pooled.failure()
    await pooled.failure()

    assert list(map(key_of, server.requests)) == ["first", "first"]
