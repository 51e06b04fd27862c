"""Helpers for tests of backends and background commands."""

import json
import subprocess
import sys
from contextlib import contextmanager

import psutil

from perdure.tools.shell.command_tools import ProcessTool

_WORKER = """
import asyncio, json, sys
from dataclasses import replace
from pathlib import Path
from perdure.config.settings import Settings
from perdure.tools.base import Invocation, ToolEnvironment
from perdure.tools.shell.terminal import Terminal

async def main(environ, workspace, sandbox, run_id, arguments):
    tool = Terminal()
    env = ToolEnvironment(Settings(environ), Path(workspace), sandbox=sandbox, run_id=run_id)
    call = Invocation(env, tool.parse(arguments))
    await tool.run(replace(call, prepared=await tool.prepare(call)))
    await asyncio.Event().wait()

asyncio.run(main(*json.loads(sys.argv[1])))
"""


def use_backend(bench, **config):
    (bench.home / "config.yaml").write_text(json.dumps({"backends": {"there": config}}))
    bench.change(sandbox="there")


async def process(bench, action, name="", **more):
    return (await bench.do(ProcessTool(), action=action, id=name, **more)).text


@contextmanager
def killed_worker(bench, **arguments):
    """A process that makes a `terminal` call, and is killed when the block ends."""
    tool_env = bench.tool_env
    given = [bench.environ, str(bench.root), tool_env.sandbox, tool_env.run_id, arguments]
    with subprocess.Popen([sys.executable, "-c", _WORKER, json.dumps(given)]) as worker:
        try:
            yield
        finally:
            worker.kill()


def sleepers(folder):
    """The `sleep` programs that run in this folder."""
    found = psutil.process_iter(["name", "cwd"])
    return [p for p in found if p.info == {"name": "sleep", "cwd": str(folder)}]
