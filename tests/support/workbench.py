"""A workspace, a user's home and a Perdure home, with tools called as the ledger calls them."""

import asyncio
import json
import os
import stat
import subprocess
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from perdure.config.settings import Settings
from perdure.tools.base import Invocation, InvocationResult, Tool, ToolEnvironment
from perdure.tools.sandbox import scratch
from perdure.tools.shell.terminal import Terminal
from perdure.tools.workspace.changes import items, storage, trash, undo
from perdure.tools.workspace.changes.view import WorkspaceView
from tests.support.waiting import eventually

CONTRACT = "outcome: A report exists.\nverifier: [{file: report.md}]\nconsumer: {name: me}\n"


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@dataclass
class Done:
    tool: Tool
    call: Invocation
    result: InvocationResult

    @property
    def text(self):
        return self.result.text

    async def changes(self):
        return await self.tool.changes(self.call, self.result.receipt)

    async def undo(self):
        """With a new tool, since the ledger may undo from another process."""
        return (await type(self.tool)().undo(self.call, self.result.receipt, "undo")).text


class Workbench:
    def __init__(self, folder):
        self.folder = folder
        self.user = folder / "user"
        self.user.mkdir()
        self.environ = {
            "HOME": str(self.user),
            "PATH": os.environ["PATH"],
            "PERDURE_HOME": str(folder / "home"),
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.tool_env = ToolEnvironment(Settings(self.environ), folder / "work")
        self.root.mkdir()
        (self.user / ".gitconfig").write_text("[user]\nname = Tester\nemail = t@example.com\n")

    @property
    def root(self):
        return self.tool_env.workspace

    @property
    def home(self):
        return self.tool_env.settings.folder()

    def change(self, *, home=None, **fields):
        if home:
            self.environ["PERDURE_HOME"] = str(home)
        self.tool_env = replace(self.tool_env, settings=Settings(self.environ), **fields)
        self.root.mkdir(parents=True, exist_ok=True)

    def put(self, name, content="", mode=None):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mode:
            path.chmod(mode)
        return path

    def by_hand(self, script):
        """What a person types in the workspace."""
        return subprocess.check_output(
            ["bash", "-ec", script], cwd=self.root, env=self.environ, text=True
        )

    def state(self):
        """Every path with its mode and content."""
        found = {}
        for path in self.root.rglob("*"):
            mode = path.lstat().st_mode
            content = (
                path.readlink() if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            )
            found[str(path.relative_to(self.root))] = (mode, content)
        return found

    def call(self, tool, **arguments):
        return Invocation(self.tool_env, tool.parse(arguments))

    async def prepare(self, tool, **arguments):
        call = self.call(tool, **arguments)
        return replace(call, prepared=json.loads(json.dumps(await tool.prepare(call))))

    async def do(self, tool, **arguments):
        call = await self.prepare(tool, **arguments)
        result = await tool.run(call)
        return Done(tool, call, replace(result, receipt=json.loads(json.dumps(result.receipt))))

    async def sh(self, command, **arguments):
        return await self.do(Terminal(), command=command, **arguments)

    @asynccontextmanager
    async def paused(self, first, then=":"):
        """A command that has run `first`, and runs `then` after the block. Yields its task."""
        tmp = scratch.folder(self.tool_env, is_supervised=True)
        wait = "echo $$ > /tmp/waiting; until rm /tmp/go 2>/dev/null; do sleep 0.01; done"
        task = asyncio.create_task(self.sh(f"{first}; {wait}; {then}"))
        await eventually((tmp / "waiting").exists)
        try:
            yield task
        finally:
            (tmp / "go").touch()
            await task
            for name in ("waiting", "go"):
                (tmp / name).unlink(missing_ok=True)

    def plans(self, *calls):
        """What undoing each call will say, newest first."""
        view = WorkspaceView(self.tool_env)
        records = (each.tool.records(each.call, each.result.receipt) for each in reversed(calls))
        return [items.describe(undo.plan(view, each)) for each in records]

    def plan(self, *calls):
        return " ".join(self.plans(*calls))

    def recovered(self):
        """What `perdure recover` gives, by name."""
        with TemporaryDirectory() as folder:
            made = trash.copy_out(
                self.tool_env.settings, storage.run_name(self.tool_env), Path(folder)
            )
            return {str(p.relative_to(folder)): p.read_bytes() for p in made if not p.is_symlink()}
