"""`terminal`: a shell command, and the record of what it changes."""

import asyncio
import re
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import Field

from perdure.config.network import describe as describe_network
from perdure.core import disk
from perdure.core.messages import JsonObject
from perdure.tools.backends.named import LOCAL
from perdure.tools.base import (
    LARGEST_VALUE,
    TOO_LARGE_FOR_A_VALUE,
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    UndoKind,
)
from perdure.tools.files import text, workspace_paths
from perdure.tools.sandbox import scratch, supervision, visible_paths
from perdure.tools.sandbox.network import needs
from perdure.tools.sensitive import commands as sensitive
from perdure.tools.sensitive import git_output
from perdure.tools.sensitive.names import is_instruction_file
from perdure.tools.shell import background, launch, live_output, parser
from perdure.tools.shell.background import Processes
from perdure.tools.shell.destructive import is_destructive, subject_of
from perdure.tools.shell.launch import CommandLaunch
from perdure.tools.shell.process import STOPPING_TIME, ProcessResult
from perdure.tools.typed import Args, Arguments, TypedTool
from perdure.tools.workspace.changes import checkpoints, finalize, storage, undo
from perdure.tools.workspace.changes.generated import own_work_first
from perdure.tools.workspace.changes.record import (
    MOST_NEEDED,
    ChangeRecord,
    FileChange,
    is_users_file,
)

MOST_CHANGES = 200
"""The most changed files that are listed with the run's record. An undo covers all of them."""
LONGEST = 3600
SANDBOX = "In a sandbox, only the workspace and /tmp can be written."
OTHER_EFFECTS = "Whatever it did outside the workspace, as over the network, is not undone."

_MOST_TEXT = 2_000_000
_RECORDING_TIME = 60
_STARTUP_SECONDS = 0.5
"""Seconds for which a background command is watched, so that a mistyped one shows at once."""
_NO_NETWORK = re.compile(r"(?i)network is unreachable|resolve host|name resolution|EAI_AGAIN")


class CommandTool(TypedTool[Args]):
    """A tool that runs what the model wrote. Its arguments include `timeout`."""

    traits = ToolTraits(EffectClass.OPAQUE, UndoKind.WORKSPACE, runs_model_code=True)

    @abstractmethod
    def script(self, call: Invocation) -> str | list[str]:
        """Returns what to run: a shell script, or an argument list."""

    def warnings(self, call: Invocation) -> tuple[str, ...]:
        return tuple(sensitive.reasons(call, self._text(call)))

    def _text(self, call: Invocation) -> str:
        script = self.script(call)
        return script if isinstance(script, str) else script[-1]

    def args(self, call: Invocation) -> Args:
        added = (needs.ARGUMENT, sensitive.ARGUMENT)
        own = {name: value for name, value in call.arguments.items() if name not in added}
        return super().args(replace(call, arguments=own))

    def timeout(self, call: Invocation) -> float:
        return float(call.arguments["timeout"]) + STOPPING_TIME + _RECORDING_TIME

    async def preview(self, call: Invocation) -> str | None:
        why = await asyncio.to_thread(supervision.why_no_undo, call.tool_env)
        return f"Commands here cannot be undone: {why[0]}." if why else None

    async def prepare(self, call: Invocation) -> JsonObject:
        return dict(await asyncio.to_thread(launch.prepare, call))

    async def run(self, call: Invocation) -> InvocationResult:
        ready = await asyncio.to_thread(self._launch, call)
        try:
            async with live_output.watching(ready, self._text(call)) as watch:
                streams = {"limit": LARGEST_VALUE, "merge_stderr": False} if call.as_value else {}
                finished = await ready.run(call.interrupt, watch, **streams)
        except asyncio.CancelledError:
            await asyncio.shield(asyncio.to_thread(ready.settle))
            raise
        notes = await asyncio.to_thread(ready.settle)
        await ready.audit(notes)
        is_error = not finished.succeeded or any(note.is_error for note in notes)
        if call.as_value and is_error:
            finished = replace(finished, output=finished.output + finished.errors)
        losses = await asyncio.to_thread(Processes(call.tool_env).report_losses)
        hint = masked = ""
        if not ready.is_rolled_back:
            hint = _about_the_sandbox(call.tool_env, finished) if ready.backend.confined else ""
            masked = await asyncio.to_thread(
                sensitive.note, ready.tool_env, self._text(call), finished
            )
        remarks = " ".join(filter(None, [*(note.text for note in notes), masked, hint, losses]))
        count = await asyncio.to_thread(self._count_records, call)
        script, seen = self.script(call), {}
        if isinstance(script, str):
            # Imported late, since `validate` must not load the store.
            from perdure.tools.files import freshness

            seen = await asyncio.to_thread(
                freshness.shown_by_cat, call.tool_env, script, finished.output
            )
        shown = await asyncio.to_thread(git_output.masked, self._text(call), finished.output)
        told = _describe(replace(finished, output=shown), ready.seconds, remarks)
        if call.as_value and not is_error:
            is_error = finished.truncated
            told = TOO_LARGE_FOR_A_VALUE if is_error else shown.rstrip("\n")
        return InvocationResult(
            told,
            {
                "exit_code": finished.exit_code,
                "sandboxed": ready.backend.confined,
                "records": count,
                **ready.traffic(),
            },
            is_error=is_error,
            seen=seen,
        )

    def records(self, call: Invocation, receipt: Any) -> list[ChangeRecord]:
        tool_env, prepared, receipt = call.tool_env, call.prepared, receipt or {}
        if not (prepared.get("record") or prepared.get("before")):
            raise ToolError(
                f"It ran on the host of `{tool_env.sandbox}`, where no command can be undone."
            )
        try:
            if "before" in prepared:
                return [
                    checkpoints.record(
                        tool_env, prepared["before"], _checkpoint_after(call, receipt)
                    )
                ]
            where = tool_env.settings, storage.run_name(tool_env), prepared["record"]
            finalize.seal_all(*where)
            records = storage.read_records(*where)
        except (OSError, ValueError, EOFError) as error:
            raise ToolError(f"Its undo data cannot be read: {error}.") from None
        if len(records) < receipt.get("records", 0):
            raise ToolError(storage.missing(tool_env.settings))
        if not (records or prepared["supervised"]):
            raise ToolError("Nobody saw it end, so what it changed is not known.")
        return records

    async def changes(self, call: Invocation, receipt: Any) -> dict[str, str | None]:
        if not (receipt and receipt.get("records")):
            return {}
        return await asyncio.to_thread(lambda: _changes(call.tool_env, self.records(call, receipt)))

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        caveat = OTHER_EFFECTS if call.prepared.get("reaches_outside", True) else ""
        if call.prepared.get("supervised"):
            where = call.tool_env.settings, storage.run_name(call.tool_env), call.prepared["record"]
            await asyncio.to_thread(finalize.wait_for_end, *where)
        records = await asyncio.to_thread(self.records, call, receipt)
        return await asyncio.to_thread(undo.undo, call.tool_env, records, caveat)

    async def close_resources(self, tool_env: ToolEnvironment) -> None:
        if not tool_env.session_id:
            await Processes(tool_env).stop_all()
            await asyncio.to_thread(scratch.remove, tool_env)

    def _launch(self, call: Invocation) -> CommandLaunch:
        access = sensitive.file_access(call, self._text(call))
        call = replace(call, tool_env=replace(call.tool_env, file_access=access))
        return CommandLaunch(call, self.script(call), call.arguments["timeout"])

    def _count_records(self, call: Invocation) -> int:
        folder = storage.records_folder(call.tool_env.settings, storage.run_name(call.tool_env))
        return len(list(folder.glob(f"{call.prepared['record']}.*.json.gz")))


class TerminalArguments(Arguments):
    command: str = Field(min_length=1, max_length=100_000)
    timeout: float = Field(default=120, gt=0, le=LONGEST)
    """Seconds."""
    background: bool = False
    """Return at once, and let it run for up to an hour."""
    sensitive_files: list[str] = Field(default_factory=list, max_length=MOST_NEEDED)
    """Only when a result tells you to."""


class Terminal(CommandTool[TerminalArguments]):
    def __init__(self) -> None:
        description = (
            "Run a shell command in the workspace. Each call is a new shell with no input; "
            f"jobs started with & end with it. {SANDBOX}"
        )
        super().__init__("terminal", description, TerminalArguments)

    def parse(self, arguments: JsonObject) -> JsonObject:
        parsed = super().parse(arguments)
        if not parsed[sensitive.ARGUMENT]:
            del parsed[sensitive.ARGUMENT]
        if not parsed["background"]:
            del parsed["background"]  # An approval is bound to the arguments as they were stored.
        elif arguments.get("timeout") is None:
            parsed["timeout"] = LONGEST
        return parsed

    def script(self, call: Invocation) -> str:
        return self.args(call).command

    def timeout(self, call: Invocation) -> float:
        return 2 * _RECORDING_TIME if self.args(call).background else super().timeout(call)

    def facets(self, call: Invocation) -> list[Facet]:
        args = self.args(call)
        warnings = self.warnings(call)
        shared = {"timeout": f"{args.timeout:g}", "background": str(args.background).lower()}
        return [
            Facet(
                {"command": command.text, **shared},
                command.plain,
                subject=subject_of(command.text),
                destructive=is_destructive(command.text),
                warnings=warnings,
            )
            for command in parser.commands(args.command)
        ]

    async def prepare(self, call: Invocation) -> JsonObject:
        named = {"process": background.new_name()} if self.args(call).background else {}
        return await super().prepare(call) | named

    async def run(self, call: Invocation) -> InvocationResult:
        if not (name := call.prepared.get("process")):
            return await super().run(call)
        processes, ready = Processes(call.tool_env), await asyncio.to_thread(self._launch, call)
        if call.interrupt.is_set():
            raise ToolError("The run was cancelled before the command started.")
        await processes.start(name, self.script(call), ready)
        state = await processes.wait(name, _STARTUP_SECONDS)
        losses, output = await asyncio.to_thread(
            lambda: (processes.report_losses(), processes.output(name))
        )
        status = str(state)
        if not state.ending:
            network = await ready.network_status() or _about_later_servers(ready)
            status = f"Process {name} runs in the background. {network}"
        count = await asyncio.to_thread(self._count_records, call)
        return InvocationResult(
            f"[{f'{losses} {status}'.strip()}]\n{output}".rstrip("\n"),
            {
                "process": name,
                "sandboxed": ready.backend.confined,
                "records": count,
                **ready.traffic(),
            },
            is_error=state.failed,
        )

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        tool_env, name = call.tool_env, call.prepared.get("process")
        processes = Processes(tool_env)
        if not (name and await asyncio.to_thread(processes.get, name)):
            return await super().undo(call, receipt, key)
        state = await processes.stop(name)
        if not state.ending:
            raise ToolError(f"{state} It could not be stopped, so nothing was restored.")
        return InvocationResult(f"{state} {(await super().undo(call, receipt, key)).text}")


def _checkpoint_after(call: Invocation, receipt: JsonObject) -> str | None:
    """Returns the checkpoint at a command's end, in store format 1.

    That of a conversation's background command is not used, since a person may have worked
    meanwhile.
    """
    tool_env, name = call.tool_env, call.prepared.get("process")
    state = Processes(tool_env).get(name) if name and not tool_env.session_id else None
    return receipt.get("after") or (state.after if state else None)


def _about_the_sandbox(tool_env: ToolEnvironment, finished: ProcessResult) -> str:
    if "ead-only file system" in finished.output:
        if any(glob in finished.output for glob in tool_env.instruction_globs):
            return (
                "Once an agent has read untrusted text, its commands cannot change files of "
                "instructions, such as AGENTS.md. Use write_file or patch, which ask a person."
            )
        return (
            "The command ran in a sandbox, where only the workspace, "
            f"{workspace_paths.root(tool_env)}, and /tmp can be written. "
            "If the work needs another place, say so."
        )
    if finished.succeeded:
        return ""
    is_bubblewrap = tool_env.sandbox in LOCAL
    if tool_env.network is not True and _NO_NETWORK.search(finished.output):
        can_ask = tool_env.session_id and is_bubblewrap
        way_out = " Only a program that uses HTTPS_PROXY can ask for a host." if can_ask else ""
        return f"The command ran in a sandbox {describe_network(tool_env.network)}.{way_out}"
    if is_bubblewrap and (folder := visible_paths.hidden_folder_in(tool_env, finished.output)):
        return (
            f"The command ran in a sandbox, which hides {folder}. The user can show a folder with "
            "`sandbox.readable` in config.yaml."
        )
    return ""


def _about_later_servers(launch: CommandLaunch) -> str:
    return "If it starts a server, `process` gives the address." if launch.traffic() else ""


def _describe(finished: ProcessResult, seconds: float, note: str) -> str:
    lines = [finished.output.rstrip("\n")] if finished.output.strip() else []
    if finished.timed_out and not finished.exceeded:
        lines.append(f"[The command {finished.ending} of {seconds:g} s.]")
    elif not (finished.succeeded and lines):
        lines.append(f"[The command {finished.ending}{'' if lines else ', with no output'}.]")
    # The note goes first, because a long result is cut into pages.
    return "\n".join([f"[{note}]", *lines] if note else lines)


def _changes(tool_env: ToolEnvironment, records: list[ChangeRecord]) -> dict[str, str | None]:
    changes = {c.path: c for record in records[::-1] for c in record.changes if is_users_file(c)}
    shown: dict[str, str | None] = {}
    space_left = _MOST_TEXT
    for path in own_work_first(changes)[:MOST_CHANGES]:
        data = _content_left(tool_env, changes[path], min(space_left, text.LARGEST_SHOWN))
        shown[path] = None if data is None else text.shown(data)
        space_left -= len(data or b"")
    # Instruction files are always listed, so that they can be recorded as untrusted if untrusted
    # text may have influenced the command.
    instructions = filter(is_instruction_file, changes) if tool_env.instruction_globs else ()
    return dict.fromkeys(instructions) | shown


def _content_left(tool_env: ToolEnvironment, change: FileChange, limit: int) -> bytes | None:
    top, after = workspace_paths.root(tool_env), change.after
    if after and after.is_file:
        with suppress(OSError):
            data = disk.read(top, top / change.path, limit)
            if (top / change.path).lstat().st_mtime_ns == after.modified:
                return data
    return None
