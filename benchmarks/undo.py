"""What recording a command's changes costs: in a large tree, and for a command that writes much.

Run it as `python benchmarks/undo.py [FILES]`.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from perdure.config.settings import Settings
from perdure.core.ids import random_id
from perdure.tools.base import Invocation, ToolEnvironment
from perdure.tools.sandbox.supervision import is_supervised
from perdure.tools.shell.terminal import Terminal

ROUNDS = 15
COPIED = 2000


def plant(root: Path, files: int) -> None:
    root.mkdir()
    for number in range(files):
        folder = root / f"package{number // COPIED}" / f"module{number // 20}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_bytes(os.urandom(1000).hex().encode())
    os.sync()


async def whole_call(tool_env: ToolEnvironment, command: str) -> tuple[float, float]:
    """The seconds for all that a step does with the call, and then for its undo."""
    tool, began = Terminal(), time.perf_counter()
    call = Invocation(tool_env, tool.parse({"command": command}))
    call = replace(call, prepared=await tool.prepare(call))
    result = await tool.run(call)
    if result.is_error or not await tool.changes(call, result.receipt):
        sys.exit(f"The call did not do its work: {result.text}")
    ended = time.perf_counter()
    await tool.undo(call, result.receipt, "undo")
    return ended - began, time.perf_counter() - ended


async def measure(folder: Path, files: int) -> None:
    settings = Settings({**os.environ, "PERDURE_HOME": str(folder / "home")})
    empty, large = (ToolEnvironment(settings, folder / name) for name in ("empty", "large"))
    if not is_supervised(empty):
        sys.exit("Commands are not supervised on this machine. `perdure doctor` says why.")
    plant(empty.workspace, 0)
    plant(large.workspace, files)
    firsts, laters = [], []
    for _ in range(ROUNDS):
        runs = [replace(tool_env, run_id=random_id()) for tool_env in (empty, large)]
        for rounds in (firsts, laters):
            rounds.append([(await whole_call(run, "echo x >> log.txt"))[0] for run in runs])
    for which, rounds in (("A run's first command", firsts), ("A later one", laters)):
        in_empty, in_large = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{which}: {in_empty * 1000:.0f} ms in an empty folder, and among {files:,} files "
            f"{in_large * 1000:.0f} ms, {in_large / in_empty:.2f} times that"
        )

    began = time.perf_counter()
    subprocess.run(["cp", "-r", "package0", "../bare"], cwd=large.workspace, check=True)
    bare = time.perf_counter() - began
    for command in ("cp -r package0 copy", "rm -r package0", "mv package0 moved"):
        call, undo = await whole_call(large, command)
        print(
            f"`{command}`, {COPIED:,} files: {call:.2f} s, {call / bare:.1f} times a bare `cp -r`. "
            f"Its undo: {undo:.2f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50_000))
