from datetime import timedelta

import pytest

from perdure.client import Client
from perdure.client.access import tokens
from perdure.core.clock import now
from perdure.core.errors import NotFound


async def test_a_token_is_hashed_expires_and_is_its_principals_alone(store_settings, monkeypatch):
    ann = Client(store_settings, "ann")
    bob = ann.acting_as("bob")
    made = await ann.tokens.create("ci", lifetime=timedelta(days=1))
    with ann.store.engine.connect() as connection:
        assert made.token[4:] not in str(connection.exec_driver_sql("SELECT * FROM tokens").all())
    assert await ann.tokens.all() == [await bob.tokens.identify(made.token)]
    assert await bob.tokens.all() == []
    with pytest.raises(NotFound):
        await bob.tokens.revoke(made.id)
    monkeypatch.setattr(tokens, "now", lambda: now() + timedelta(days=1))
    assert (await ann.tokens.identify(made.token)).state == "expired"
    assert await ann.tokens.revoke(made.id[:8]) == await ann.tokens.revoke(made.token)
    assert (await ann.tokens.identify(made.token)).state == "revoked"
    ann.store.close()


def test_the_command_prints_the_token_alone_and_only_once(user):
    token = user.cli("tokens", "create", "ci", "--scope", "run", "--scope", "read").out.strip()
    assert token.startswith("pdr_") and " " not in token
    listed = user.cli("tokens", "list").out
    assert "read, run" in listed and token not in listed
    for wrong in ("--for 0", "--only-profile none", "--only-profile default --scope read"):
        user.cli("tokens", "create", *wrong.split(), code=2)
    assert len(user.json("tokens", "list")) == 1
