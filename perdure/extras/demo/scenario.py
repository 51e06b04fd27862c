"""The demo's two acts: a run that outlives its worker, and a run that is rolled back."""

import asyncio
import hashlib
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perdure import service
from perdure.client import Client
from perdure.client.home import readiness
from perdure.client.runs import views
from perdure.client.runs.views import RunView
from perdure.client.validation import preflight
from perdure.config.settings import Settings
from perdure.core.errors import Layer, PerdureError, UsageError
from perdure.core.ids import EffectId, RunId, short
from perdure.core.states import EffectState, RunStatus
from perdure.service.supervisor.state import ServiceFolder
from perdure.store import effects, events, runs
from perdure.store.tables import EffectRow

NOTES, RELEASE = "release-notes.yaml", "release.yaml"

_SHIPPED = Path(__file__).with_name("files")

Follow = Callable[[RunView], Awaitable[object]]
"""Returns when the run has ended, or when the person has stopped watching."""


@dataclass
class WorkerKill:
    pid: int | None = None
    new_pid: int | None = None
    left_out: str | None = None
    """Why the worker was not killed."""
    claims: dict[EffectId, str | None] = field(default_factory=dict)
    """The effects that were done by then, each with the token of the claim that did it."""


@dataclass(frozen=True)
class LedgerLine:
    id: EffectId
    label: str
    before_kill: bool
    once: bool


@dataclass(frozen=True)
class CrashResult:
    run: RunView
    killed_pid: int | None
    new_pid: int | None
    kill_left_out: str | None
    ledger: list[LedgerLine]
    surprises: list[str]
    """What did not go as expected."""


@dataclass(frozen=True)
class FileLine:
    path: str
    before: str | None
    after: str | None
    """Its SHA-256, or None if there is no such file."""


@dataclass(frozen=True)
class RollbackResult:
    run: RunView
    files: list[FileLine]
    """Those that the run changed, and any other that differs."""
    surprises: list[str]


def why_scripted(settings: Settings) -> str | None:
    """Why the demo must use a scripted model, or None if the configured one will do."""
    settings.config()  # Raises for a broken file, which would stop a scripted run too.
    try:
        model = readiness.default_model(settings)
    except UsageError as error:
        return error.cause
    if model is None:
        return readiness.how_to_set_a_model(settings).why
    if model.scripted:
        return "The configured model is a script for another contract."
    missing = model.missing_credentials(settings)
    return f"{model.name} cannot be called: {missing}" if missing else None


class Demo:
    def __init__(self, client: Client, follow: Follow, *, scripted: bool) -> None:
        self._client, self._follow, self._scripted = client, follow, scripted
        self.folder = _scratch_copy()

    async def crash(self) -> CrashResult:
        run, kill = await self._start(NOTES), WorkerKill()
        killing = asyncio.create_task(self._kill_in_mid_run(run.id, kill))
        following = asyncio.ensure_future(self._follow(run))
        try:
            # If no worker comes back, the run would be followed for ever.
            for first in asyncio.as_completed([killing, following]):
                await first
                if following.done():
                    run = await self._ended(run)
        finally:
            killing.cancel()
            following.cancel()
        rows = await self._client.store.read(effects.of_run, run.id)
        ledger = [_ledger_line(row, kill) for row in rows if _may_have_happened(row)]
        surprises = list(_crash_surprises(run, kill, ledger))
        return CrashResult(run, kill.pid, kill.new_pid, kill.left_out, ledger, surprises)

    async def rollback(self) -> RollbackResult:
        before = _digests(self.folder / "project")
        run = await self._start(RELEASE)
        await self._follow(run)
        run, after = await self._ended(run), _digests(self.folder / "project")
        changed = {path for effect in run.effects for path in effect.files}
        differing = {path for path, _ in before.items() ^ after.items()}
        files = [FileLine(p, before.get(p), after.get(p)) for p in sorted(changed | differing)]
        return RollbackResult(run, files, list(_rollback_surprises(run, files)))

    async def _start(self, contract: str) -> RunView:
        model = f"scripted/{self.folder / 'replies' / contract}" if self._scripted else None
        settings = self._client.settings
        checked = preflight.check(self.folder / contract, settings, model=model, to_run=True)
        return await self._client.runs.start(checked, {})

    async def _ended(self, run: RunView) -> RunView:
        run = await self._client.runs.get(run.id)
        if run.status.is_open:
            raise PerdureError(
                f"The demo stopped before its run had ended. Its files are in {self.folder}.",
                f"To end the run: perdure runs cancel {short(run.id)}",
            )
        return run

    async def _kill_in_mid_run(self, run_id: RunId, kill: WorkerKill) -> None:
        store, settings = self._client.store, self._client.settings
        done = await self._first_effects(run_id)
        worker = ServiceFolder(settings.home).read_state().worker.live()
        if not (done and worker):
            return
        kill.left_out = await self._why_to_spare(run_id)
        if kill.left_out:
            await store.write(
                events.lock_and_note, run_id, f"The worker is not killed: {kill.left_out}."
            )
            return
        await self._next_model_call(run_id)
        await worker.kill()
        if not (await store.read(runs.get, run_id)).status.is_open:
            return
        kill.pid, kill.claims = worker.pid, {effect.id: effect.token for effect in done}
        killed = f"The demo killed the worker, pid {worker.pid}, with SIGKILL."
        await store.write(events.lock_and_note, run_id, killed, ok=False)
        await service.ensure(settings)  # The supervisor starts it. This waits, or says why not.
        kill.new_pid = service.status(settings).workers[0].pid
        restarted = f"The service started a new worker, pid {kill.new_pid}."
        await store.write(events.lock_and_note, run_id, restarted, ok=True)

    async def _first_effects(self, run_id: RunId) -> Sequence[EffectRow]:
        """Waits until the run has changed something. Empty if it ends first."""
        async for update in self._client.runs.follow(run_id):
            has_results = any(event.kind == "result" for event in update.events)
            if has_results and update.status.is_open:
                done = await self._client.store.read(effects.of_run, run_id, EffectState.DONE)
                if done:
                    return done
        return []

    async def _next_model_call(self, run_id: RunId) -> None:
        """A kill between two steps would leave the person waiting for a time-out of 10 seconds."""
        while True:
            run = await self._client.store.read(runs.get, run_id)
            if run.reserved_tokens or not run.status.is_open:
                return
            await asyncio.sleep(0.05)

    async def _why_to_spare(self, run_id: RunId) -> str | None:
        if any(run.id != run_id for run in await self._client.store.read(runs.still_open)):
            return "other runs are open in this home, and it would interrupt them"
        if len(service.status(self._client.settings).workers) > 1:
            return "this home has several workers, and another may hold the run"
        return None


def _scratch_copy() -> Path:
    """Copies the demo's files without their modes, since an installed package may be read-only."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="perdure-demo-")).resolve()
        for source in filter(Path.is_file, _SHIPPED.rglob("*")):
            target = folder / source.relative_to(_SHIPPED)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
    except OSError as error:
        raise PerdureError(
            f"Cannot make a scratch folder: {error.strerror or error}.",
            "Set TMPDIR to a folder that you can write to.",
        ) from None
    return folder


def _digests(folder: Path) -> dict[str, str]:
    return {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in filter(Path.is_file, folder.rglob("*"))
    }


def _may_have_happened(effect: EffectRow) -> bool:
    return effect.state.stands or effect.state.is_unsettled


def _ledger_line(effect: EffectRow, kill: WorkerKill) -> LedgerLine:
    # Doing it again would have taken a new claim, and so a new token.
    same_claim = kill.claims.get(effect.id, effect.token) == effect.token
    once = effect.state is EffectState.DONE and same_claim and effect.duplicate is None
    return LedgerLine(effect.id, views.effect_view(effect).label, effect.id in kill.claims, once)


def _crash_surprises(run: RunView, kill: WorkerKill, ledger: list[LedgerLine]) -> Iterator[str]:
    if run.status is not RunStatus.SUCCEEDED:
        yield f"The run should have succeeded, and its status is `{run.status}`."
        return
    if not (kill.pid or kill.left_out):
        yield "The run was over before its worker could be killed."
    if any(sent.state != "delivered" for sent in run.delivery):
        yield "The report was not delivered."
    yield from (f"{line.label} may not have happened once." for line in ledger if not line.once)


def _rollback_surprises(run: RunView, files: list[FileLine]) -> Iterator[str]:
    if run.failure is None or run.failure.layer is not Layer.VERIFIER:
        how = run.failure.layer.phrase if run.failure else f"is `{run.status}`"
        yield f"The run should have failed its verifier, and it {how}."
    if not files:
        yield "The run changed no file, so there was nothing to roll back."
    yield from (f"{file.path} is not as it was." for file in files if file.before != file.after)
