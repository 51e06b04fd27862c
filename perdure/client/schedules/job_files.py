"""Where the files of jobs are kept, and which are no longer as they were applied."""

from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session

from perdure.config.settings import Settings
from perdure.core.ids import OWNER, PrincipalId, derived_id
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow
from perdure.tools.workspace import pins


@dataclass(frozen=True)
class DisplacedJob:
    contract: str
    cause: str
    stops_runs: bool


def file_in_home(settings: Settings, principal: str, name: str) -> Path:
    """The file of a job that is made in a conversation or in the web app."""
    folder = settings.profile_folder / "contracts"
    return (folder if principal == OWNER else folder / derived_id(principal)) / f"{name}.yaml"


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
