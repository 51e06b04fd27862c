"""Conversations in tests: a model that answers by the latest message, and a person's client."""

import asyncio
import json
import re

import pytest

from perdure.client import Client
from perdure.config.settings import Settings
from perdure.core.ids import random_id
from perdure.providers.base import AGENT_OPENING, JUDGE_OPENING, SUMMARY_OPENING
from tests.support.waiting import eventually

_ASIDES = re.compile(
    r"(?s).*\[Earlier messages were.*</data>"
    r"|\[(A turn was taken back|The application gives).*?(\n\n|$)"
)


def latest_message(request):
    """What the person said last, and how many replies the model has given since."""
    replies = 0
    for turn in reversed(request.turns):
        if turn.role == "user" and (said := _ASIDES.sub("", "\n\n".join(turn.texts)).strip()):
            return said, replies
        replies += turn.role == "assistant"
    return "", replies


def converse(model, scripts=None, *, summary="A summary.", job=None):
    """Has the model play the script for the latest message, and else repeat that message.

    With `job`, that is the report of every job, and a judge passes it.
    """

    def respond(request):
        if is_summary(request):
            return summary
        if job and request.system.startswith(JUDGE_OPENING):
            return "PASS"
        if job and "carries out one job" in request.system:
            return job
        message, replies = latest_message(request)
        typed = message.partition("\n\n[")[0]  # without the notes that Perdure adds
        script = (scripts or {}).get(message) or (scripts or {}).get(typed, ())
        return script[replies] if replies < len(script) else f"Re: {message[:200]}"

    model.respond = respond


def is_summary(request):
    return request.system.startswith(SUMMARY_OPENING)


def is_sub_agent(request):
    return request.system.startswith(AGENT_OPENING)


def make_profile(user, **config):
    """A new profile, so that its settings reach no other test."""
    name = f"p-{random_id()}"
    (folder := user.home.path / "profiles" / name).mkdir(parents=True)
    (folder / "config.yaml").write_text(json.dumps(config))
    return name


class Talker:
    """One client of one session."""

    def __init__(self, user, profile="default", session=None):
        self.user, self.profile, self.session = user, profile, session
        self.client = Client(Settings(user.env, profile), user.name)
        self.talk = self.client.conversations

    async def send(self, text, **options):
        self.session = self.session or await self.talk.create(self.user.work)
        return await self.talk.send(self.session, text, **options)

    async def say(self, text, **options):
        return await self.ended(await self.send(text, **options))

    async def ended(self, turn):
        while (turn := await self.talk.wait(turn)).status.is_open:
            turn = await self.now(turn)
        return turn

    async def now(self, turn):
        from perdure.client.sessions.turn_views import turn_view

        await asyncio.sleep(0.05)
        return await self.client.store.read(turn_view, turn.id)

    async def asked(self):
        """The one approval that is pending, once there is one."""
        [approval] = await eventually(self.client.approvals.pending)
        return approval

    async def effects(self, turn):
        return [(each.tool, each.state) for each in (await self.client.runs.get(turn.id)).effects]


async def reached(gate):
    assert await asyncio.to_thread(gate.reached.wait, 60)


@pytest.fixture
def talker(user):
    """Makes clients: `talker(session=None, **the settings of a new profile)`."""
    made = []

    def make(session=None, profile="default", **config):
        made.append(Talker(user, make_profile(user, **config) if config else profile, session))
        return made[-1]

    yield make
    for each in made:
        each.client.store.close()
