"""One command that a model wrote: made ready for its backend, run, and its changes recorded."""

import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from perdure.core import audit
from perdure.core.errors import PerdureError
from perdure.core.ids import random_id, short
from perdure.core.messages import JsonObject
from perdure.tools.backends import remote
from perdure.tools.backends.base import UNATTENDED, CommandRequest, client_environment
from perdure.tools.backends.local import Bubblewrap, Local, backend_for
from perdure.tools.base import CallAuthor, Invocation, ToolError
from perdure.tools.files import workspace_paths
from perdure.tools.sandbox import bubblewrap, forks, protected_files, scratch, supervision
from perdure.tools.sandbox.network import needs, notes
from perdure.tools.sandbox.run import SandboxRun
from perdure.tools.sensitive import inventory, names, rollback
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.process import LiveProcess, ProcessResult, run_program, shell_argv
from perdure.tools.workspace.changes import comparison, finalize, model_files, storage
from perdure.tools.workspace.changes.finalize import ChangeNote
from perdure.tools.workspace.changes.items import named
from perdure.tools.workspace.changes.record import ChangeRecord
from perdure.tools.workspace.changes.trash import KEPT_DAYS
from perdure.tools.workspace.globs import is_cache

OUTPUT_LIMIT = 100_000

_LATE = 5
"""Seconds past the time limit after which another host ends a command by itself."""
_ASK_AGAIN = (
    " Leave those files out, or call the same command again now: a person will be asked to allow "
    "it. Another `terminal` command asks with `sensitive_files: {}`."
)


class LaunchData(TypedDict):
    """What is decided before a command starts. It is stored as its effect's `prepared`."""

    record: str | None
    """The name of its undo data. A command on another host has none."""
    supervised: bool
    """Whether the sandbox's supervisor records what it writes."""
    reaches_outside: bool
    """Whether it has a network, or is not confined to the workspace."""
    model_code: NotRequired[bool]
    """For a command of the contract: whether it can load code that a model wrote."""


def prepare(call: Invocation) -> LaunchData:
    """Checks that the command can start. This does blocking I/O. Raises ToolError."""
    tool_env = call.tool_env
    backend = backend_for(tool_env)
    if backend.folder is not None:
        # The host is tried first. No answer now means that nothing ran, but later it would leave
        # the command in doubt.
        try:
            remote.ask(tool_env, backend, "nothing")
        except OSError as error:
            raise ToolError(f"The backend `{tool_env.sandbox}` cannot be used: {error}.") from None
        return {"record": None, "supervised": False, "reaches_outside": True}
    if (top := workspace_paths.root(tool_env)) == tool_env.settings.home:
        raise ToolError("The workspace is Perdure's own home. Give the contract another.")
    if not top.is_dir():
        raise ToolError(
            f"The workspace {tool_env.workspace} cannot be used. Check that the folder exists."
        )
    storage.capacity(tool_env.settings)
    return {
        "record": call.effect_id or random_id(),
        "supervised": supervision.is_supervised(tool_env),
        "reaches_outside": bool(tool_env.network) or not backend.confined,
    }


class CommandLaunch:
    """One command that is ready to run on its backend.

    `script` is a shell script or an argument list. The constructor does blocking I/O and raises
    ToolError.
    """

    def __init__(self, call: Invocation, script: str | Sequence[str], seconds: float) -> None:
        self._script = script
        self.tool_env, self.seconds, self._record = call.tool_env, seconds, call.prepared["record"]
        tool_env = call.tool_env
        self.backend = backend = backend_for(tool_env)
        self._runs_model_code = call.author is not None or call.prepared.get("model_code", False)
        if (backend.folder is None) == (self._record is None):
            raise ToolError(f"The backend `{tool_env.sandbox}` was changed meanwhile. Try again.")
        is_local, is_background = isinstance(backend, Local), "process" in call.prepared
        self._sandbox = (
            SandboxRun(tool_env, is_background=is_background)
            if isinstance(backend, Bubblewrap)
            else None
        )
        self._remembered: list[str] | None = None
        self._is_background, self._was_stopped = is_background, True
        self.is_rolled_back = False
        if isinstance(script, str):
            script = (
                shell_argv(script) if is_local else first_of(("bash", "sh"), "-c", "--", script)
            )
        self.env = bubblewrap.environment(tool_env) if is_local else client_environment(tool_env)
        self._operation: remote.RemoteOperation | None = None
        self._journal: Path | None = None
        self._mounted: dict[Path, tuple[int, int]] = {}
        self._audited: dict[str, bool] = {}
        self._clean_up: Sequence[str] = ()
        self._answering: AbstractAsyncContextManager[None] = nullcontext()
        try:
            if self._record is None:
                self._on_another_host(script)
            elif call.prepared["supervised"]:
                self._with_supervisor(script, call.author)
            else:
                self._without_supervisor(script)
        except OSError as error:
            raise ToolError(f"The command could not be made ready: {error}.") from None

    def _on_another_host(self, script: Sequence[str]) -> None:
        task = {"argv": script, "variables": UNATTENDED, "mark": random_id()}
        seconds = self.seconds + _LATE
        self._operation = remote.RemoteOperation(
            self.tool_env, self.backend, "run", seconds=seconds, **task
        )
        self._argv, self._clean_up = self._operation.argv, self._operation.clean_up

    def _with_supervisor(self, script: Sequence[str], author: CallAuthor | None) -> None:
        tool_env = self.tool_env
        confined, hidden = bubblewrap.confine(tool_env, script, None)
        run, top = storage.run_name(tool_env), workspace_paths.root(tool_env)
        self._journal = finalize.new_journal(
            tool_env.settings, run, self._record, top, is_models=self._runs_model_code
        )
        read_only = protected_files.known_paths(tool_env) | hidden
        self._argv = supervision.supervised_argv(
            tool_env, self._journal, confined, read_only, has_model=author is not None
        )
        if author:
            # Imported late, since `validate` must not load the store.
            from perdure.tools.files import freshness

            self._answering = freshness.answering(tool_env, author, script[-1], self._journal)

    def _without_supervisor(self, script: Sequence[str]) -> None:
        tool_env, top = self.tool_env, workspace_paths.root(self.tool_env)
        self._before = comparison.scan(tool_env)
        self._guarded = protected_files.all_paths(tool_env, self._before)
        read_only, hidden = sorted(self._guarded), [tool_env.settings.folder()]
        request = CommandRequest(script, top, read_only, hidden, tool_env.network is True)
        if self.backend.confined:
            inside = (path for path in read_only if path.is_relative_to(top))
            self._mounted = {
                path: inode for path in inside if (inode := workspace_paths.identity(path))
            }
            request = replace(request, scratch=scratch.folder(tool_env, is_supervised=False))
        self._argv, self._clean_up = self.backend.command(request), self.backend.clean_up(request)

    async def run(
        self, interrupt: asyncio.Event, watch: LiveProcess | None = None, **streams: Any
    ) -> ProcessResult:
        """Runs the command, passing `streams` to `run_program`.

        Raises OutcomeUnknown if a remote host stops responding.
        """
        operation = self._operation
        streams = {
            "limit": OUTPUT_LIMIT,
            "stdin": operation.stdin if operation else None,
            "merge_stderr": operation is None,
        } | streams
        async with self._answering:
            finished = await (self._sandbox.run if self._sandbox else run_program)(
                self._argv,
                cwd=workspace_paths.root(self.tool_env),
                env=self.env,
                timeout=self.seconds,
                interrupt=interrupt,
                settings=self.tool_env.settings,
                tethered=operation is not None,
                clean_up=self._clean_up,
                watch=watch,
                spawn=forks.spawn if self._journal else None,
                **streams,
            )
        self._was_stopped = finished.interrupted or finished.timed_out
        if operation is None:
            return finished
        try:
            code = operation.answer(finished.last_line, finished.errors)
        except OSError as error:
            raise ToolError(f"The command could not be started: {error.strerror}.") from None
        return replace(finished, exit_code=code, output=self.own_output(finished.output))

    def traffic(self) -> JsonObject:
        """Returns the reached and refused hosts for the receipt, if they are known."""
        if self._sandbox is None or self.tool_env.network is True:
            return {}
        traffic = self._sandbox.traffic
        return {"hosts": [*traffic.hosts], "refused_hosts": [*traffic.refused_hosts]}

    async def audit(self, refusals: Sequence[ChangeNote] = ()) -> None:
        """Writes hosts and refusals to the run's audit log.

        A background command's receipt is written too early to hold them.
        """
        traffic = self.traffic()
        hosts = dict.fromkeys(traffic.get("refused_hosts", ()), True)
        hosts |= dict.fromkeys(traffic.get("hosts", ()), False)
        with suppress(PerdureError):  # The command has run, and its result must not be lost.
            if (recorder := audit.current.get()) and (new := hosts.items() - self._audited.items()):
                await recorder.addresses(dict(sorted(new)))
                self._audited = hosts
            for note in refusals if self._journal else ():
                await audit.refusal(note.text)

    async def network_status(self) -> str:
        """Describes a running background command's servers and refused hosts, for the model."""
        if self._sandbox is None:
            return ""
        servers = notes.about_servers(await self._sandbox.published())
        refusals = notes.for_model(self.tool_env, self._sandbox.traffic)
        if refusals:
            await asyncio.to_thread(self._record_refusals)
        return f"{servers} {refusals}".strip()

    def _record_refusals(self) -> None:
        if self._sandbox is None:
            return
        tool_env, traffic = self.tool_env, self._sandbox.traffic
        needed = [*traffic.unlisted, *traffic.hosts]
        if needed != self._remembered and tool_env.session_id:
            needs.remember(tool_env, self._script, needed)
        elif needed != self._remembered and (warning := notes.for_owner(tool_env, traffic)):
            name, run = f"{self._record}.network", storage.run_name(tool_env)
            with suppress(OSError):
                finalize.store_warnings(
                    tool_env.settings, run, name, [run_masker(tool_env).text(warning)]
                )
        self._remembered = needed

    def exposed(self) -> str:
        """Returns a protected file that was replaced from outside, and so lost its mount."""
        for path, inode in self._mounted.items():
            if workspace_paths.identity(path) != inode:
                return workspace_paths.relative(self.tool_env, path)
        return ""

    def own_output(self, output: str) -> str:
        """Returns the output without the answer that a remote host appends."""
        return self._operation.before_answer(output) if self._operation else output

    def settle(self) -> list[ChangeNote]:
        """Stores the record of the command's changes, and returns the notes for the model.

        This does blocking I/O.
        """
        self._record_refusals()
        network_note = (
            notes.for_model(self.tool_env, self._sandbox.traffic) if self._sandbox else ""
        )
        found = self.store_changes()
        if self._journal:
            try:
                found = self._review(self._journal.name.partition(".")[2], found)
            except (OSError, ValueError, EOFError) as error:
                found.append(ChangeNote(f"Its changes could not be checked: {error}.", True))
        return [*found, *([ChangeNote(network_note, False)] if network_note else [])]

    def _review(self, name: str, found: list[ChangeNote]) -> list[ChangeNote]:
        """Rolls the command back if it was refused a file, and tracks the files that it moved."""
        tool_env, run = self.tool_env, storage.run_name(self.tool_env)
        records = storage.read_records(tool_env.settings, run, self._record)
        record = next((each for each in records if each.name == name), None)
        with closing(record.saved) if record else nullcontext():
            cause = rollback.cause(tool_env, self._script, record, found)
        if cause or not self._is_background:
            rollback.remember(tool_env, self._script, cause.needed if cause else ())
        warnings, advice = [], ""
        if cause and self._is_background and self._was_stopped:
            warnings = [f"{cause.text} {rollback.remove_copies(tool_env, record, cause)}"]
        elif cause:
            self.is_rolled_back = True
            warnings = [f"{cause.text} {rollback.take_back(tool_env, record)}{self._outside()}"]
            advice = _ASK_AGAIN.format(json.dumps(cause.needed)) if cause.needed else ""
            found = [note for note in found if note.text not in cause.text and not note.needs]
        if record:
            top, moved = workspace_paths.root(tool_env), (c.moved_to for c in record.changes)
            inventory.follow(tool_env, [top / n for n in moved if n and names.kind_of(f"/{n}", "")])
        if (
            record
            and not self.is_rolled_back
            and (kept := scratch.keep_moved_files(tool_env, record))
        ):
            warnings.append(
                f"It moved {named(kept[:5])}{' and more' * (len(kept) > 5)} to the sandbox's own "
                f"/tmp, which is removed later. `perdure recover {short(tool_env.run_id)}` gets "
                f"that back, for {KEPT_DAYS} days."
            )
        if warnings:
            finalize.store_warnings(
                tool_env.settings, run, name, [*warnings, *(n.text for n in found)]
            )
        return [*(ChangeNote(text + advice, self.is_rolled_back) for text in warnings), *found]

    def _outside(self) -> str:
        if self.tool_env.network is True:
            return " What it did over the network is not undone."
        hosts = named(self.traffic().get("hosts", ()))
        return f" What it did at {hosts} is not undone." if hosts else ""

    def store_changes(self) -> list[ChangeNote]:
        try:
            if self._journal:
                return finalize.seal(self.tool_env.settings, self._journal)
            return [] if self._operation else self._list_differences()
        except OSError as error:
            # The command has run. Raising would lose its result, or claim that it did nothing.
            return [ChangeNote(f"The record of its changes could not be stored: {error}.", True)]

    def _list_differences(self) -> list[ChangeNote]:
        tool_env, after = self.tool_env, comparison.scan(self.tool_env)
        changes, run = comparison.differences(self._before, after), storage.run_name(tool_env)
        name = f"{self._record}.{time.time_ns()}"
        saved = storage.SavedArchive(tool_env.settings, run, name, [], is_zipped=False)
        record = ChangeRecord(name, changes, saved, why_uncertain=comparison.UNSUPERVISED)
        storage.write_record(tool_env.settings, run, record)
        guarded = self._guarded | protected_files.all_paths(tool_env, after) if changes else set()
        top = workspace_paths.root(tool_env)
        if self._runs_model_code:
            model_files.note(tool_env.settings, changes, top)
        touched = [
            change.path
            for change in changes
            if not guarded.isdisjoint((top / change.path, *(top / change.path).parents))
            and not is_cache(change.path)
            and not (change.path.endswith(".sample") or (change.after and change.after.is_folder))
        ]
        if not touched:
            return []
        warning = (
            f"While the command ran, {named(touched)} changed. Only a person may change contracts, "
            "their scripts, protected files, and git's hooks and config."
        )
        finalize.store_warnings(tool_env.settings, run, name, [warning])
        return [ChangeNote(f"{warning} If the command did it, say so in your report.", False)]


def first_of(programs: Sequence[str], *arguments: str) -> list[str]:
    """Returns a command line that runs the first of these programs that the target machine has."""
    found = " || ".join(f"command -v {program}" for program in programs)
    return ["/bin/sh", "-c", f'exec "$({found} || echo {programs[0]})" "$@"', "sh", *arguments]
