"""A gateway in this process, with a real adapter on its stand-in: by default Telegram's."""

import asyncio
import json
import re
from dataclasses import replace
from importlib import import_module

import pytest
from sqlmodel import delete

from perdure.client import Client
from perdure.config.settings import Settings
from perdure.core.ids import random_id
from perdure.gateway.chat import backoff, connection, gateway
from perdure.store import received
from perdure.store.tables.pairings import (
    ChannelLeaseRow,
    ChatBindingRow,
    InboundMessageRow,
    PairingRequestRow,
    PairingRow,
    PendingReplyRow,
)
from perdure.store.tables.posts import PostRow
from tests.support.conversations import converse, make_profile
from tests.support.telegram_server import TelegramServer
from tests.support.waiting import eventually


class Bot:
    """Its channel is in a profile, or the shared home's service would start a gateway too."""

    def __init__(self, user, rig):
        self.user, self.rig = user, rig
        self.settings = Settings(user.env, make_profile(user))
        self.configure()
        self.settings.env_file.write_text("".join(f"{k}={v}\n" for k, v in rig.env.items()))
        self.client = Client.in_service(self.settings)
        self.store = self.client.store
        self.gateways = []
        self._heard = set()

    def configure(self, **config):
        channels = {"channels": {self.rig.name: self.rig.config}}
        self.settings.config_file.write_text(json.dumps(channels | config))

    def start(self):
        self.gateways.append(task := asyncio.create_task(gateway.run(self.client)))
        return task

    async def stop(self):
        for task in self.gateways:
            task.cancel()
        await asyncio.gather(*self.gateways, return_exceptions=True)

    async def connected(self):
        """A service with a socket drops what is said before that."""

        def is_connected(db):
            return (row := db.get(ChannelLeaseRow, self.rig.name)) and row.is_connected

        await eventually(lambda: self.store.read(is_connected))

    async def pair(self, person, **options):
        """Returns that person's client, with the pairing as its `paired`."""
        code = re.search(r"approve (\w+)", (await self.ask(person, "Hi.", "code")).text)[1]
        paired = await self.client.pairings.approve(code, **{"principal": random_id()} | options)
        own = self.client.acting_as(paired.principal)
        own.paired = paired
        return own

    async def hear(self, words):
        """The first message with these words that was not heard before."""

        def find():
            new = (p for p in self.rig.posted() if p.id not in self._heard)
            return next((p for p in new if words in p.text), None)

        try:
            posted = await eventually(find, timeout=60)
        except AssertionError:
            raise AssertionError(f"No {words!r} in {self.texts()}") from None
        self._heard.add(posted.id)
        return posted

    async def ask(self, person, text, words=None, **options):
        self.rig.say(person, text, **options)
        return await self.hear(words or f"Re: {text}")

    async def handled(self):
        """Until all that was sent has been handled."""
        await eventually(lambda: not self.rig.unacknowledged)
        await eventually(lambda: not self.store.read_now(received.unhandled, self.rig.name))

    async def idle(self):
        await self.handled()
        await eventually(
            lambda: not self.store.read_now(received.sessions_awaiting_reply, self.rig.name)
        )

    def texts(self):
        return [posted.text for posted in self.rig.posted()]


@pytest.fixture
def rig(request, monkeypatch):
    kind = getattr(request, "param", TelegramServer)
    adapter = getattr(import_module(f"perdure.integrations.{kind.name}.adapter"), kind.name.title())
    monkeypatch.setattr(adapter, "abilities", replace(adapter.abilities, pause=0))
    monkeypatch.setattr(backoff, "FIRST_PAUSE", 0.05)
    monkeypatch.setattr(gateway, "SETTINGS_POLL_SECONDS", 0.1)
    monkeypatch.setattr(connection, "STANDBY_POLL_SECONDS", 0.1)
    with kind() as server:
        yield server


@pytest.fixture
async def bot(user, model, rig):
    converse(model)
    bot = Bot(user, rig)
    bot.start()
    yield bot
    await bot.stop()
    for table in (
        PairingRequestRow,
        ChannelLeaseRow,
        PendingReplyRow,
        PairingRow,
        PostRow,
        InboundMessageRow,
        ChatBindingRow,
    ):
        bot.store.write_now(lambda db, table=table: db.exec(delete(table)))
    bot.store.close()
