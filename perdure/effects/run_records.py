"""Reads what a run's calls changed in its workspace, in any process. Everything blocks."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate

from perdure.core.states import EffectState
from perdure.effects import ledger, receipts
from perdure.store.tables import Effect
from perdure.tools import registry
from perdure.tools.background import Processes
from perdure.tools.base import Call, Place, Tool, ToolError, Undo
from perdure.tools.changes import net_changes, sealing, storage
from perdure.tools.changes.generated import generated_folders, own_work_first
from perdure.tools.changes.items import named
from perdure.tools.changes.record import Record
from perdure.tools.contract_commands.check_tool import CheckChanges
from perdure.tools.edits import FileEdit
from perdure.tools.sensitive.commands import ARGUMENT as SENSITIVE_FILES
from perdure.tools.terminal import Command
from perdure.tools.worktrees.branch import Branch


@dataclass
class CallRecords:
    records: list[Record] = field(default_factory=list)
    """Newest first."""
    problem: str | None = None
    """Why its changes are not known."""
    is_running: bool = False


@dataclass
class History:
    steps: list[net_changes.Step] = field(default_factory=list)
    """Oldest first."""
    notes: list[str] = field(default_factory=list)
    """What the steps may lack."""
    warnings: list[str] = field(default_factory=list)
    """Protected files that a command was refused, or that changed while one ran."""


def has_records(effect: Effect) -> bool:
    """Whether it is a command or a file tool's call that got as far as its claim."""
    is_call = effect.undoes is None and effect.repeat_of is None and bool(effect.prepared)
    return is_call and isinstance(own_tool(effect), Command | FileEdit)


def is_branch(effect: Effect) -> bool:
    return effect.tool == Branch.spec.name


def is_check(effect: Effect) -> bool:
    return isinstance(own_tool(effect), CheckChanges)


def own_tool(effect: Effect) -> Tool | None:
    """The effect's tool, if that is one of Perdure's."""
    return _tools().get(effect.tool)


@cache
def _tools() -> dict[str, Tool]:
    return {**registry.built_ins(), **{tool.spec.name: tool for tool in (Branch(), CheckChanges())}}


def changed_paths(place: Place, rows: Sequence[Effect]) -> list[str]:
    changes = net_changes.net_changes(history(place, rows).steps)
    paths = {path for net in changes for path in (net.old_path, net.path)}
    # Installed packages come with tests of their own. Such a folder is named once, with a slash.
    generated = generated_folders(paths)
    return own_work_first({f"{generated[p]}/" if p in generated else p for p in paths})


def read(place: Place, effect: Effect) -> CallRecords:
    prepared = effect.prepared
    tool = _tools()[effect.tool]
    process = Processes(place).get(prepared["process"]) if "process" in prepared else None
    is_claimed = effect.state is EffectState.STARTED and not ledger.holder_is_gone(effect)
    is_running = isinstance(tool, Command) and (is_claimed or bool(process and not process.ending))
    if is_running and prepared.get("supervised"):
        # Not `records`, which would seal the journal of a supervisor that is only just starting.
        where = place.settings, storage.run_name(place), prepared["record"]
        so_far = sealing.unfinished(*where) + storage.read_records(*where)
        return CallRecords(so_far, is_running=True)
    if is_running and prepared.get("record"):
        return CallRecords(problem="It is still running, and has no supervisor.", is_running=True)
    call = Call(place, effect.arguments, prepared=prepared, effect_id=effect.id)
    try:
        return CallRecords(tool.records(call, effect.receipt))
    except ToolError as error:
        return CallRecords(problem=str(error))


def history(place: Place, rows: Sequence[Effect]) -> History:
    """Of all the run's calls that happened, whether or not they were undone since."""
    found, labels = History(), receipts.labels(rows)
    for effect in filter(has_records, rows):
        happened = ledger.needs_undo(effect) or ledger.is_undone(effect)
        if not (happened or (effect.state.is_unsettled and effect.undo == Undo.WORKSPACE)):
            continue
        label, own = labels[effect.id], read(place, effect)
        found.steps += [(record, effect.changes) for record in reversed(own.records)]
        if own.problem and effect.changes:
            found.steps.append((net_changes.names_only(effect.changes), effect.changes))
        if own.is_running:
            found.notes.append(f"`{label}` is still running, and may change more.")
        elif own.problem:
            found.notes.append(f"What `{label}` changed is not fully known. {own.problem}")
        if any(r.changes or r.git for r in own.records) or not _was_approved_later(effect, rows):
            found.warnings += warnings(place, effect, label)
    return _without_ignored(place, found)


def _was_approved_later(effect: Effect, rows: Sequence[Effect]) -> bool:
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


def _without_ignored(place: Place, found: History) -> History:
    """What a worktree's run leaves is its branch, which lacks the files that git ignores."""
    if not (worktree := place.worktree):
        return found
    ignored = {os.path.relpath(worktree.top / p, place.workspace) for p in worktree.read().ignored}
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


def warnings(place: Place, effect: Effect, label: str) -> list[str]:
    name = effect.prepared.get("record")
    texts = sealing.warnings(place.settings, effect.run_id, name) if name else []
    return [place.masker().text(f"`{label}`: {text}") for text in texts]
