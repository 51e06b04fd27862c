"""Applied contracts whose files are no longer as they were applied, for `doctor`."""

from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session

from perdure.core.ids import PrincipalId
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow
from perdure.tools.workspace import pins


@dataclass(frozen=True)
class DisplacedJob:
    contract: str
    cause: str
    stops_runs: bool


def displaced(db: Session, principal: PrincipalId, host: str) -> list[DisplacedJob]:
    """The displaced jobs of this host. The files of another host cannot be seen."""
    found = []
    for schedule in schedules.applied(db, principal):
        name, version = schedule.contract, db.get_one(ContractVersionRow, schedule.version_id)
        if version.host != host:
            continue
        if not Path(version.workspace).is_dir():
            found.append(DisplacedJob(name, f"its workspace {version.workspace} is gone", True))
        elif changed := pins.changed(version.pins):
            found.append(DisplacedJob(name, f"{changed[0]} has changed or is gone", True))
        elif not Path(version.path).exists():
            found.append(DisplacedJob(name, f"its file {version.path} is gone", False))
    return found
