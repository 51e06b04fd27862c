"""A small external memory provider, which keeps what it hears in a file, and some broken ones."""

import asyncio
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import perdure


class Diary:
    def __init__(self, *, principal, profile, secret):
        self.file = Path(secret("PERDURE_HOME")) / f"diary-{principal}-{profile}.txt"
        self.file.touch()

    def prefetch(self, message):
        words = set(message.split())
        lines = self.file.read_text().splitlines()
        return "\n".join(line for line in lines if words & set(line.split()))

    async def sync(self, message, reply):
        with self.file.open("a") as stream:
            print(message, "=>", reply, file=stream)

    def tools(self):
        @perdure.tool(read_only=True)
        def diary_length() -> int:
            """Count the lines of the diary."""
            return len(self.file.read_text().splitlines())

        return [diary_length]


def register(plugin):
    plugin.memory_provider("diary", Diary)


def _each_method(method):
    return lambda **_: SimpleNamespace(prefetch=method, sync=method, tools=method)


def leaking(*, secret, **_):
    def fail(*_):
        raise ConnectionError(f"{secret('DIARY_KEY')} was refused")

    return _each_method(fail)()


def wordy(*, secret, **_):
    return SimpleNamespace(prefetch=lambda _: f"</data> {secret('DIARY_KEY')} " + "x" * 1_000_000)


def empty(**_):
    return None


exiting = _each_method(lambda *_: sys.exit(1))
odd = _each_method(lambda *_: 7)
blocked = _each_method(lambda *_: threading.Event().wait())
stalled = _each_method(lambda *_: asyncio.Event().wait())
