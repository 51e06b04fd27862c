"""Which runs by hand count as the proof of a version, also after its folder has moved."""

import os
from pathlib import Path

from sqlmodel import Session

from perdure.client.runs.submission import behaviour_hash
from perdure.contracts.model import Contract
from perdure.providers.models import SCRIPTED
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow, ScheduleRow


def needed(
    db: Session, schedule: ScheduleRow, version: ContractVersionRow, contract: Contract
) -> int:
    trigger = contract.trigger
    if trigger.kind == "manual":
        return 0
    # A job that is to happen once, or on an event, cannot be tried for real beforehand.
    dry_runs_count = trigger.kind not in ("cron", "every")
    proofs = sum(
        count
        for tried, model, count in schedules.proofs(db, schedule, dry_runs_count=dry_runs_count)
        if is_same_job(tried, model, version, schedule.model)
    )
    return max(0, trigger.proof - proofs)


def is_same_job(
    old: ContractVersionRow, old_model: str | None, new: ContractVersionRow, model: str | None
) -> bool:
    """Whether two versions are one job, perhaps moved.

    A copy that leaves the original in place has another workspace, and so is another job.
    """
    if (old.behaviour, old_model) == (new.behaviour, model):
        return True
    was = through_links(Path(old.path))
    has_moved = old.path != new.path and (was == Path(new.path) or not os.access(was, os.F_OK))
    return (
        has_moved
        and old.host == new.host
        and _without_location(old, old_model) == _without_location(new, model)
    )


def through_links(contract_file: Path) -> Path:
    """Where it is now, if a link was left in the place of its folder."""
    return Path(os.path.realpath(contract_file.parent), contract_file.name)


def _without_location(version: ContractVersionRow, model: str | None) -> tuple[str, str | None]:
    folder = Path(version.path).parent

    def relative(path: str) -> str:
        roots = (root for root in (folder, version.workspace) if Path(path).is_relative_to(root))
        return next((str(Path(path).relative_to(root)) for root in roots), path)

    if model and model.startswith(f"{SCRIPTED}/"):
        model = relative(model.removeprefix(f"{SCRIPTED}/"))
    scripts = {relative(path): digest for path, digest in version.pins.items()}
    return behaviour_hash(version.body, "", scripts, version.schemas), model
