"""The cost of a step, beside bare Temporal on the same server. `python -m benchmarks.steps`

Each figure is the median of 9 rounds of 12 steps, and each round is set against the floor's just
before it.

Where the time goes: by `py-spy record --gil` during `write_file` steps, the worker held the GIL 28%
for four transactions (reserve the budget, record the reply, claim the effect, record its result),
8% for the model's request in the provider's SDK, 6% to prepare and write the file, and 3% each for
reading the store and for workflow code. The rest is the event loop, threads and Temporal's SDK.
Commits that skip the disk, and a local activity, were tried in 7 rounds beside a write of 2.03
times the floor.

A call that does nothing leaves 12 ms of the target for a sandboxed command. Such a command's
supervisor is forked from a process that has done the imports. Its processes, mostly bubblewrap with
some 40 mounts, then take 33 ms of CPU, and planning the mounts 8 ms.
"""

import asyncio
import subprocess
import sys
import threading
import time
from itertools import pairwise
from statistics import median, quantiles

from temporalio.client import Client

import perdure.client
from benchmarks import floor
from benchmarks.rig import contract, rig
from perdure.client.validation import preflight
from perdure.core.ids import random_id
from tests.support.model_server import call

ROUNDS = 9
SHORT = 12
LONG = 215
CALLS = {
    "read_file": lambda step: call("read_file", path="lines.txt", offset=step + 1, limit=1),
    "nothing": lambda step: call("nothing", step=step),
    "write_file": lambda step: call("write_file", path=f"{random_id()}.txt", content="text"),
    "terminal": lambda step: call("terminal", command=f"echo {step}"),
    "no sandbox": lambda step: call("terminal", command=f"echo {step}"),
}
NOTHING = """\
import perdure

@perdure.tool
async def nothing(step: int) -> None:
    "An effect, with a claim and a result in the ledger, that takes no time of its own."
"""


def gaps(moments):
    return [(later - earlier) * 1000 for earlier, later in pairwise(moments)]


async def floor_steps(address, steps):
    temporal = await Client.connect(address)
    run = temporal.execute_workflow(floor.Floor.run, steps, id=random_id(), task_queue=floor.QUEUE)
    return gaps(await run)


def perdure_steps(home, model, tool, steps):
    """From one request's arrival at the model to the next, less the stand-in's own time."""
    arrivals, over = [], threading.Event()

    def respond(_request):
        arrivals.append(time.perf_counter() - model.busy)
        if len(arrivals) <= steps:
            return CALLS[tool](len(arrivals))
        over.set()
        return "Done."

    model.respond = respond
    (home.work / "lines.txt").write_text("".join(f"line {n}\n" for n in range(steps + 2)))
    (home.work / "nothing.py").write_text(NOTHING)
    python = ["nothing.py"] if tool == "nothing" else []
    name, sandbox = ("terminal", "none") if tool == "no sandbox" else (tool, "auto")
    file = contract(home, tools=name, python=python, authority={"alone": name, "sandbox": sandbox})

    async def run():
        client = perdure.client.Client(home.settings)
        started = await client.runs.start(preflight.check(file, home.settings, to_run=True), {})
        over.wait(timeout=steps)  # Following the run would take one of the cores.
        return await client.runs.wait(started.id)

    ended = asyncio.run(run())
    return gaps(arrivals)[1:], ended


def growth(gaps):
    """Step 200 over step 10."""
    return median(gaps[191:210]) / median(gaps[1:20])


def main(tools):
    """Short rounds take turns, because a shared machine's speed drifts from second to second."""
    with rig() as (home, model):
        address = home.json("status")["temporal"]["address"]
        bare = subprocess.Popen([sys.executable, "-m", "benchmarks.floor", address])

        def measure(name, steps):
            if name == "floor":
                return asyncio.run(floor_steps(address, steps))
            return perdure_steps(home, model, name, steps)[0]

        rounds = {name: [] for name in tools}
        try:
            for _ in range(ROUNDS):
                for name, found in rounds.items():
                    found.append([median(measure(each, SHORT)) for each in ("floor", name)])
            grown = {name: growth(measure(name, LONG)) for name in ("floor", "write_file")}
        finally:
            bare.kill()
    print(f"{'':12}{'floor ms':>10}{'ms a step':>10}{'x floor':>10}{'quartiles':>14}")
    for name, found in rounds.items():
        least, ours = map(median, zip(*found, strict=True))
        low, ratio, high = quantiles(step / floor_step for floor_step, step in found)
        print(f"{name:12}{least:10.1f}{ours:10.1f}{ratio:10.2f}{low:9.2f}-{high:.2f}")
    print("step 200 / step 10:", {name: round(ratio, 2) for name, ratio in grown.items()})


if __name__ == "__main__":
    main(sys.argv[1:] or list(CALLS))
