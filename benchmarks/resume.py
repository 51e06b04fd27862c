"""From a worker's death in mid-call to the call's next attempt. `python -m benchmarks.resume`

A kill during a workflow task costs that task's time-out of 10 seconds, since Temporal lets only its
holder fail it. A shorter one was not tried: on a busy machine, the replay of a long history might
never fit in it.
"""

import os
import signal
import time
from statistics import median

from benchmarks.rig import contract, rig
from tests.support.model_server import Gate, attempts, say
from tests.support.waiting import wait_for

ROUNDS = 5


def kill_and_time(home, model):
    """The seconds until a new worker is ready, and until the run goes on."""
    first, second = Gate(), Gate()
    model.script(attempts(say("Lost.").held(first), say("Done.").held(second)))
    run = home.json("run", contract(home), "--detach")
    first.reached.wait()
    time.sleep(1)  # so that the time-out counts from a heartbeat just before the kill
    killed, began = home.worker_pid(), time.perf_counter()
    os.kill(killed, signal.SIGKILL)
    wait_for(lambda: home.worker_pid() not in (None, killed))
    ready = time.perf_counter() - began
    second.reached.wait()
    resumed = time.perf_counter() - began
    second.release()
    home.json("runs", "wait", run["id"])
    return ready, resumed


def main():
    with rig() as (home, model):
        ready, resumed = zip(*(kill_and_time(home, model) for _ in range(ROUNDS)), strict=True)
    after = [went_on - began for began, went_on in zip(ready, resumed, strict=True)]
    print(f"worker ready after {median(ready):.1f} s")
    print(f"run resumed {median(after):.2f} s after that (slowest {max(after):.2f} s)")


if __name__ == "__main__":
    main()
