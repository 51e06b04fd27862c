"""A channel's trouble is its own, and one gateway at a time listens on it."""

import asyncio
import subprocess
import sys
import threading

from perdure.client import Client
from perdure.client.home import attention
from perdure.core.clock import now
from perdure.gateway.chat import gateway
from perdure.service import lease_holders
from perdure.store import listeners
from perdure.store.tables.pairings import ChannelLeaseRow
from tests.support.conversations import reached
from tests.support.model_server import Gate
from tests.support.waiting import eventually


async def test_trouble_shows_in_status_and_settings_are_followed(rig, tmp_path):
    def is_in(*states):
        return eventually(lambda: [each.state for each in health()] == list(states))

    def health():
        return attention.needed(settings, "owner").channels

    settings = rig.install(tmp_path / "home", env=rig.wrong_env())
    with settings.config_file.open("a") as config:
        config.write(f"  matrix: {{homeserver: '{rig.url}'}}\n")
    await is_in("stopped", "stopped")
    client = Client.in_service(settings)
    running = asyncio.create_task(gateway.run(client))
    try:
        await is_in("failing", "failing")
        bad_token, no_token = (each.problem for each in health())
        assert "TELEGRAM_BOT_TOKEN" in bad_token and "stand-in" not in bad_token
        assert "MATRIX_ACCESS_TOKEN is not set" in no_token

        settings.env_file.write_text(f"TELEGRAM_BOT_TOKEN={rig.env['TELEGRAM_BOT_TOKEN']}")
        await is_in("connected", "failing")
        rig.down = True
        await is_in("failing", "failing")
        rig.say("ann", "Hello.")
        settings.config_file.write_text("channels: [")
        rig.down = False
        await eventually(rig.posted)

        settings.config_file.write_text("")
        await eventually(
            lambda: client.store.read(listeners.is_free, "telegram", lease_holders.is_gone)
        )
    finally:
        running.cancel()
        await asyncio.gather(running, return_exceptions=True)
        client.store.close()


async def test_a_second_gateway_stands_by_and_takes_over(bot, rig):
    await bot.pair("ann")
    [first] = bot.gateways
    bot.start()
    await bot.ask("ann", "One.")
    assert rig.calls.count("getMe") == 2

    first.cancel()
    await bot.ask("ann", "Two.")
    await bot.idle()
    assert bot.texts()[1:] == ["Re: One.", "Re: Two."]


async def test_a_gateway_that_is_stopped_as_it_claims_leaves_no_lease(rig, tmp_path, monkeypatch):
    client, gate, claim = Client.in_service(rig.install(tmp_path)), Gate(), listeners.claim
    write, claimed = client.store.write_now, threading.Event()

    def write_late(change, *args):
        if change is not claim:
            return write(change, *args)
        gate.reached.set()
        gate.released.wait()
        write(change, *args)
        claimed.set()
        return True

    monkeypatch.setattr(client.store, "write_now", write_late)
    running = asyncio.create_task(gateway.run(client))
    await reached(gate)
    running.cancel()
    await asyncio.wait([running], timeout=0.2)
    gate.release()
    await asyncio.wait([running])

    await eventually(claimed.is_set)
    assert await client.store.read(listeners.is_free, "telegram", lease_holders.is_gone)
    client.store.close()


def test_a_lease_passes_on_at_once_from_the_dead_and_late_from_the_silent(store):
    def claim(holder):
        return store.write_now(listeners.claim, "slack", holder, lease_holders.is_gone)

    code = "from perdure.service.lease_holders import new_holder; print(new_holder(), end='')"
    dead = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    silent, third = lease_holders.new_holder(), lease_holders.new_holder()
    assert [claim(each) for each in (dead, silent, silent, third)] == [True, True, True, False]
    store.write_now(listeners.begin, "slack", silent, "bot")
    store.write_now(listeners.advance, "slack", silent, "1")

    store.write_now(lambda db: setattr(db.get_one(ChannelLeaseRow, "slack"), "expires_at", now()))
    assert claim(third) and not claim(silent)
    store.write_now(listeners.advance, "slack", silent, "2")
    assert store.write_now(listeners.begin, "slack", third, "bot") == "1"
    assert store.write_now(listeners.begin, "slack", third, "another bot") is None
