import asyncio
import re

import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from perdure.cli.chat.interactive import Chat
from perdure.client.sessions.active_session import ActiveSession
from tests.support.waiting import eventually


class Scrollback(DummyOutput):
    """Keeps what is printed for good, and not what is drawn below it."""

    raw = ""

    def write_raw(self, data):
        self.raw += data


class Person:
    """Someone at `chat`, in this process."""

    def __init__(self, active):
        self.active, self.client = active, active.client
        self.output = Scrollback()
        self.running = asyncio.create_task(self._run())

    async def _run(self):
        with create_pipe_input() as self.keys, create_app_session(self.keys, self.output):
            self.chat = Chat(self.active)
            await self.chat.run()

    @property
    def text(self):
        """Without colours, and with each run of white space as one space."""
        return " ".join(re.sub(r"\x1b\[[\d;]*m", "", self.output.raw).split())

    @property
    def input(self):
        return self.chat.screen.input.text

    def press(self, keys):
        self.keys.send_text(keys)

    async def sees(self, text, times=1):
        try:
            await eventually(lambda: self.text.count(text) >= times)
        except AssertionError:
            pytest.fail(f"{text!r} is not in: {self.text}")

    async def enter(self, line, until):
        times = self.text.count(until) + 1
        self.press(f"{line}\r")
        await self.sees(until, times)

    async def asked(self, prompt):
        await eventually(lambda: prompt in (self.chat.screen.question or [""])[0])

    async def idle(self):
        await eventually(lambda: not self.chat.activity())

    async def leave(self):
        self.press("\x04")
        await self.running


@pytest.fixture
async def at_chat(user, talker):
    """Opens chats: `await at_chat(resume=None, **what talker takes)`."""
    opened = []

    async def open_chat(resume=None, **config):
        active = ActiveSession(talker(**config).client, user.work)
        if resume:
            await active.join(resume)
        opened.append(person := Person(active))
        await person.sees("Ctrl-D leaves.")
        return person

    yield open_chat
    for person in opened:
        person.chat.screen.close()
        await person.running
