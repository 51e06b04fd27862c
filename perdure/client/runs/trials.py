"""Runs that try something out: a fork of an earlier run, or a rollout."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path

from sqlmodel import Session

from perdure.activities.run import fork
from perdure.client.base import Resource
from perdure.client.runs import submission
from perdure.client.validation import preflight
from perdure.client.validation.preflight import CheckedContract
from perdure.contracts.model import Contract
from perdure.contracts.params import check_values
from perdure.core.errors import UsageError
from perdure.core.ids import RunId, short
from perdure.core.messages import JsonObject
from perdure.core.states import RunCause
from perdure.maintenance import pruning
from perdure.store import runs
from perdure.store.tables import ContractVersionRow, RunRow

LONGEST_INSTRUCTION = 100_000


@dataclass(frozen=True)
class ForkResult:
    run: RunId
    checked: CheckedContract


class Trials(Resource):
    async def rollout(
        self, checked: CheckedContract, inputs: JsonObject, *, dry_run: bool
    ) -> RunId:
        """Starts a rollout. It takes no lease, and causes no notification, state or other run."""
        run = await submission.submit(
            self.client,
            submission.for_batch(checked),
            inputs,
            dry_run=dry_run,
            cause=RunCause.ROLLOUT,
            woke="started by a program",
        )
        return run.id

    async def fork(
        self,
        prefix: str,
        from_step: int,
        *,
        model: str | None = None,
        instruction: str | None = None,
        for_real: bool = False,
    ) -> ForkResult:
        """Forks a run under the contract's current file, so removed authority stays removed."""
        if len(instruction or "") > LONGEST_INSTRUCTION:
            raise UsageError(f"An instruction may have {LONGEST_INSTRUCTION:,} characters.")
        origin, version = await self.store.read(self._origin, prefix, from_step)
        checked = await asyncio.to_thread(
            preflight.check,
            Path(version.path),
            self.settings.for_profile(origin.profile),
            model=model or origin.model,
            principal=self.principal,
            to_run=True,
        )
        await self.store.read(_require_alike, origin, from_step, checked.contract)
        workspace = Path(version.workspace)
        if for_real:
            _require_fit_for_real(checked.contract, workspace)
        checked = in_workspace(checked, workspace) if workspace.is_dir() else checked
        masker = checked.settings.masker(checked.contract.secret_names)
        run = await submission.submit(
            self.client,
            replace(checked, model_was_chosen=bool(model) or origin.model_was_chosen),
            check_values(checked.contract.inputs, origin.inputs, "input"),
            dry_run=not for_real,
            cause=RunCause.FORK,
            woke=f"forked from run {short(origin.id)} at step {from_step}",
            forked_from=origin.id,
            from_step=from_step,
            item=origin.item,
            instruction=masker.text(instruction or "").strip() or None,
        )
        return ForkResult(run.id, checked)

    def _origin(self, db: Session, prefix: str, step: int) -> tuple[RunRow, ContractVersionRow]:
        run = self.find_run(db, prefix)
        name = f"Run {short(run.id)}"
        if run.session_id:
            raise UsageError(f"{name} is a turn of a conversation.", "In `chat`, type /branch.")
        pruning.require_unpruned(db, run.id, "Fork a later run.")
        if run.has_chosen_items:
            fix = f"Fork one of those that `perdure runs show {short(run.id)}` lists."
            raise UsageError(f"{name} has only started a run for each item.", fix)
        again = f"To start it afresh: perdure runs rerun {short(run.id)}"
        if contract_of(db, run).steps:
            raise UsageError(f"{name} has fixed steps, and no model to try again.", again)
        if run.outcome is None:
            raise UsageError(f"{name} is still open.", "Wait for it, or cancel it.")
        if not (last := fork.last_step(db, run)):
            raise UsageError(f"{name} ended before its first step.", again)
        if not 1 <= step <= last:
            steps = "1" if last == 1 else f"1 to {last}"
            raise UsageError(f"{name} has no step {step}.", f"Give --from-step {steps}.")
        return runs.with_version(db, run.id)


def in_workspace(checked: CheckedContract, workspace: Path) -> CheckedContract:
    return replace(checked, file=replace(checked.file, workspace=workspace))


def contract_of(db: Session, run: RunRow) -> Contract:
    return Contract.model_validate(db.get_one(ContractVersionRow, run.version_id).body)


def _require_alike(db: Session, origin: RunRow, step: int, contract: Contract) -> None:
    """Refuses a changed contract, since a fork inherits the source texts and verifier results."""
    before = contract_of(db, origin)
    changed = {
        "sources": len(before.sources) != len(contract.sources),
        "for_each": (before.for_each and before.item_source)
        != (contract.for_each and contract.item_source),
        "steps": bool(contract.steps),
        "verifier": fork.rounds_before(db, origin, step) > 0
        and before.verifier != contract.verifier,
    }
    for section in (name for name, has in changed.items() if has):
        raise UsageError(
            f"The contract's `{section}` changed after run {short(origin.id)}, whose history no "
            "longer fits.",
            f"To start it afresh: perdure runs rerun {short(origin.id)}",
        )


def _require_fit_for_real(contract: Contract, workspace: Path) -> None:
    fix = "Leave out --for-real, or use `perdure runs rerun`."
    if contract.carries_over:
        raise UsageError(
            "This contract keeps state between runs, which a fork would set back.", fix
        )
    if contract.worktree:
        raise UsageError("A fork gets a fresh worktree, without its earlier steps' changes.", fix)
    if not workspace.is_dir():
        raise UsageError(f"The run's workspace, {workspace}, is gone.", fix)
