"""A session of 1,000 turns in a small window. `python -m benchmarks.chat`

It also checks that each request is valid and within the window, that the prefix is stable between
compressions, and that every original can still be read.
"""

import asyncio
import json
import subprocess
import sys
import time
from statistics import median

from benchmarks.rig import rig
from benchmarks.steps import floor_steps
from perdure.client import Client
from perdure.store import transcript
from tests.support.conversations import is_summary
from tests.support.model_server import Gate, say

TURNS = 1010
WINDOW = 12_000
FILLER = " and so on" * 40


class Model:
    """Answers at once, and counts the requests whose prefix differs from the one before."""

    def __init__(self):
        self.last, self.breaks, self.largest, self.gate = None, 0, 0, None

    def __call__(self, request):
        self.largest = max(self.largest, request.size // 3 + request.max_tokens)
        if is_summary(request):
            return "A summary."
        if self.last and request.items[: len(self.last)] != self.last:
            self.breaks += 1
        self.last = request.items
        return say("A reply, in a few pieces.").held(self.gate, mid_stream=True)


async def turn(talk, model, session, serial, text):
    """The milliseconds until the first text shows, and until the turn is over."""
    if model.gate:
        model.gate = Gate()  # The reply stops half-way until its first words have shown.
    began, first = time.perf_counter(), None
    sending = asyncio.create_task(talk.send(session, text))
    async for news in talk.follow(session, serial):
        elapsed = (time.perf_counter() - began) * 1000
        if news and any(event.kind in ("draft", "reply") for event in news.update.events):
            first = first or elapsed
            if model.gate:
                model.gate.release()
        if news and not news.turn.status.is_open:
            await sending
            assert news.turn.status == "succeeded", news.turn.reason
            break
    return first, elapsed


async def converse(client, model, work, count):
    talk = client.conversations
    session = await talk.create(work)
    times = [
        await turn(talk, model, session, n, f"Message {n}{FILLER}") for n in range(1, count + 1)
    ]
    return session, times


async def measure(home, server, address):
    client, model = Client(home.settings), Model()
    server.respond, server.validate = model, True
    await converse(client, model, home.work, 3)
    model.last = None
    session, times = await converse(client, model, home.work, TURNS)
    own = transcript.id_for(session)
    said = [each.message.text for each in await client.store.read(transcript.since, own, 0)]
    cuts = await client.store.read(transcript.compressions, own)
    temporal = (await client.dispatch()).temporal
    histories = await temporal.count_workflows(f"WorkflowId = 'session/{session}'")
    assert said[::2] == [f"Message {n}{FILLER}" for n in range(1, TURNS + 1)]
    assert model.breaks == len(cuts) and model.largest <= WINDOW
    early, late = (median(whole for _, whole in times[n - 9 : n + 10]) for n in (10, 1000))
    print(f"{TURNS:,} turns, {len(cuts)} compressions, {histories.count} histories")
    print(f"turn 10: {early:.0f} ms, turn 1,000: {late:.0f} ms, ratio {late / early:.2f}")

    model.gate, steps, firsts = Gate(), [], []
    for _ in range(5):
        steps += await floor_steps(address, 30)
        firsts += [first for first, _ in (await converse(client, model, home.work, 11))[1][1:]]
    step, first = median(steps), median(firsts)
    print(f"first text: {first:.0f} ms, floor's step: {step:.0f} ms, ratio {first / step:.2f}")


def main():
    with rig() as (home, server):
        config = {"models": {home.env["PERDURE_MODEL"]: {"context_window": WINDOW}}}
        (home.path / "config.yaml").write_text(json.dumps(config))
        address = home.json("status")["temporal"]["address"]
        bare = subprocess.Popen([sys.executable, "-m", "benchmarks.floor", address])
        try:
            asyncio.run(measure(home, server, address))
        finally:
            bare.kill()


if __name__ == "__main__":
    main()
