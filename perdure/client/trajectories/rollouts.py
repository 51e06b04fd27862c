"""One run of a contract from start to reward, with nobody to ask."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session

from perdure.client import Client
from perdure.client.trajectories import examples, formats
from perdure.client.trajectories.examples import Example, contract_of, masker_for
from perdure.client.trajectories.rewards import Reward, reward_of
from perdure.client.trajectories.trials import Trials
from perdure.client.validation.preflight import CheckedContract
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.store import runs, transcript
from perdure.store.tables import TranscriptRow

LARGEST_COPY = 1024**3
_NOBODY = "Nobody is here to answer."
_SECONDS_TO_STOP = 30


@dataclass(frozen=True)
class RolloutResult:
    run: RunId
    reward: Reward
    whole: Example | None
    """None if the run ended before it had a brief."""
    parts: list[Example]


async def play(
    client: Client, checked: CheckedContract, inputs: JsonObject, *, dry_run: bool
) -> RolloutResult:
    if checked.contract.steps:
        raise UsageError("This contract has fixed steps, and no model to try.", "Use `start`.")
    starting = asyncio.ensure_future(Trials(client).rollout(checked, inputs, dry_run=dry_run))
    try:
        run_id = await asyncio.shield(starting)
        await _run_to_end(client, run_id)
    except asyncio.CancelledError:  # It must not go on spending, in a workspace that is gone.
        with suppress(UsageError, TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_STOP):
                await client.runs.cancel(await starting)
                await _run_to_end(client, await starting)
        raise
    return await client.store.read(_played, client.settings, run_id)


@asynccontextmanager
async def scratch_copy(folder: Path, home: Path) -> AsyncIterator[Path]:
    holder = tempfile.TemporaryDirectory(prefix="perdure-rollout-", ignore_cleanup_errors=True)
    try:
        copy = Path(holder.name).resolve() / (folder.name or "workspace")
        await asyncio.to_thread(_copy, folder, copy, {home, copy.parent})
        yield copy
    finally:
        await asyncio.to_thread(holder.cleanup)


def _copy(folder: Path, copy: Path, never: set[Path]) -> None:
    bytes_left = LARGEST_COPY

    def left_out(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        return [p.name for p in paths if p in never or p.is_socket() or p.is_fifo()]

    def copy_file(source: str, target: str) -> None:
        nonlocal bytes_left
        if (bytes_left := bytes_left - Path(source).stat().st_size) < 0:
            raise UsageError(f"{folder} holds over 1 GB, too much to copy.", "Give a `workspace`.")
        shutil.copy2(source, target)

    try:
        shutil.copytree(folder, copy, symlinks=True, ignore=left_out, copy_function=copy_file)
    except OSError as error:
        raise UsageError(f"{folder} cannot be copied: {str(error)[:500]}") from None


async def _run_to_end(client: Client, run_id: RunId) -> None:
    async for update in client.runs.follow(run_id):
        with suppress(UsageError):  # Someone has answered, or it has ended, since the update.
            if update.doubts or not all(asked.may_answer for asked in update.approvals):
                await client.runs.cancel(run_id)
            for asked in update.approvals:
                await client.approvals.answer(asked.id, approved=False, why=_NOBODY)


def _played(db: Session, settings: Settings, run_id: RunId) -> RolloutResult:
    run = runs.get(db, run_id)
    reward, masker = reward_of(db, run), masker_for(settings, run, contract_of(db, run))
    if (row := db.get(TranscriptRow, transcript.transcript_of(run))) is None:
        return RolloutResult(run_id, reward, None, [])
    parts = [formats.masked(each, masker) for each in examples.examples(db, row)]
    return RolloutResult(
        run_id, reward, formats.masked(examples.uncompressed(db, row), masker), parts
    )
