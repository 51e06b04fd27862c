"""The `file` check: this run wrote the file, and it holds what it should."""

import os
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from perdure.channels.paths import fill_path, locate_output
from perdure.contracts.checks import FileCheck
from perdure.contracts.sources import MISSING
from perdure.core.disk import real
from perdure.core.problems import counted
from perdure.sources.file import Unreadable, status_of, text_of
from perdure.tools.backends.folders import LARGEST_EDIT, RemoteFolder, remote_folder
from perdure.tools.sandbox import supervision
from perdure.tools.shell.background import Processes
from perdure.tools.workspace.changes import finalize, storage
from perdure.tools.workspace.changes.comparison import UNSUPERVISED
from perdure.verifiers import expectations, schema
from perdure.verifiers.base import CheckResult, RunWork, failed

_TICK = 0.05
"""Seconds by which a file's time may lag, since the kernel stamps it from a coarse clock."""
_WHOLE_SECONDS = 2
"""The same lag on a file system that keeps no fractions of a second."""


def verify(check: FileCheck, work: RunWork) -> CheckResult:
    filled = fill_path(check.file, work.values)
    name = filled.path
    if work.dry_run:
        return CheckResult(None, f"{name} was not checked, because a dry run writes no files.")
    if not name.is_absolute() and (folder := remote_folder(work.tool_env)):
        return _verify_remote(check, folder, folder.locate(str(name)), work)
    path = locate_output(filled, work.tool_env.workspace, work.tool_env.settings.home)
    try:
        status = status_of(path)
    except Unreadable as why:
        others = ", ".join(sorted(work.written)[:10])
        hint = f"\nThis run changed: {others}." if others else ""
        state = "was not written" if str(why) == MISSING else why
        return CheckResult(False, f"{name} {state}.\nThis run must write it.{hint}")
    problems = _content_problems(check, path, status, work)
    if not _was_written(path, status, work):
        changed = f"{datetime.fromtimestamp(status.st_mtime, UTC):%Y-%m-%d %H:%M:%S} UTC"
        stale = f"It was last changed at {changed}. Write it anew: an earlier file does not count."
        return failed(f"{name} exists, but this run did not write it.", [stale, *problems])
    if problems:
        return failed(f"{name} was written, but is not as expected.", problems)
    size = counted(status.st_size, "byte")
    return CheckResult(True, f"This run wrote {name} ({size}).{expectations.all_met(check)}")


def _verify_remote(check: FileCheck, folder: RemoteFolder, name: str, work: RunWork) -> CheckResult:
    where = f"{name} on `{work.tool_env.sandbox}`"
    try:
        data, spans = folder.read_with_times(name, LARGEST_EDIT)
    except OSError as error:
        return CheckResult(
            False, f"{where} cannot be read: {error.strerror}. This run must write it."
        )
    with tempfile.TemporaryDirectory() as scratch:
        (copy := Path(scratch, Path(name).name)).write_bytes(data)
        problems = _content_problems(check, copy, copy.stat(), work)
    is_recent = any(
        start <= latest + _TICK and earliest <= end
        for earliest, latest in spans
        for start, end in _windows(work)
    )
    if name not in work.written and not is_recent:
        return failed(f"{where} exists, but this run did not write it.", problems)
    if problems:
        return failed(f"{where} was written, but is not as expected.", problems)
    size = counted(len(data), "byte")
    return CheckResult(True, f"This run wrote {where} ({size}).{expectations.all_met(check)}")


def _content_problems(
    check: FileCheck, path: Path, status: os.stat_result, work: RunWork
) -> list[str]:
    try:
        text = text_of(path, work.tool_env)
    except Unreadable as why:
        if expectations.count(check):
            return [f"Its content cannot be checked: it {why}."]
        # An archive or a picture is a fine outcome.
        return [] if status.st_size else ["It is empty."]
    problems = [] if text.strip() else ["It is empty."]
    problems += expectations.unmet(check, text, work)
    if check.schema is not None:
        problems += schema.violations(check.schema, text, work, is_yaml=schema.is_yaml_name(path))
    return problems


def _was_written(path: Path, status: os.stat_result, work: RunWork) -> bool:
    top = real(work.tool_env.workspace)
    if path.is_relative_to(top):
        name = path.relative_to(top).as_posix()
        if (name in work.written and name not in work.recorded) or _is_in_records(name, work):
            return True
    # `mv`, `cp -p` and `tar` keep the old mtime, and only the ctime shows their work.
    lag = _WHOLE_SECONDS if status.st_ctime.is_integer() else _TICK
    return any(
        start - lag <= stamp <= end + _TICK
        for stamp in (status.st_mtime, status.st_ctime)
        for start, end in _windows(work)
    )


def _is_in_records(name: str, work: RunWork) -> bool:
    """Whether a supervised command wrote the file, and no later one removed it."""
    settings = work.tool_env.settings
    # Journals are read first, so that one which is finalized meanwhile is among the records.
    unsealed = finalize.changes_so_far(settings, work.run_id)
    records = storage.read_records(settings, work.run_id, "*")
    records.sort(key=lambda record: int(record.name.rpartition(".")[2]))
    exact = (record for record in records if record.why_uncertain != UNSUPERVISED)
    changes = [*(change for record in exact for change in record.changes), *unsealed]
    last = next((change for change in reversed(changes) if change.path == name), None)
    return last is not None and (last.is_pending or last.after is not None)


def _windows(work: RunWork) -> list[tuple[float, float]]:
    """Returns the periods in which commands ran that leave no exact record.

    A background command goes on writing after its call.
    """
    started = Processes(work.tool_env).all()
    if started and supervision.is_supervised(work.tool_env):
        started = []
    running = [(each.started, each.ended or time.time()) for each in started]
    return [*((start.timestamp(), end.timestamp()) for start, end in work.windows), *running]
