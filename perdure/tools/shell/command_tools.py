"""The tools that run what the model wrote."""

import asyncio
import re
from typing import Literal

from pydantic import Field

from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    ToolError,
    ToolTraits,
)
from perdure.tools.shell.background import Processes
from perdure.tools.shell.launch import first_of
from perdure.tools.shell.terminal import SANDBOX, CommandTool
from perdure.tools.typed import Arguments, TypedTool

_TAIL = 2000
# This is a heuristic, like `destructive.py`. Starting any program counts, since it could be `rm`.
_DESTRUCTIVE = re.compile(
    r"\b(rmtree|unlink|rmdir|removedirs|subprocess|pty|os\.(remove|truncate|system|popen)"
    r"|os\.(exec|spawn|posix_spawn)\w*)\b|\bfrom os import .*\b(remove|system|popen)\b"
)


class CodeArguments(Arguments):
    code: str = Field(min_length=1, max_length=100_000)
    timeout: float = Field(default=120, gt=0, le=3600)


class ExecuteCode(CommandTool[CodeArguments]):
    def __init__(self) -> None:
        description = (
            f"Run Python in the workspace, in a new process. Print what you need. {SANDBOX}"
        )
        super().__init__("execute_code", description, CodeArguments)

    def script(self, call: Invocation) -> list[str]:
        return first_of(("python3", "python"), "-Buc", self.args(call).code)

    def facets(self, call: Invocation) -> list[Facet]:
        args = self.args(call)
        found = _DESTRUCTIVE.search(args.code)
        subject = (found[1] or f"os.{found[4]}") if found else "python"
        arguments = {"code": args.code, "timeout": f"{args.timeout:g}"}
        return [
            Facet(
                arguments,
                plain=False,
                subject=subject,
                destructive=bool(found),
                warnings=self.warnings(call),
            )
        ]


class ProcessArguments(Arguments):
    action: Literal["list", "poll", "log", "kill"]
    id: str = Field(default="", max_length=64)
    wait: float = Field(default=0, ge=0, le=300)
    """Seconds to wait for its end."""


class ProcessTool(TypedTool[ProcessArguments]):
    # Killing needs no authority and no ledger: it only ends early what was allowed to start.
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        description = "Manage background commands. poll gives the latest output, log all."
        super().__init__("process", description, ProcessArguments)

    def timeout(self, call: Invocation) -> float:
        return self.args(call).wait + 60

    async def run(self, call: Invocation) -> InvocationResult:
        args, processes = self.args(call), Processes(call.tool_env)
        if args.action == "list":
            states = await asyncio.to_thread(processes.all)
            return InvocationResult(
                "\n".join(map(str, states)) or "There are no background commands."
            )
        if not args.id:
            raise ToolError(f"`{args.action}` needs the `id` that `terminal` gave.")
        if args.action == "kill":
            state = await processes.stop(args.id)
        else:
            state = await processes.wait(args.id, args.wait, call.interrupt)
        output = await asyncio.to_thread(processes.output, args.id)
        if args.action != "log" and len(output) > _TAIL:
            output = f"[… `log` has the rest …]\n{output[-_TAIL:]}"
        return InvocationResult(f"[{state}]\n{output}".rstrip("\n"))
