"""A step's CPU time in the relay, the server and the worker. `python -m benchmarks.relay`"""

import psutil

from benchmarks.rig import rig
from benchmarks.steps import perdure_steps

STEPS = 200


def main():
    with rig() as (home, model):
        perdure_steps(home, model, "read_file", 10)
        relay = psutil.Process(home.server_pid())
        [server] = [each for each in relay.children(recursive=True) if each.name() == "temporal"]
        processes = {"relay": relay, "server": server, "worker": psutil.Process(home.worker_pid())}
        before = {name: sum(each.cpu_times()[:2]) for name, each in processes.items()}
        perdure_steps(home, model, "read_file", STEPS)
        for name, each in processes.items():
            print(f"{name:8}{(sum(each.cpu_times()[:2]) - before[name]) / STEPS * 1000:6.1f} ms")


if __name__ == "__main__":
    main()
