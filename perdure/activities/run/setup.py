"""Prepares a run's workspace: makes its worktree, and runs its `setup` commands."""

import asyncio
from pathlib import Path

from sqlmodel import Session
from temporalio import activity

from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.payloads import ItemRef
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.contracts.model import SetupCommand
from perdure.core.durations import format_duration
from perdure.core.errors import Layer, PerdureError, RunFailure
from perdure.core.ids import RunId
from perdure.effects import lifecycle
from perdure.sources.command import prepare
from perdure.store import events, runs
from perdure.tools.base import ToolError
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.process import OUTPUT_LIMIT, reap_orphans
from perdure.tools.workspace import pins
from perdure.tools.workspace.worktrees import baseline
from perdure.tools.workspace.worktrees.lifecycle import create
from perdure.tools.workspace.worktrees.state import Worktree

_TAIL = 4000


class SetupActivities(ActivityGroup):
    @activity.defn
    async def make_worktree(self, run_id: RunId) -> None:
        context = await self.worker.run_context(run_id)
        if await self.store.read(_has_begun, run_id):
            return
        if worktree := context.tool_env.worktree:
            try:
                await asyncio.to_thread(_create, context, worktree)
            except PerdureError as error:
                raise RunFailure(Layer.CONTRACT, str(error)) from None
            except OSError as error:
                cause = f"A worktree of {worktree.checkout} could not be made: {error}."
                raise RunFailure(Layer.RUNTIME, cause) from None

    @activity.defn
    async def run_setup(self, item: ItemRef) -> None:
        """A command whose worker was killed is run again from its start."""
        if await self.store.read(_has_run, item):
            return
        context = await self.worker.run_context(item.run_id)
        if activity.info().attempt > 1:
            await asyncio.to_thread(reap_orphans, context.tool_env.settings)
        await context.check_pins()
        try:
            problem = await _run(context, context.contract.setup[item.position])
        except (SignInNeeded, TokenUnavailable):
            raise
        except (PerdureError, ToolError) as error:
            problem = f"could not be started. {error}"
        await self.store.write(_record_setup, context, item, problem)
        lifecycle.require_open(await self.store.read(runs.get, context.run_id))


def begin_work(context: RunContext, worktree: Worktree) -> None:
    """Records the worktree's state, so later changes are the run's. Blocks, raises RunFailure."""
    state = worktree.read()
    if state.has_ended or baseline.read(worktree) is not None:
        return
    for path in _scripts(context, worktree):
        if not (path.exists() or context.dry_run):
            raise _not_committed(worktree, path)
    found = pins.pins_for(context.contract, context.folder, worktree.workspace)
    state.pins = {path: digest for path, digest in found.items() if path not in context.pins}
    worktree.write(state)
    baseline.take(worktree)


def _create(context: RunContext, worktree: Worktree) -> None:
    """A script that is missing now may be one that `setup` installs."""
    create(worktree)
    present = {str(p): digest for p, digest in _scripts(context, worktree).items() if p.exists()}
    for path in pins.changed(present):
        raise _not_committed(worktree, Path(path))


def _scripts(context: RunContext, worktree: Worktree) -> dict[Path, str]:
    """The copies that commands run, each with the hash that its original was pinned to."""
    used = set(pins.run_by_commands(context.contract, worktree.workspace))
    copies = ((copy, digest) for p, digest in context.pins.items() for copy in worktree.copies([p]))
    return {copy: digest for copy, digest in copies if copy in used}


def _not_committed(worktree: Worktree, copy: Path) -> RunFailure:
    original = worktree.checkout / copy.relative_to(worktree.top)
    return RunFailure(
        Layer.CONTRACT,
        f"The contract runs {original}, which is not committed as it stands. A worktree has only "
        "what is committed, so commit it, or have `setup` make it.",
    )


async def _run(context: RunContext, setup: SetupCommand) -> str | None:
    """Runs the command. If it fails, returns how it ended and the end of its output."""
    tool_env = context.tool_env
    ready = await asyncio.to_thread(prepare, setup, tool_env, context.run_id)
    outcome = await ready.run(setup.timeout.total_seconds(), limit=OUTPUT_LIMIT)
    finished = outcome.finished
    if finished.succeeded:
        return None
    limit = f" of {format_duration(setup.timeout)}" if finished.timed_out else ""
    output = (await asyncio.to_thread(run_masker(tool_env).text, finished.output)).strip()
    cut = "…" if len(output) > _TAIL else ""
    return f"{finished.ending}{limit}.\n{cut}{output[-_TAIL:]}\n{outcome.advice}".strip()


def _has_begun(db: Session, run_id: RunId) -> bool:
    """Whether the run has a result already, as it has after a reset of its workflow."""
    lifecycle.require_open(runs.get(db, run_id))
    return any(event.kind == events.EventKind.RESULT for event in events.after(db, run_id, 0))


def _has_run(db: Session, item: ItemRef) -> bool:
    lifecycle.require_open(runs.get(db, item.run_id))
    return any(e.data.get("setup") == item.position for e in events.after(db, item.run_id, 0))


def _record_setup(db: Session, context: RunContext, item: ItemRef, problem: str | None) -> None:
    runs.lock(db, context.run_id)
    told = {"label": f"setup {item.label}", "text": "", "ok": not problem, "setup": item.position}
    events.add(db, context.run_id, events.EventKind.RESULT, **told)
    if problem:
        message = run_masker(context.tool_env).text(f"The setup command `{item.label}` {problem}")
        lifecycle.fail(db, context.run_id, context.contract, RunFailure(Layer.SOURCE, message))
