"""`terminal`: a shell command, and the record of what it changes."""

import asyncio
import re
from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import Field

from perdure.core.messages import JsonObject
from perdure.core.network import describe as describe_network
from perdure.tools import (
    background,
    disk,
    exposure,
    launch,
    scratch,
    shell,
    supervision,
    text,
    workspace,
)
from perdure.tools.backends.named import LOCAL
from perdure.tools.background import Processes
from perdure.tools.base import Call, EffectClass, Facet, Place, Result, ToolError, Traits, Undo
from perdure.tools.changes import checkpoints, sealing, storage, undo
from perdure.tools.changes.generated import own_work_first
from perdure.tools.changes.record import MOST_NEEDED, Change, Record, is_users_file
from perdure.tools.destructive import is_destructive, subject_of
from perdure.tools.launch import Launch
from perdure.tools.network import needs
from perdure.tools.process import STOPPING_TIME, Finished
from perdure.tools.sensitive import commands as sensitive
from perdure.tools.sensitive.names import is_instruction_file
from perdure.tools.typed import Args, Arguments, TypedTool

MOST_CHANGES = 200
"""Files that are listed with the run's record. An undo covers all of them."""
LONGEST = 3600
SANDBOX = "In a sandbox, only the workspace and /tmp can be written."
OTHER_EFFECTS = "Whatever it did outside the workspace, as over the network, is not undone."

_MOST_TEXT = 2_000_000
_RECORDING_TIME = 60
_FIRST_LOOK = 0.5
"""Seconds for which a background command is watched, so that a mistyped one shows at once."""
_NO_NETWORK = re.compile(r"(?i)network is unreachable|resolve host|name resolution|EAI_AGAIN")


class Command(TypedTool[Args]):
    """A tool that runs what the model wrote. Its arguments include `timeout`."""

    traits = Traits(EffectClass.OPAQUE, Undo.WORKSPACE, runs_model_code=True)

    @abstractmethod
    def script(self, call: Call) -> str | list[str]:
        """For a shell, or an argument list."""

    def warnings(self, call: Call) -> tuple[str, ...]:
        return tuple(sensitive.reasons(call, self._text(call)))

    def _text(self, call: Call) -> str:
        script = self.script(call)
        return script if isinstance(script, str) else script[-1]

    def args(self, call: Call) -> Args:
        added = (needs.ARGUMENT, sensitive.ARGUMENT)
        own = {name: value for name, value in call.arguments.items() if name not in added}
        return super().args(replace(call, arguments=own))

    def timeout(self, call: Call) -> float:
        return float(call.arguments["timeout"]) + STOPPING_TIME + _RECORDING_TIME

    async def preview(self, call: Call) -> str | None:
        why = await asyncio.to_thread(supervision.why_no_undo, call.place)
        return f"Commands here cannot be undone: {why[0]}." if why else None

    async def prepare(self, call: Call) -> JsonObject:
        return await asyncio.to_thread(launch.prepare, call)

    async def run(self, call: Call) -> Result:
        ready = await asyncio.to_thread(self._launch, call)
        try:
            finished = await ready.run(call.interrupt)
        except asyncio.CancelledError:
            await asyncio.shield(asyncio.to_thread(ready.settle))
            raise
        notes = await asyncio.to_thread(ready.settle)
        await ready.audit(notes)
        news = await asyncio.to_thread(Processes(call.place).news)
        hint = masked = ""
        if not ready.is_rolled_back:
            hint = _about_the_sandbox(call.place, finished) if ready.backend.confined else ""
            masked = await asyncio.to_thread(
                sensitive.note, ready.place, self._text(call), finished
            )
        told = " ".join(filter(None, [*(note.text for note in notes), masked, hint, news]))
        count = await asyncio.to_thread(self._count_records, call)
        script, seen = self.script(call), {}
        if isinstance(script, str):
            from perdure.tools import freshness  # It needs the store, and `validate` does not.

            seen = await asyncio.to_thread(
                freshness.shown_by_cat, call.place, script, finished.output
            )
        return Result(
            _describe(finished, ready.seconds, told),
            {
                "exit_code": finished.exit_code,
                "sandboxed": ready.backend.confined,
                "records": count,
                **ready.traffic(),
            },
            is_error=not finished.succeeded or any(note.is_error for note in notes),
            seen=seen,
        )

    def records(self, call: Call, receipt: Any) -> list[Record]:
        place, prepared, receipt = call.place, call.prepared, receipt or {}
        if not (prepared.get("record") or prepared.get("before")):
            raise ToolError(
                f"It ran on the host of `{place.sandbox}`, where no command can be undone."
            )
        try:
            if "before" in prepared:
                return [
                    checkpoints.record(place, prepared["before"], _checkpoint_after(call, receipt))
                ]
            where = place.settings, storage.run_name(place), prepared["record"]
            sealing.seal_all(*where)
            records = storage.read_records(*where)
        except (OSError, ValueError, EOFError) as error:
            raise ToolError(f"Its undo data cannot be read: {error}.") from None
        if len(records) < receipt.get("records", 0):
            raise ToolError(storage.missing(place.settings))
        if not (records or prepared["supervised"]):
            raise ToolError("Nobody saw it end, so what it changed is not known.")
        return records

    async def changes(self, call: Call, receipt: Any) -> dict[str, str | None]:
        if not (receipt and receipt.get("records")):
            return {}
        return await asyncio.to_thread(lambda: _changes(call.place, self.records(call, receipt)))

    async def undo(self, call: Call, receipt: Any, key: str) -> Result:
        caveat = OTHER_EFFECTS if call.prepared.get("reaches_outside", True) else ""
        if call.prepared.get("supervised"):
            where = call.place.settings, storage.run_name(call.place), call.prepared["record"]
            await asyncio.to_thread(sealing.wait_for_end, *where)
        records = await asyncio.to_thread(self.records, call, receipt)
        return await asyncio.to_thread(undo.undo, call.place, records, caveat)

    async def let_go(self, place: Place) -> None:
        if not place.session_id:
            await Processes(place).stop_all()
            await asyncio.to_thread(scratch.remove, place)

    def _launch(self, call: Call) -> Launch:
        access = sensitive.file_access(call, self._text(call))
        call = replace(call, place=replace(call.place, file_access=access))
        return Launch(call, self.script(call), call.arguments["timeout"])

    def _count_records(self, call: Call) -> int:
        folder = storage.records_folder(call.place.settings, storage.run_name(call.place))
        return len(list(folder.glob(f"{call.prepared['record']}.*.json.gz")))


class TerminalArguments(Arguments):
    command: str = Field(min_length=1, max_length=100_000)
    timeout: float = Field(default=120, gt=0, le=LONGEST)
    """Seconds."""
    background: bool = False
    """Return at once, and let it run for up to an hour."""
    sensitive_files: list[str] = Field(default_factory=list, max_length=MOST_NEEDED)
    """Only when a result tells you to."""


class Terminal(Command[TerminalArguments]):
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

    def script(self, call: Call) -> str:
        return self.args(call).command

    def timeout(self, call: Call) -> float:
        return 2 * _RECORDING_TIME if self.args(call).background else super().timeout(call)

    def facets(self, call: Call) -> list[Facet]:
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
            for command in shell.commands(args.command)
        ]

    async def prepare(self, call: Call) -> JsonObject:
        named = {"process": background.new_name()} if self.args(call).background else {}
        return await super().prepare(call) | named

    async def run(self, call: Call) -> Result:
        if not (name := call.prepared.get("process")):
            return await super().run(call)
        processes, ready = Processes(call.place), await asyncio.to_thread(self._launch, call)
        if call.interrupt.is_set():
            raise ToolError("The run was cancelled before the command started.")
        await processes.start(name, self.script(call), ready)
        state = await processes.wait(name, _FIRST_LOOK)
        news, output = await asyncio.to_thread(lambda: (processes.news(), processes.output(name)))
        status = str(state)
        if not state.ending:
            network = await ready.network_news() or _about_later_servers(ready)
            status = f"Process {name} runs in the background. {network}"
        count = await asyncio.to_thread(self._count_records, call)
        return Result(
            f"[{f'{news} {status}'.strip()}]\n{output}".rstrip("\n"),
            {
                "process": name,
                "sandboxed": ready.backend.confined,
                "records": count,
                **ready.traffic(),
            },
            is_error=state.failed,
        )

    async def undo(self, call: Call, receipt: Any, key: str) -> Result:
        place, name = call.place, call.prepared.get("process")
        processes = Processes(place)
        if not (name and await asyncio.to_thread(processes.get, name)):
            return await super().undo(call, receipt, key)
        state = await processes.stop(name)
        if not state.ending:
            raise ToolError(f"{state} It could not be stopped, so nothing was restored.")
        return Result(f"{state} {(await super().undo(call, receipt, key)).text}")


def _checkpoint_after(call: Call, receipt: JsonObject) -> str | None:
    """Of a command in store format 1. A person works beside a conversation's background command."""
    place, name = call.place, call.prepared.get("process")
    state = Processes(place).get(name) if name and not place.session_id else None
    return receipt.get("after") or (state.after if state else None)


def _about_the_sandbox(place: Place, finished: Finished) -> str:
    if "ead-only file system" in finished.output:
        if any(glob in finished.output for glob in place.instruction_globs):
            return (
                "Once an agent has read a stranger's text, its commands cannot change files of "
                "instructions, such as AGENTS.md. Use write_file or patch, which ask a person."
            )
        return (
            f"The command ran in a sandbox, where only the workspace, {workspace.root(place)}, and "
            "/tmp can be written. If the work needs another place, say so."
        )
    if finished.succeeded:
        return ""
    is_bubblewrap = place.sandbox in LOCAL
    if place.network is not True and _NO_NETWORK.search(finished.output):
        can_ask = place.session_id and is_bubblewrap
        way_out = " Only a program that uses HTTPS_PROXY can ask for a host." if can_ask else ""
        return f"The command ran in a sandbox {describe_network(place.network)}.{way_out}"
    if is_bubblewrap and (folder := exposure.hidden_folder_in(place, finished.output)):
        return (
            f"The command ran in a sandbox, which hides {folder}. The user can show a folder with "
            "`sandbox.readable` in config.yaml."
        )
    return ""


def _about_later_servers(launch: Launch) -> str:
    return "If it starts a server, `process` gives the address." if launch.traffic() else ""


def _describe(finished: Finished, seconds: float, note: str) -> str:
    lines = [finished.output.rstrip("\n")] if finished.output.strip() else []
    if finished.timed_out and not finished.exceeded:
        lines.append(f"[The command {finished.ending} of {seconds:g} s.]")
    elif not (finished.succeeded and lines):
        lines.append(f"[The command {finished.ending}{'' if lines else ', with no output'}.]")
    # The note goes first, because a long result is cut into pages.
    return "\n".join([f"[{note}]", *lines] if note else lines)


def _changes(place: Place, records: list[Record]) -> dict[str, str | None]:
    changes = {c.path: c for record in records[::-1] for c in record.changes if is_users_file(c)}
    shown: dict[str, str | None] = {}
    room = _MOST_TEXT
    for path in own_work_first(changes)[:MOST_CHANGES]:
        data = _content_left(place, changes[path], min(room, text.LARGEST_SHOWN))
        shown[path] = None if data is None else text.shown(data)
        room -= len(data or b"")
    # Each of these is marked if a stranger's text may have steered the command.
    instructions = filter(is_instruction_file, changes) if place.instruction_globs else ()
    return dict.fromkeys(instructions) | shown


def _content_left(place: Place, change: Change, limit: int) -> bytes | None:
    top, after = workspace.root(place), change.after
    if after and after.is_file:
        with suppress(OSError):
            data = disk.read(top, top / change.path, limit)
            if (top / change.path).lstat().st_mtime_ns == after.modified:
                return data
    return None
