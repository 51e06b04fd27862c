"""One run of a contract from start to reward, with nobody to ask."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

from sqlmodel import Session

from perdure.api.results import Rollout, Run
from perdure.client import Client
from perdure.client.runs.trials import Trials, contract_of, in_workspace
from perdure.client.validation.preflight import CheckedContract
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.extras.trajectories import examples, formats
from perdure.extras.trajectories.examples import masker_for
from perdure.extras.trajectories.rewards import reward_of
from perdure.store import runs, transcript
from perdure.store.tables import TranscriptRow

LARGEST_COPY = 1024**3
_NOBODY = "Nobody is here to answer."
_SECONDS_TO_STOP = 30


async def rollout(
    client: Client,
    checked: CheckedContract,
    inputs: JsonObject,
    get_run: Callable[[str], Awaitable[Run]],
    *,
    scratch: bool,
    dry_run: bool,
) -> Rollout:
    """The work behind `AsyncPerdure.rollout`."""
    if checked.contract.steps:
        raise UsageError("This contract has fixed steps, and no model to try.", "Use `start`.")
    folder = checked.file.workspace
    async with (
        _scratch_copy(folder, client.settings.home) if scratch else nullcontext(folder) as workspace
    ):
        run_id = await _play(client, in_workspace(checked, workspace), inputs, dry_run=dry_run)
        return await client.store.read(_result, client.settings, await get_run(run_id))


async def _play(
    client: Client, checked: CheckedContract, inputs: JsonObject, *, dry_run: bool
) -> RunId:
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
    return run_id


@asynccontextmanager
async def _scratch_copy(folder: Path, home: Path) -> AsyncIterator[Path]:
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


def _result(db: Session, settings: Settings, ended: Run) -> Rollout:
    run = runs.get(db, RunId(ended.id))
    reward, masker = reward_of(db, run), masker_for(settings, run, contract_of(db, run))
    # A run that ended before its first prompt has no transcript.
    row = db.get(TranscriptRow, transcript.transcript_of(run))
    whole = formats.masked(examples.uncompressed(db, row), masker) if row else None
    parts = examples.examples(db, row) if row else ()
    return Rollout(
        run=ended,
        reward=reward.score,
        verified=reward.verified,
        messages=formats.openai_messages(whole) if whole else [],
        tools=formats.openai_tools(whole) if whole else [],
        examples=[formats.openai(formats.masked(each, masker)) for each in parts],
    )
