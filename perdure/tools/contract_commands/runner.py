"""Runs a command of the contract with the rights that it has."""

import asyncio
import re
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from perdure.config import network
from perdure.connections import placeholders
from perdure.contracts import token_markers
from perdure.contracts.model import (
    CommandCheck,
    ContractCommand,
    RunCall,
)
from perdure.core.disk import real
from perdure.tools.base import Invocation, ToolEnvironment, ToolError
from perdure.tools.contract_commands import confinement, environment, hidden_home
from perdure.tools.sandbox import bubblewrap
from perdure.tools.sensitive import commands as sensitive
from perdure.tools.shell import launch
from perdure.tools.shell.process import ProcessResult, run_program, why_not_started
from perdure.tools.workspace import git

_SIGNALLED = 128
_DENIED = re.compile(
    r"(?i)unreachable|resolve host|name resolution|EAI_AGAIN|refused|proxy|read-only|credential"
    r"|environ|not set"
)
_BUBBLEWRAP_FAILED = re.compile(r"bwrap: (.*)\n?")


@dataclass(frozen=True)
class CommandOutcome:
    finished: ProcessResult
    advice: str
    """After a failure: what the command was denied, and the contract line that would grant it."""


class PreparedCommand:
    """A contract's command that is ready to run.

    The constructor does blocking I/O and raises ToolError.
    """

    def __init__(
        self,
        command: ContractCommand,
        tool_env: ToolEnvironment,
        argv: Sequence[str],
        variables: Mapping[str, str],
        instruction_globs: Sequence[str] = (),
    ) -> None:
        """`argv` and `variables` are the command's, with their placeholders filled in.

        A command that can load a model's code cannot change what `instruction_globs` match.
        """
        self._command, self._tool_env = command, tool_env
        self.how = how = confinement.decide(command, tool_env)
        if problem := why_cannot_run(command, tool_env, how):
            raise ToolError(" ".join(problem))
        self._env = environment.variables(command, tool_env, how)
        if how.model_folders:
            argv = environment.with_python_guard(argv)
            renamed = {"PYTHONPATH": "PERDURE_PYTHONPATH"}
            variables = {renamed.get(name, name): value for name, value in variables.items()}
        self._argv = argv
        self._env |= variables
        _require_program(argv[0], tool_env, self._env)
        self.launch_data: launch.LaunchData | None = None
        """None unless the command runs in the sandbox."""
        if how.is_sandboxed:
            shown = (*tool_env.protected, environment.PYTHON_START, *how.findings.scripts)
            self._tool_env = replace(tool_env, sandbox="auto", network=how.network, protected=shown)
            if how.can_load_model_code:
                globs = (*tool_env.instruction_globs, *instruction_globs)
                self._tool_env = replace(self._tool_env, instruction_globs=globs)
                access = sensitive.file_access(Invocation(self._tool_env, {}), "")
                self._tool_env = replace(self._tool_env, file_access=access)
            self.launch_data = launch.prepare(Invocation(self._tool_env, {}))
            self.launch_data["model_code"] = how.can_load_model_code

    async def run(
        self, seconds: float, interrupt: asyncio.Event | None = None, **streams: Any
    ) -> CommandOutcome:
        """Runs the command, passing `streams` to `run_program`.

        Raises ToolError, or an error of a connection, only if it was not started.
        """
        if token_markers.found_in([*self._argv, *self._env.values()]):
            began, given = time.monotonic(), [self._argv, self._env]
            self._argv, self._env = await placeholders.fill_json(self._tool_env, given, seconds / 2)
            seconds -= time.monotonic() - began
        interrupt = interrupt or asyncio.Event()
        if self.launch_data:
            finished, notes = await self._in_sandbox(self.launch_data, seconds, interrupt, streams)
        else:
            finished, notes = await self._as_owner(seconds, interrupt, streams), []
        if finished.succeeded:
            return CommandOutcome(finished, "")
        return CommandOutcome(
            finished, " ".join([*notes, *await asyncio.to_thread(self._advice, finished)])
        )

    async def _in_sandbox(
        self,
        data: launch.LaunchData,
        seconds: float,
        interrupt: asyncio.Event,
        streams: dict[str, Any],
    ) -> tuple[ProcessResult, list[str]]:
        call = Invocation(self._tool_env, {}, prepared=dict(data))
        ready = await asyncio.to_thread(launch.CommandLaunch, call, self._argv, seconds)
        ready.env = self._env
        try:
            finished = await ready.run(interrupt, **streams)
        finally:
            notes = await asyncio.shield(asyncio.to_thread(ready.store_changes))
        messages = [note.text for note in notes]
        if refused := ready.traffic().get("refused_hosts"):
            messages.append(f"It was not let through to {', '.join(refused[:5])}.")
        return self._without_bubblewrap(finished), messages

    async def _as_owner(
        self, seconds: float, interrupt: asyncio.Event, streams: dict[str, Any]
    ) -> ProcessResult:
        tool_env, argv = self._tool_env, self._argv
        hides = not (self.how.needs_privileges or bubblewrap.why_unavailable(tool_env.settings))
        if hides:
            protects = isinstance(self._command, CommandCheck)
            argv = await asyncio.to_thread(hidden_home.argv_for, tool_env, argv, protects=protects)
        finished = await run_program(
            argv,
            cwd=tool_env.workspace,
            env=self._env,
            timeout=seconds,
            interrupt=interrupt,
            settings=tool_env.settings,
            **streams,
        )
        return self._without_bubblewrap(finished) if hides else finished

    def _without_bubblewrap(self, finished: ProcessResult) -> ProcessResult:
        """Decodes the exit codes by which bubblewrap reports its own failure, or a fatal signal."""
        failure = _BUBBLEWRAP_FAILED.fullmatch(finished.output + finished.errors)
        if failure and finished.exit_code == 1:
            raise ToolError(f"`{self._argv[0]}` could not be started: {failure[1]}.")
        if 0 < finished.exit_code - _SIGNALLED <= signal.SIGSYS and isinstance(
            self._command, RunCall
        ):
            return replace(finished, exit_code=_SIGNALLED - finished.exit_code)
        return finished

    def _advice(self, finished: ProcessResult) -> list[str]:
        advice = []
        # The model must fix a failing test, and should not blame the sandbox for it.
        may_be_why = not isinstance(self._command, CommandCheck) or _DENIED.search(finished.output)
        if self.how.is_sandboxed and may_be_why:
            advice.append(" ".join(describe_sandbox(self.how, "ran")))
        if names := environment.withheld(self._command, self._tool_env, self.how):
            advice.append(" ".join(describe_withheld(names, self._command)))
        return advice


def why_cannot_run(
    command: ContractCommand, tool_env: ToolEnvironment, how: confinement.Confinement
) -> tuple[str, str] | None:
    """Returns the cause and the fix if the command cannot run here."""
    missing = bubblewrap.why_unavailable(tool_env.settings)
    if how.is_sandboxed and missing:
        cause = f"It needs the sandbox{_because(how)}. {missing}"
        return cause, "To run it with your own rights instead, add `sandbox: none` to it."
    home = real(git.user_home(tool_env.settings.environ))
    hidden = (path for path in how.findings.arguments if home.is_relative_to(real(path)))
    if how.is_sandboxed and (named := set(hidden) - {real(tool_env.project)}):
        cause = f"It would find {min(named)} empty, as it runs in the sandbox{_because(how)}."
        return cause, "To run it with your own rights instead, add `sandbox: none` to it."
    if files := confinement.shadowing_files(how, tool_env):
        cause = f"{files[0]} would take the place of Python's own module."
        return cause, "Rename that file, or start Python without -E, -S or a PYTHONPATH of its own."
    if how.needs_privileges and not missing and confinement.sandbox_of(command, tool_env) != "none":
        cause = f"`{min(how.needs_privileges)}` does not work while Perdure's home is hidden."
        return cause, "To let it reach all that you can, add `sandbox: none` to it."
    return None


def describe_sandbox(how: confinement.Confinement, verb: str = "runs") -> tuple[str, str]:
    """Returns a sentence on the command's sandbox, and one on how to allow it more."""
    reach = f"{network.describe(how.network)} and only the variables under `secrets`"
    fact = f"It {verb} in the sandbox, {reach}{_because(how)}."
    hosts = "" if how.network is True else "`network: [HOST]` or `network: true`, or "
    return fact, f"If it needs more, its owner can add {hosts}`sandbox: none` to it."


def describe_withheld(names: list[str], command: ContractCommand) -> tuple[str, str]:
    line = f"secrets: [{', '.join([*command.secrets, *names])}]"
    return f"It does not get {', '.join(names)}.", f"To pass that on, its owner can add `{line}`."


def _because(how: confinement.Confinement) -> str:
    if not how.can_load_model_code:
        return ""
    return f", because a model can write in its folder and {how.findings.loads_code_because}"


def _require_program(program: str, tool_env: ToolEnvironment, env: dict[str, str]) -> None:
    """Raises ToolError if the program cannot be run.

    Bubblewrap would report that as an exit code, as if the program had run.
    """
    path = tool_env.workspace / program if "/" in program else program
    folders = (str(tool_env.workspace / entry) for entry in env.get("PATH", "").split(":"))
    if not (tool_env.workspace.is_dir() and shutil.which(path, path=":".join(folders))):
        exists = "/" in program and (tool_env.workspace / program).exists()
        error = PermissionError() if exists else FileNotFoundError()
        raise ToolError(why_not_started(program, tool_env.workspace, error))
