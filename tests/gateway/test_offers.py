"""Which contracts a program may start by name."""

import asyncio

import pytest

from perdure.client import Client
from perdure.client.runs.available_contracts import AvailableContracts
from perdure.config.settings import Settings
from perdure.core.errors import NotFound, UsageError
from tests.support.conversations import make_profile
from tests.support.model_server import say


def offers_of(user, profile="default"):
    return AvailableContracts(Client(Settings(user.env, profile), user.name), [user.work])


def test_a_profile_offers_no_contract_of_another(user):
    work, family = make_profile(user), make_profile(user)
    user.json("apply", user.contract("chores", profile=family), "--unproven")
    (user.work / "chores.yaml").unlink()
    user.contract("shopping", profile=family)
    user.contract("standup", profile=work)
    user.contract("anywhere")

    def names(profile):
        return [offer.name for offer in asyncio.run(offers_of(user, profile).all())]

    assert names("default") == ["anywhere", "chores", "shopping", "standup"]
    assert (names(family), names(work)) == (
        ["anywhere", "chores", "shopping"],
        ["anywhere", "standup"],
    )
    with pytest.raises(NotFound):
        asyncio.run(offers_of(user, work).start("chores", {}))
    user.cli("--profile", family, "schedules", "delete", "chores")


def test_a_paused_contract_is_not_started_and_its_key_is_not_used_up(user):
    user.model.script(say("Done."))
    user.apply()
    user.cli("schedules", "pause", "job")

    with pytest.raises(UsageError, match="`job` is paused"):
        asyncio.run(offers_of(user).start("job", {}, key="k"))

    assert user.runs() == []
    assert asyncio.run(offers_of(user).start("job", {}, dry_run=True, key="k")).dry_run
