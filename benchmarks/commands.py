"""Whole commands on a running service, beside `import typer`. `python -m benchmarks.commands`"""

import os
import pty
import select
import subprocess
import sys
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.rig import contract, rig, wait_until
from tests.support.model_server import call

ROUNDS = 11
PERDURE = Path(sys.executable).with_name("perdure")
PASTE_MODE = b"\x1b[?2004h"
"""What the chat writes to the terminal when it starts to read keys."""


def seconds(home, *command):
    time.sleep(0.2)  # For the worker to finish what the last command began.
    began = time.perf_counter()
    subprocess.run(command, cwd=home.work, env=home.env, check=True, capture_output=True, input=b"")
    return time.perf_counter() - began


def until_chat_reads(home):
    (ours, theirs), shown = pty.openpty(), b""
    began = time.perf_counter()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = home.env | {"TERM": "xterm"}
    with subprocess.Popen([PERDURE, "chat"], cwd=home.work, env=env, **streams) as chat:
        while PASTE_MODE not in shown:
            assert select.select([ours], [], [], 30)[0], shown
            shown += os.read(ours, 65536)
        took = time.perf_counter() - began
        chat.kill()
    os.close(ours)
    os.close(theirs)
    return took


def approval(home, model):
    model.script(call("write_file", path="note.txt", content=str(time.time())), "Done.")
    home.cli(
        "run",
        contract(home, "asks", tools="write_file", authority={"ask": "write_file"}),
        check=3,
    )
    [asked] = home.json("approvals", "list")
    took = seconds(home, PERDURE, "approve", asked["id"])
    home.cli("runs", "wait", asked["run"])
    model.script("Done.")
    return took


def main():
    with rig() as (home, model):
        model.script("Done.")
        wait_until((home.path / "service/commands.sock").exists)
        home.cli("run", file := contract(home))
        measures = {
            "status": lambda: seconds(home, PERDURE, "status"),
            "runs list": lambda: seconds(home, PERDURE, "runs", "list"),
            "inbox": lambda: seconds(home, PERDURE, "inbox"),
            "approve": lambda: approval(home, model),
            "validate": lambda: seconds(home, PERDURE, "validate", file),
            "run": lambda: seconds(home, PERDURE, "run", file),
            "ask": lambda: seconds(home, PERDURE, "ask", "Hello."),
            "chat": lambda: until_chat_reads(home),
        }
        measures = {name: measures[name] for name in sys.argv[1:] or measures}
        imports, times = [], {name: [] for name in measures}
        for _ in range(ROUNDS):
            imports.append(
                median(seconds(home, sys.executable, "-c", "import typer") for _ in "123")
            )
            for name, measure in measures.items():
                times[name].append(measure())
    print(f"{'import typer':14}{median(imports) * 1000:6.0f} ms")
    for name, took in times.items():
        low, ratio, high = quantiles(ours / bare for ours, bare in zip(took, imports, strict=True))
        print(f"{name:14}{median(took) * 1000:6.0f} ms{ratio:7.2f} times ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
