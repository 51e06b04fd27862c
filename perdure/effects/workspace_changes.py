"""Reads what a run's calls changed in its workspace, in any process. This does blocking I/O."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

from perdure.core.states import EffectState
from perdure.effects import ledger, receipts
from perdure.store.tables import EffectRow
from perdure.tools import tool_names
from perdure.tools.base import Invocation, Tool, ToolEnvironment, ToolError, UndoKind
from perdure.tools.contract_commands.check_tool import CheckChanges
from perdure.tools.files.edits import FileEdit
from perdure.tools.sensitive.commands import ARGUMENT as SENSITIVE_FILES
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.background import Processes
from perdure.tools.shell.terminal import CommandTool
from perdure.tools.workspace.changes import finalize, net_changes, storage
from perdure.tools.workspace.changes.generated import generated_folders, own_work_first
from perdure.tools.workspace.changes.items import named
from perdure.tools.workspace.changes.record import ChangeRecord
from perdure.tools.workspace.worktrees.branch import Branch


@dataclass
class CallRecords:
    records: list[ChangeRecord] = field(default_factory=list)
    """Newest first."""
    problem: str | None = None
    """Why its changes are not known."""
    is_running: bool = False


@dataclass
class ChangeHistory:
    steps: list[net_changes.Step] = field(default_factory=list)
    """Oldest first."""
    notes: list[str] = field(default_factory=list)
    """Notes on what may be missing from `steps`."""
    warnings: list[str] = field(default_factory=list)
    """Protected files that a command was refused, or that changed while one ran."""


def has_records(effect: EffectRow) -> bool:
    """Whether it is a command or a file tool's call that got as far as its claim."""
    is_call = effect.undoes is None and effect.repeat_of is None and bool(effect.prepared)
    return is_call and isinstance(own_tool(effect), CommandTool | FileEdit)


def is_branch(effect: EffectRow) -> bool:
    return effect.tool == Branch.spec.name


def is_check(effect: EffectRow) -> bool:
    return isinstance(own_tool(effect), CheckChanges)


def own_tool(effect: EffectRow) -> Tool | None:
    """The effect's tool, if that is one of Perdure's."""
    return _tools().get(effect.tool)


@cache
def _tools() -> dict[str, Tool]:
    return {
        **tool_names.built_ins(),
        **{tool.spec.name: tool for tool in (Branch(), CheckChanges())},
    }


def authorship(tool_env: ToolEnvironment, rows: Sequence[EffectRow]) -> Callable[[str], bool]:
    """Tells whether these calls wrote a file of the workspace.

    An action or the like leaves no record, so a file that changed while one ran counts as its own.
    """
    recorded = {net.path for net in net_changes.net_changes(history(tool_env, rows).steps)}
    unrecorded = [
        (int(each.claimed_at.timestamp()), each.settled_at.timestamp())  # Some disks keep seconds.
        for each in rows
        if each.claimed_at and each.settled_at and not has_records(each)
    ]

    def is_own(path: str) -> bool:
        changed = (tool_env.workspace / path).stat().st_mtime
        return path in recorded or any(began <= changed <= ended for began, ended in unrecorded)

    return is_own


def changed_paths(tool_env: ToolEnvironment, rows: Sequence[EffectRow]) -> list[str]:
    changes = net_changes.net_changes(history(tool_env, rows).steps)
    paths = {path for net in changes for path in (net.old_path, net.path)}
    # Installed packages come with tests of their own. Such a folder is named once, with a slash.
    generated = generated_folders(paths)
    return own_work_first({f"{generated[p]}/" if p in generated else p for p in paths})


def read(tool_env: ToolEnvironment, effect: EffectRow) -> CallRecords:
    prepared = effect.prepared
    tool = _tools()[effect.tool]
    process = Processes(tool_env).get(prepared["process"]) if "process" in prepared else None
    is_claimed = effect.state is EffectState.STARTED and not ledger.holder_is_gone(effect)
    is_running = isinstance(tool, CommandTool) and (
        is_claimed or bool(process and not process.ending)
    )
    if is_running and prepared.get("supervised"):
        # Not `records`, which would seal the journal of a supervisor that is only just starting.
        where = tool_env.settings, storage.run_name(tool_env), prepared["record"]
        so_far = finalize.unfinished(*where) + storage.read_records(*where)
        return CallRecords(so_far, is_running=True)
    if is_running and prepared.get("record"):
        return CallRecords(problem="It is still running, and has no supervisor.", is_running=True)
    call = Invocation(tool_env, effect.arguments, prepared=prepared, effect_id=effect.id)
    try:
        return CallRecords(tool.records(call, effect.receipt))
    except ToolError as error:
        return CallRecords(problem=str(error))


def history(tool_env: ToolEnvironment, rows: Sequence[EffectRow]) -> ChangeHistory:
    """The changes of all the run's calls that happened, whether or not they were undone since."""
    found, labels = ChangeHistory(), receipts.labels(rows)
    for effect in filter(has_records, rows):
        happened = ledger.needs_undo(effect) or ledger.is_undone(effect)
        if not (happened or (effect.state.is_unsettled and effect.undo == UndoKind.WORKSPACE)):
            continue
        label, own = labels[effect.id], read(tool_env, effect)
        found.steps += [(record, effect.changes) for record in reversed(own.records)]
        if own.problem and effect.changes:
            found.steps.append((net_changes.names_only(effect.changes), effect.changes))
        if own.is_running:
            found.notes.append(f"`{label}` is still running, and may change more.")
        elif own.problem:
            found.notes.append(f"What `{label}` changed is not fully known. {own.problem}")
        if any(r.changes or r.git for r in own.records) or not _was_approved_later(effect, rows):
            found.warnings += warnings(tool_env, effect, label)
    return _without_ignored(tool_env, found)


def stated_encodings(rows: Iterable[EffectRow]) -> dict[str, str]:
    """By path, the encoding that a file tool's call named."""
    named = (each for each in rows if has_records(each) and each.arguments.get("encoding"))
    return {path: each.arguments["encoding"] for each in named for path in each.changes}


def _was_approved_later(effect: EffectRow, rows: Sequence[EffectRow]) -> bool:
    """Whether a command that lacked a sensitive file has run again, with approval for it."""
    if not effect.is_error or (effect.receipt or {}).get("hosts", True):
        return False
    return any(
        each.position > effect.position
        and each.state is not EffectState.DENIED
        and SENSITIVE_FILES in each.arguments
        and all(each.arguments.get(n) == effect.arguments.get(n) for n in ("command", "code"))
        for each in rows
    )


def _without_ignored(tool_env: ToolEnvironment, found: ChangeHistory) -> ChangeHistory:
    """Drops the changes that git ignores from a worktree run, since its branch lacks them."""
    if not (worktree := tool_env.worktree):
        return found
    ignored = {
        os.path.relpath(worktree.top / p, tool_env.workspace) for p in worktree.read().ignored
    }
    left_out: set[str] = set()
    for record, _ in found.steps if ignored else ():
        kept = []
        for change in record.changes:
            matches = ignored.intersection(accumulate(change.path.split("/"), "{}/{}".format))
            left_out |= matches
            kept += [] if matches else [change]
        record.changes = kept
    if left_out:
        found.notes.append(f"Not on the branch, as git ignores them: {named(sorted(left_out))}.")
    return found


def warnings(tool_env: ToolEnvironment, effect: EffectRow, label: str) -> list[str]:
    name = effect.prepared.get("record")
    texts = finalize.warnings(tool_env.settings, effect.run_id, name) if name else []
    return [run_masker(tool_env).text(f"`{label}`: {text}") for text in texts]
