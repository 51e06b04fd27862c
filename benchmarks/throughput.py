"""Steps a second with 50 runs at once, beside bare Temporal. `python -m benchmarks.throughput`

Changes that were tried in single rounds of 6 steps a run, as shares of the floor's throughput:
none, 0.33 and 0.41; commits that skip the disk, the most that shared commits could save, 0.40 and
0.35; one thread for all writes, 0.39 and 0.41; each call as a local activity, 0.42.
"""

import asyncio
import subprocess
import sys
import threading
import time
from statistics import median

from temporalio.client import Client

import perdure.client
from benchmarks import floor
from benchmarks.rig import contract, rig
from benchmarks.steps import CALLS
from perdure.client.validation import preflight
from perdure.core.ids import random_id

RUNS = 50
STEPS = 12
ROUNDS = 3


def rate(moments):
    """Of the middle half, in which all the runs are under way."""
    middle = sorted(moments)[len(moments) // 4 : -len(moments) // 4]
    return (len(middle) - 1) / (middle[-1] - middle[0])


async def of_the_floor(address):
    temporal = await Client.connect(address)
    runs = (
        temporal.execute_workflow(floor.Floor.run, STEPS, id=random_id(), task_queue=floor.QUEUE)
        for _ in range(RUNS)
    )
    return rate([moment for began in await asyncio.gather(*runs) for moment in began])


async def of_perdure(home, model):
    arrivals, ends = [], threading.Semaphore(0)

    def respond(request):
        if request.step < STEPS:
            arrivals.append(time.perf_counter())
            return CALLS["write_file"](request.step)
        ends.release()
        return "Done."

    model.respond = respond
    client = perdure.client.Client(home.settings)
    checked = preflight.check(contract(home, tools="write_file"), home.settings, to_run=True)
    started = await asyncio.gather(*(client.runs.start(checked, {}) for _ in range(RUNS)))
    assert all(ends.acquire(timeout=300) for _ in started)
    for run in started:
        assert (await client.runs.wait(run.id)).status == "succeeded"
    return rate(arrivals)


def main():
    with rig() as (home, model):
        address = home.json("status")["temporal"]["address"]
        bare = subprocess.Popen([sys.executable, "-m", "benchmarks.floor", address])
        try:
            rounds = [
                (asyncio.run(of_the_floor(address)), asyncio.run(of_perdure(home, model)))
                for _ in range(ROUNDS)
            ]
        finally:
            bare.kill()
    for least, ours in rounds:
        print(f"floor {least:5.1f} steps/s   Perdure {ours:5.1f}   ratio {ours / least:.2f}")
    print(f"median ratio {median(ours / least for least, ours in rounds):.2f}")


if __name__ == "__main__":
    main()
