"""Finds the sensitive files that a run or a conversation created. They hold no secret from it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from sqlmodel import Session, col, select

from perdure.core.states import EffectRole, EffectState
from perdure.store.tables import EffectRow, RunRow
from perdure.tools.backends.folders import content, digest, folder_of
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.sensitive.names import kind_of
from perdure.tools.workspace.changes import storage
from perdure.tools.workspace.changes.record import FileVersion

_MOST_CACHED = 10_000
_Json = Mapping[str, Any]


class _Write(NamedTuple):
    name: str
    is_new: bool
    after: FileVersion | None


_of_commands: dict[tuple[Path, str, str], list[_Write]] = {}
"""The writes of ended commands. They are cached, since their records are large and never change."""


def names(tool_env: ToolEnvironment) -> set[str]:
    """Returns the sensitive files that the run created, and that still hold what it last wrote.

    This does blocking I/O.
    """
    if tool_env.store is None:
        return set()
    left: dict[str, FileVersion] = {}
    real: set[str] = set()
    """Files that may hold real secrets, even if they come back as new, as from `git stash pop`."""
    for run_id, arguments, prepared in tool_env.store.read_now(_calls, tool_env):
        # A command that was given real secrets may have copied them to a new file.
        has_secrets = bool(arguments.get("sensitive_files"))
        for name, is_new, after in _writes(tool_env, run_id, prepared):
            is_own = is_new or (name in left and _continues(left[name], prepared))
            left.pop(name, None)
            real |= {name} if has_secrets else set()
            if after and is_own and name not in real:
                left[name] = after
    return {name for name, version in left.items() if _holds(tool_env, name, version)}


def _calls(db: Session, tool_env: ToolEnvironment) -> Sequence[tuple[str, _Json, _Json]]:
    whose = (
        RunRow.session_id == tool_env.session_id
        if tool_env.session_id
        else RunRow.id == tool_env.run_id
    )
    query = (
        select(EffectRow.run_id, EffectRow.arguments, EffectRow.prepared)
        .join(RunRow, col(RunRow.id) == EffectRow.run_id)
        .where(whose, EffectRow.role == EffectRole.CALL, EffectRow.state == EffectState.DONE)
    )
    return db.exec(query.order_by(col(EffectRow.claimed_at))).all()


def _writes(tool_env: ToolEnvironment, run_id: str, prepared: _Json) -> Iterator[_Write]:
    if "new_folders" in prepared and kind_of(f"/{prepared['path']}", ""):
        after = FileVersion(0, content=prepared["after"])
        yield _Write(prepared["path"], prepared["before"] is None, after)
    elif prepared.get("supervised") and prepared.get("record"):
        key = tool_env.settings.home, run_id, prepared["record"]
        if (writes := _of_commands.get(key)) is None:
            writes = list(_recorded(tool_env, run_id, prepared["record"]))
            if len(_of_commands) >= _MOST_CACHED:
                _of_commands.clear()
            if not prepared.get("process"):
                _of_commands[key] = writes
        yield from writes


def _recorded(tool_env: ToolEnvironment, run_id: str, record_name: str) -> Iterator[_Write]:
    with suppress(OSError, ValueError, EOFError):
        for record in reversed(storage.read_records(tool_env.settings, run_id, record_name)):
            for change in record.changes:
                if kind_of(f"/{change.path}", ""):
                    after = change.after if change.is_certain else None
                    yield _Write(change.path, change.before is None, after)


def _continues(left: FileVersion, prepared: _Json) -> bool:
    """Whether a call changed the version that the run left.

    A command always did, since it can change only a file that was still the run's own when it
    started.
    """
    return "record" in prepared or prepared["before"] == left.content


def _holds(tool_env: ToolEnvironment, name: str, version: FileVersion) -> bool:
    with suppress(OSError, ToolError):
        return (
            bool(version.content) and digest(content(folder_of(tool_env), name)) == version.content
        )
    return False
