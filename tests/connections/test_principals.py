"""One principal's passwords and sign-ins: kept from the others, and ended by an erasure."""

import json
from unittest.mock import AsyncMock

import pytest

from perdure.channels import Notification
from perdure.client import Client
from perdure.client.access.principals import Principals
from perdure.config.edit import set_value
from perdure.effects.delivery import DeliveryTool
from perdure.sources.base import secret_values
from perdure.tools.base import Invocation, ToolEnvironment, ToolError

NAMES = ("MAIL_OWNER_PASSWORD", "EMAIL_PASSWORD", "MAIL_SAM_PASSWORD", "PERDURE_CONNECTION_KEY")


@pytest.fixture
def settings(client):
    for who in ("owner", "sam"):
        account = {"address": f"{who}@b.test", "imap": "imap.b.test", "principal": who}
        set_value(client.settings, f"mail.{who}", json.dumps(account))
        set_value(client.settings, f"MAIL_{who.upper()}_PASSWORD", f"password-of-{who}")
    set_value(client.settings, "EMAIL_PASSWORD", "password-of-owner")
    set_value(client.settings, "PERDURE_CONNECTION_KEY", "k" * 40)
    return client.settings


@pytest.mark.parametrize(("who", "given"), [("owner", NAMES[:2]), ("sam", NAMES[2:3])])
def test_a_contract_gets_only_its_own_principals_passwords(settings, tmp_path, who, given):
    env = ToolEnvironment(settings, tmp_path, secret_names=NAMES, principal=who)
    assert (*secret_values(env, "run")["secret"],) == given


async def test_a_target_does_not_get_anothers_password(settings, server, tmp_path):
    env = ToolEnvironment(settings, tmp_path, secret_names=NAMES, principal="sam")
    target = f"webhook:{server.url}/hook?p={{secret.MAIL_OWNER_PASSWORD}}"
    tool = DeliveryTool(target, Notification("run", "job", "Subject", "Text"), env)
    with pytest.raises(ToolError):
        await tool.run(Invocation(env, {}, "key"))
    assert server.calls == []


def test_a_broken_settings_file_withholds_only_passwords(settings, tmp_path):
    set_value(settings, "HOOK_URL", "https://b.test/hook")
    settings.config_file.write_text("mail: [")
    env = ToolEnvironment(settings, tmp_path, secret_names=(*NAMES, "HOOK_URL"), principal="sam")
    assert [*secret_values(env, "run")["secret"]] == ["HOOK_URL"]


async def test_an_erasure_revokes_sign_ins_and_removes_the_mail_account(
    settings, client, connect, server, monkeypatch
):
    for needs_temporal in ((Client, "dispatch"), (Principals, "_stop"), (Principals, "_forget")):
        monkeypatch.setattr(*needs_temporal, AsyncMock())
    sam, endpoints = client.acting_as("sam", "default"), ("authorize", "token")
    await connect("own")
    await connect("work", by=sam)
    authorization_url, token_url = (f"{server.url}/{each}" for each in endpoints)
    await connect(
        "old", by=sam, issuer="", authorization_url=authorization_url, token_url=token_url
    )

    erased = await client.principals.erase("sam")

    assert [grant.is_revoked for grant in server.refresh.values()] == [False, True, False]
    assert [each for each in erased.out_of_reach if "sign-in" in each] == [
        "Their sign-in to `old`, which must be revoked there"
    ]
    assert [*settings.config().mail] == ["owner"]
    assert [name for name in NAMES if not settings.get(name)] == ["MAIL_SAM_PASSWORD"]
