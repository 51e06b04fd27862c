"""Runs a command of the contract with the rights that it has."""

import asyncio
import re
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from perdure.contracts.model import (
    CommandCheck,
    ContractCommand,
    RunCall,
)
from perdure.core import network
from perdure.core.messages import JsonObject
from perdure.tools import git, launch, sandbox
from perdure.tools.base import Call, Place, ToolError
from perdure.tools.contract_commands import confinement, environment, hidden_home
from perdure.tools.disk import real
from perdure.tools.process import Finished, run_program, why_not_started
from perdure.tools.sensitive import commands as sensitive

_SIGNALLED = 128
_DENIED = re.compile(
    r"(?i)unreachable|resolve host|name resolution|EAI_AGAIN|refused|proxy|read-only|credential"
    r"|environ|not set"
)
_BUBBLEWRAP_FAILED = re.compile(r"bwrap: (.*)\n?")


@dataclass(frozen=True)
class Outcome:
    finished: Finished
    advice: str
    """If it failed: what it was kept from, and the line that would grant that."""


class Prepared:
    """Making one blocks, and raises ToolError."""

    def __init__(
        self,
        command: ContractCommand,
        place: Place,
        argv: Sequence[str],
        variables: Mapping[str, str],
        instruction_globs: Sequence[str] = (),
    ) -> None:
        """`argv` and `variables` are the command's, with their placeholders filled in.

        It cannot change what `instruction_globs` match, if it can load a model's code.
        """
        self._command, self._place = command, place
        self.how = how = confinement.decide(command, place)
        if problem := why_cannot_run(command, place, how):
            raise ToolError(" ".join(problem))
        self._env = environment.variables(command, place, how)
        if how.model_folders:
            argv = environment.with_python_guard(argv)
            renamed = {"PYTHONPATH": "PERDURE_PYTHONPATH"}
            variables = {renamed.get(name, name): value for name, value in variables.items()}
        self._argv = argv
        self._env |= variables
        _require_program(argv[0], place, self._env)
        self.launch_data: JsonObject | None = None
        """As `launch.prepare` gives it, if the command runs in the sandbox."""
        if how.is_sandboxed:
            shown = (*place.protected, environment.PYTHON_START, *how.findings.scripts)
            self._place = replace(place, sandbox="auto", network=how.network, protected=shown)
            if how.can_load_model_code:
                globs = (*place.instruction_globs, *instruction_globs)
                self._place = replace(self._place, instruction_globs=globs)
                access = sensitive.file_access(Call(self._place, {}), "")
                self._place = replace(self._place, file_access=access)
            self.launch_data = launch.prepare(Call(self._place, {}))
            self.launch_data["model_code"] = how.can_load_model_code

    async def run(
        self, seconds: float, interrupt: asyncio.Event | None = None, **streams: Any
    ) -> Outcome:
        """`streams` are options of `run_program`. Raises ToolError only if it was not started."""
        interrupt = interrupt or asyncio.Event()
        if self.launch_data:
            finished, notes = await self._in_sandbox(self.launch_data, seconds, interrupt, streams)
        else:
            finished, notes = await self._as_owner(seconds, interrupt, streams), []
        if finished.succeeded:
            return Outcome(finished, "")
        return Outcome(
            finished, " ".join([*notes, *await asyncio.to_thread(self._advice, finished)])
        )

    async def _in_sandbox(
        self, data: JsonObject, seconds: float, interrupt: asyncio.Event, streams: dict[str, Any]
    ) -> tuple[Finished, list[str]]:
        call = Call(self._place, {}, prepared=data)
        ready = await asyncio.to_thread(launch.Launch, call, self._argv, seconds)
        ready.env = self._env
        try:
            finished = await ready.run(interrupt, **streams)
        finally:
            notes = await asyncio.shield(asyncio.to_thread(ready.store_changes))
        told = [note.text for note in notes]
        if refused := ready.traffic().get("refused_hosts"):
            told.append(f"It was not let through to {', '.join(refused[:5])}.")
        return self._without_bubblewrap(finished), told

    async def _as_owner(
        self, seconds: float, interrupt: asyncio.Event, streams: dict[str, Any]
    ) -> Finished:
        place, argv = self._place, self._argv
        hides = not (self.how.needs_privileges or sandbox.why_unavailable(place.settings))
        if hides:
            protects = isinstance(self._command, CommandCheck)
            argv = await asyncio.to_thread(hidden_home.argv_for, place, argv, protects=protects)
        finished = await run_program(
            argv,
            cwd=place.workspace,
            env=self._env,
            timeout=seconds,
            interrupt=interrupt,
            settings=place.settings,
            **streams,
        )
        return self._without_bubblewrap(finished) if hides else finished

    def _without_bubblewrap(self, finished: Finished) -> Finished:
        """It turns its own failure, and a signal that ends the program, into exit codes."""
        said = _BUBBLEWRAP_FAILED.fullmatch(finished.output + finished.errors)
        if said and finished.exit_code == 1:
            raise ToolError(f"`{self._argv[0]}` could not be started: {said[1]}.")
        if 0 < finished.exit_code - _SIGNALLED <= signal.SIGSYS and isinstance(
            self._command, RunCall
        ):
            return replace(finished, exit_code=_SIGNALLED - finished.exit_code)
        return finished

    def _advice(self, finished: Finished) -> list[str]:
        advice = []
        # A test that fails is the model's to mend, and it should not blame the sandbox.
        may_be_why = not isinstance(self._command, CommandCheck) or _DENIED.search(finished.output)
        if self.how.is_sandboxed and may_be_why:
            advice.append(" ".join(describe_sandbox(self.how, "ran")))
        if names := environment.withheld(self._command, self._place, self.how):
            advice.append(" ".join(describe_withheld(names, self._command)))
        return advice


def why_cannot_run(
    command: ContractCommand, place: Place, how: confinement.Confinement
) -> tuple[str, str] | None:
    """The cause and the fix."""
    missing = sandbox.why_unavailable(place.settings)
    if how.is_sandboxed and missing:
        cause = f"It needs the sandbox{_because(how)}. {missing}"
        return cause, "To run it with your own rights instead, add `sandbox: none` to it."
    home = real(git.user_home(place.settings.environ))
    hidden = (path for path in how.findings.arguments if home.is_relative_to(real(path)))
    if how.is_sandboxed and (named := set(hidden) - {real(place.project)}):
        cause = f"It would find {min(named)} empty, as it runs in the sandbox{_because(how)}."
        return cause, "To run it with your own rights instead, add `sandbox: none` to it."
    if files := confinement.shadowing_files(how, place):
        cause = f"{files[0]} would take the place of Python's own module."
        return cause, "Rename that file, or start Python without -E, -S or a PYTHONPATH of its own."
    if how.needs_privileges and not missing and confinement.sandbox_of(command, place) != "none":
        cause = f"`{min(how.needs_privileges)}` does not work while Perdure's home is hidden."
        return cause, "To let it reach all that you can, add `sandbox: none` to it."
    return None


def describe_sandbox(how: confinement.Confinement, verb: str = "runs") -> tuple[str, str]:
    """The fact, and what to add if that is too little."""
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


def _require_program(program: str, place: Place, env: dict[str, str]) -> None:
    """Bubblewrap would report a missing one as an exit code, as if it had run."""
    path = place.workspace / program if "/" in program else program
    folders = (str(place.workspace / entry) for entry in env.get("PATH", "").split(":"))
    if not (place.workspace.is_dir() and shutil.which(path, path=":".join(folders))):
        exists = "/" in program and (place.workspace / program).exists()
        error = PermissionError() if exists else FileNotFoundError()
        raise ToolError(why_not_started(program, place.workspace, error))
