"""Keeps a model from overwriting an edit that it has not seen.

An agent knows a file from its last read or write, or else from a `file` source. It also knows what
its own calls have made of that content since. Any other content is somebody else's work. The
synchronous functions here do blocking I/O.
"""

import asyncio
import json
import os
import shlex
import stat
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlmodel import Session, col, or_, select

from perdure.channels.paths import fill_path
from perdure.contracts.sources import MISSING, SOURCE_FILES, FileSource
from perdure.core import disk
from perdure.core.errors import PerdureError
from perdure.core.ids import RunId, TranscriptId, path_key
from perdure.core.states import EffectRole, EffectState
from perdure.store import file_reads, runs, transcript
from perdure.store.tables import EffectRow, RunRow, TranscriptRow
from perdure.tools.backends.folders import digest, folder_of, remote_folder
from perdure.tools.base import CallAuthor, ToolEnvironment, ToolError
from perdure.tools.files import text, workspace_paths
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell import parser, path_words
from perdure.tools.workspace.changes import storage
from perdure.tools.workspace.changes.record import WORKER_SOCKET, FileVersion, digest_of

_MOST_SHOWN = 10
_LARGEST_HASHED = 200_000_000
"""The largest file that is hashed, in bytes. It is more than any tool reads."""
_HAPPENED = (EffectState.DONE, EffectState.COMPENSATION_FAILED, EffectState.COMPENSATED)
_RECORD = col(EffectRow.prepared)["record"].as_string()
_PATH = col(EffectRow.prepared)["path"].as_string()


@dataclass(frozen=True)
class _Read:
    digest: str | None
    """None if there was no such file."""
    at: datetime | None = None


@dataclass(frozen=True)
class _OwnChange:
    before: FileVersion | None
    after: FileVersion | None
    needs_no_read: bool
    """Whether nothing in the new content came from the earlier content."""
    is_undone: bool


def require_seen(
    tool_env: ToolEnvironment, author: CallAuthor, name: str, now: FileVersion
) -> None:
    """Raises ToolError if the file has changed since the agent last knew its content."""
    if what := _unseen(tool_env, author, name, now):
        raise ToolError(f"Nothing was written, because {name} {what}. {_advice(author, name)}")


@asynccontextmanager
async def answering(
    tool_env: ToolEnvironment, author: CallAuthor, script: str, journal: Path
) -> AsyncIterator[None]:
    """Answers a command's supervisor, which asks before it lets a file be overwritten."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            if (name := json.loads(await reader.readline())) is None:
                found: object = await asyncio.to_thread(_known_files, tool_env, author, script)
            else:
                found = await asyncio.to_thread(_why_not_overwrite, tool_env, author, name)
            writer.write(f"{json.dumps(found)}\n".encode())

    folder = os.open(journal, os.O_PATH | os.O_DIRECTORY)
    try:
        with closing(await asyncio.start_unix_server(answer, WORKER_SOCKET.format(folder=folder))):
            yield
    finally:
        os.close(folder)


def _known_files(tool_env: ToolEnvironment, author: CallAuthor, script: str) -> list[str]:
    """Returns the path keys of the files that the agent has read, or that its script names.

    A file that only an earlier command wrote counts only if it is named. Otherwise a build would be
    stopped at each product that the owner has built again.
    """

    def read(db: Session) -> set[str]:
        snapshots = runs.snapshots(db, RunId(tool_env.run_id))
        keys = {key for each in snapshots for key in each.memory.get(SOURCE_FILES, {})}
        agent = db.get(TranscriptRow, author.transcript_id)
        while agent:
            keys.update(file_reads.keys(db, agent.id))
            agent = db.get(TranscriptRow, agent.parent_id) if agent.parent_id else None
        return keys

    top = workspace_paths.root(tool_env)
    named = {path_key(os.path.relpath(top / word, top)) for word in path_words.candidates(script)}
    return [*tool_env.require_store().read_now(read), *named]


def _why_not_overwrite(tool_env: ToolEnvironment, author: CallAuthor, name: str) -> str | None:
    top = workspace_paths.root(tool_env)
    try:
        with (
            disk.parent_of(top, top / name) as folder,
            disk.open_in(folder, Path(name).name) as file,
        ):
            status = os.fstat(file.fileno())
            content = digest_of(file) if status.st_size <= _LARGEST_HASHED else None
    except OSError:
        return None
    now = FileVersion(stat.S_IFREG, status.st_size, status.st_mtime_ns, content)
    if what := _unseen(tool_env, author, name, now):
        return f"{name} was not overwritten, because it {what}. {_advice(author, name)}"
    return None


def _unseen(
    tool_env: ToolEnvironment, author: CallAuthor, name: str, now: FileVersion
) -> str | None:
    store = tool_env.require_store()
    read, calls = store.read_now(_history, tool_env, author, name, now)
    changes = [change for call in calls for change in _changes_by(tool_env, call, name, read)]
    in_effect = [change for change in changes if not change.is_undone]
    if not (read or in_effect):
        return None
    known = [_file(read.digest) if read else in_effect[0].before]
    for change in in_effect:
        if change.needs_no_read or _is_among(change.before, known):
            known.append(change.after)
    for change in reversed(changes):
        if change.is_undone and _is_among(change.after, known):
            known.append(change.before)
    if _is_among(now, known):
        return None
    is_new = read is not None and read.digest is None and not in_effect
    return "was created after you looked for it" if is_new else "has changed since you saw it"


def shown_by_cat(tool_env: ToolEnvironment, script: str, output: str) -> dict[str, str | None]:
    """Returns the files that the script names after `cat` and whose whole text is in its output."""
    if "cat" not in script:
        return {}
    commands = (command.text for command in parser.commands(script))
    operands = [command[4:] for command in commands if command.startswith("cat ")]
    # The words have lost their quotes, so all of them together may be one name.
    given = dict.fromkeys(name for each in operands for name in (each, *each.split()))
    shown: dict[str, str | None] = {}
    output = "\n".join(output.splitlines())
    for path in list(given)[:_MOST_SHOWN]:
        with suppress(OSError, ToolError):
            folder = folder_of(tool_env)
            data = folder.read(name := folder.locate(path), text.LARGEST_SHOWN)
            content = text.shown(data)
            if content and "\n".join(run_masker(tool_env).text(content).splitlines()) in output:
                shown[name] = digest(data)
    return shown


def _advice(author: CallAuthor, name: str) -> str:
    if not author.tools:  # This is a staged write, which the model can no longer correct.
        return "Run it again, to work from the file as it is now."
    keep = "and keep those changes in what you write."
    if "read_file" in author.tools:
        return f"Read it again, {keep}"
    if "terminal" in author.tools:
        return f"Read it again with `cat {shlex.quote(name)}`, {keep}"
    instead = "Change it with `patch`" if "patch" in author.tools else "Leave it as it is"
    return f"You have no tool to read it. {instead}, or write to another file and say so."


def _history(
    db: Session, tool_env: ToolEnvironment, author: CallAuthor, name: str, now: FileVersion
) -> tuple[_Read | None, Sequence[EffectRow]]:
    """Returns the agent's last read of the file, and its calls that may have changed it.

    The calls are oldest first.
    """
    agent, before = db.get_one(TranscriptRow, author.transcript_id), author.step
    agents = [agent.id]
    # A sub-agent that has not read the file works from what its parent told it.
    while not (row := file_reads.latest(db, agent, name, before)) and agent.parent_id:
        agent, before = db.get_one(TranscriptRow, agent.parent_id), sys.maxsize
        agents.append(agent.id)
    read = _Read(row.digest, row.created_at) if row else _in_sources(db, tool_env, name)
    if read and read.digest == now.content:
        return read, []
    query = select(EffectRow).where(
        col(EffectRow.transcript_id).in_([*agents, *_fork_origins(db, tool_env)]),
        EffectRow.role == EffectRole.CALL,
        col(EffectRow.state).in_(_HAPPENED),
        or_(name == _PATH, _RECORD.is_not(None)),
    )
    return read, db.exec(query.order_by(col(EffectRow.claimed_at))).all()


def _fork_origins(db: Session, tool_env: ToolEnvironment) -> Iterator[TranscriptId]:
    """Yields the transcripts of the runs that this one was forked from.

    A fork is another try at the same work, and may replace what the earlier try wrote.
    """
    run = db.get(RunRow, tool_env.run_id)
    while run and run.forked_from and (run := db.get(RunRow, run.forked_from)):
        yield transcript.transcript_of(run)


def _in_sources(db: Session, tool_env: ToolEnvironment, name: str) -> _Read | None:
    """Returns the read of this file by a `file` source, if there was one.

    Sources are read on this machine, so they do not count when the file tools work on another.
    """
    if not (tool_env.contract and tool_env.contract.sources) or remote_folder(tool_env):
        return None
    snapshots, key = runs.snapshots(db, RunId(tool_env.run_id)), path_key(name)
    for source, snapshot in zip(tool_env.contract.sources, snapshots, strict=False):
        if not isinstance(source, FileSource):
            continue
        if found := snapshot.memory.get(SOURCE_FILES, {}).get(key):
            return _Read(found)
        if MISSING in (snapshot.error or ""):
            with suppress(PerdureError, ToolError):
                given = fill_path(
                    source.file, {"input": tool_env.inputs, "run": tool_env.run_id}
                ).path
                if name == workspace_paths.relative(
                    tool_env, workspace_paths.resolve_typed(tool_env, str(given))
                ):
                    return _Read(None)
    return None


def _changes_by(
    tool_env: ToolEnvironment, call: EffectRow, name: str, read: _Read | None
) -> Iterator[_OwnChange]:
    prepared, is_undone = call.prepared, not call.state.stands
    is_earlier = read and read.at and call.claimed_at and call.claimed_at < read.at
    if is_earlier and not (is_undone or prepared.get("process")):
        return
    if "record" not in prepared:
        before, after = _file(prepared.get("before")), _file(prepared.get("after"))
        yield _OwnChange(before, after, call.tool == "write_file", is_undone)
        return
    # With its undo data gone, a command's change counts as somebody else's.
    with suppress(OSError, ValueError, EOFError):
        for record in reversed(
            storage.read_records(tool_env.settings, call.run_id, prepared["record"])
        ):
            for change in record.changes:
                if change.path == name and change.is_certain:
                    is_new = change.before is None or change.moved_to not in (None, name)
                    yield _OwnChange(change.before, change.after, is_new, is_undone)


def _file(content: str | None) -> FileVersion | None:
    return FileVersion(stat.S_IFREG, content=content) if content else None


def _is_among(version: FileVersion | None, known: list[FileVersion | None]) -> bool:
    def is_same(other: FileVersion | None) -> bool:
        if version is None or other is None:
            return version is other
        if version.content and other.content:
            return version.content == other.content
        is_same_size = version.size == other.size
        return is_same_size and other.modified is not None and version.modified == other.modified

    return any(map(is_same, known))
