"""Undoes a command that was refused a file which it needed, so that it is not left half done.

The next call of the same command asks for those files. The functions here do blocking I/O.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from perdure.core.ids import derived_id
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.files import workspace_paths
from perdure.tools.sandbox import scratch
from perdure.tools.sandbox.network.needs import Script
from perdure.tools.sensitive import inventory, placeholders
from perdure.tools.shell import parser
from perdure.tools.workspace.changes import storage, undo
from perdure.tools.workspace.changes.finalize import ChangeNote
from perdure.tools.workspace.changes.items import named
from perdure.tools.workspace.changes.record import MOST_NEEDED, ChangeRecord

_FILE = "needed-files.json"


@dataclass(frozen=True)
class RollbackCause:
    text: str
    needed: list[str]
    """The files, relative to the workspace, for which the command needs approval to finish."""
    copies: list[str]
    """The files in which the command stored placeholders."""


def cause(
    tool_env: ToolEnvironment,
    script: Script,
    record: ChangeRecord | None,
    notes: Sequence[ChangeNote],
) -> RollbackCause | None:
    """Returns why the command's changes must be rolled back, if they must."""
    top = workspace_paths.root(tool_env)
    refused = [note.needs for note in notes if note.needs]
    copies = placeholders.stored(tool_env, record) if record else {}
    covered = []
    for paths in copies.values():
        # Among files that look the same once masked, prefer those in a folder that the command
        # names.
        alike = [os.path.relpath(path, top) for path in paths]
        covered += [name for name in alike if name.partition("/")[0] in _text(script)] or alike
    sentences = [f"It needs approval for {named(dict.fromkeys(refused))}."] if refused else []
    if copies:
        real = named(dict.fromkeys(covered)) or "a credential file"
        sentences.append(f"It put placeholders from the masked copy of {real} in {named(copies)}.")
    # Git goes on after a file that it cannot replace, and would leave that one as an edit.
    if record and record.git:
        sentences += [note.text for note in notes if note.needs == ""][:5]
    inside = [name for name in covered if not name.startswith("../")]
    needed = [*dict.fromkeys([*refused, *inside])][:MOST_NEEDED]
    return RollbackCause(" ".join(sentences), needed, [*copies]) if sentences else None


def take_back(tool_env: ToolEnvironment, record: ChangeRecord | None) -> str:
    """Undoes the command, and returns a sentence on the outcome.

    The record of a command that is wholly undone is emptied.
    """
    if record is None:
        return "It changed nothing in the workspace."
    try:
        undo.undo(tool_env, [record])
    except ToolError as error:
        return f"So it was undone, but only in part. {error}"
    storage.empty_record(tool_env.settings, storage.run_name(tool_env), record)
    return "So all that it changed in the workspace was undone."


def remove_copies(
    tool_env: ToolEnvironment, record: ChangeRecord | None, found: RollbackCause
) -> str:
    """Undoes only the files with placeholders, for a background command that was stopped.

    Later commands may have built on its other changes.
    """
    changes = [c for c in record.changes if c.path in found.copies] if record else []
    try:
        done = undo.undo(tool_env, [replace(record, changes=changes, git=[])]) if record else None
    except ToolError as error:
        return f"{error} Its other changes stay."
    return f"{done.text} Its other changes stay." if done and changes else "Its changes stay."


def remember(tool_env: ToolEnvironment, script: Script, needed: Sequence[str]) -> None:
    """Stores the files that the latest command needed.

    Earlier entries are dropped, since any command may have removed their need.
    """
    file = scratch.own_folder(tool_env) / _FILE
    with suppress(OSError):
        file.unlink(missing_ok=True)
        if needed:
            storage.write_durably(file, json.dumps({_key(script): needed}).encode())


def remembered(tool_env: ToolEnvironment, script: Script) -> list[str]:
    with suppress(OSError, ValueError):
        known = json.loads((scratch.own_folder(tool_env) / _FILE).read_bytes())
        return list(known.get(_key(script), ()))
    return []


def to_be_removed(tool_env: ToolEnvironment, script: Script) -> list[str]:
    """Returns the sensitive files in the folders that a plain `rm` names."""
    lines = (
        [each.text.split() for each in parser.commands(script)] if isinstance(script, str) else []
    )
    if any(words[:1] == ["cd"] for words in lines):
        return []
    top = workspace_paths.root(tool_env)
    folders = {top / word for words in lines if words[:1] == ["rm"] for word in words[1:]}
    found = inventory.take(tool_env).files if folders else ()
    inside = (path for path in found if top in path.parents and folders & {*path.parents})
    return sorted(os.path.relpath(path, top) for path in inside)


def _key(script: Script) -> str:
    return derived_id(_text(script))


def _text(script: Script) -> str:
    return script if isinstance(script, str) else script[-1]
