"""The cost of a step, beside bare Temporal on the same server. `python -m benchmarks.steps`"""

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

ROUNDS = 21
SHORT = 20
LONG_ROUNDS = 3
LONG = 215
CALLS = {
    "read_file": lambda step: call("read_file", path="lines.txt", offset=step + 1, limit=1),
    "nothing": lambda step: call("nothing", step=step),
    "write_file": lambda step: call("write_file", path=f"{random_id()}.txt", content="text"),
    "terminal": lambda step: call("terminal", command=f"echo {step}"),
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
    file = contract(home, tools=tool, python=python, authority={"alone": tool})

    async def run():
        client = perdure.client.Client(home.settings)
        started = await client.runs.start(preflight.check(file, home.settings, to_run=True), {})
        over.wait(timeout=steps)  # Following the run would take one of the cores.
        return await client.runs.wait(started.id)

    ended = asyncio.run(run())
    return gaps(arrivals)[1:], ended


def around(rounds, step):
    return median(gap for found in rounds for gap in found[step - 9 : step + 10])


def main(tools):
    """Short rounds take turns, because a shared machine's speed drifts from second to second."""
    with rig() as (home, model):
        address = home.json("status")["temporal"]["address"]
        bare = subprocess.Popen([sys.executable, "-m", "benchmarks.floor", address])

        def measure(name, steps):
            if name == "floor":
                return asyncio.run(floor_steps(address, steps))
            return perdure_steps(home, model, name, steps)[0]

        measured = {name: [] for name in ("floor", *tools)}
        try:
            for _ in range(ROUNDS):
                for name, rounds in measured.items():
                    rounds.append(measure(name, SHORT))
            long = {name: [measure(name, LONG) for _ in range(LONG_ROUNDS)] for name in measured}
        finally:
            bare.kill()
    print(f"{'':12}{'ms a step':>10}{'x floor':>10}{'quartiles':>14}{'step 200 / step 10':>22}")
    for name, rounds in measured.items():
        steps = list(map(median, rounds))
        ratios = [step / median(bare) for step, bare in zip(steps, measured["floor"], strict=True)]
        low, ratio, high = quantiles(ratios)
        growth = around(long[name], 200) / around(long[name], 10)
        print(f"{name:12}{median(steps):10.1f}{ratio:10.2f}{low:9.2f}-{high:.2f}{growth:22.2f}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(CALLS))
