"""The lines that applied contracts may need in order to run unattended, for `doctor`."""

from pathlib import Path

from sqlmodel import Session

from perdure.client.command_checks import command_findings
from perdure.client.provenance_checks import provenance_findings
from perdure.context.catalogue import built_ins
from perdure.contracts.model import Contract
from perdure.contracts.rules import Finding
from perdure.core.ids import PrincipalId
from perdure.core.settings import Settings
from perdure.store import schedules
from perdure.store.tables import Version
from perdure.tools import registry
from perdure.tools.actions import ActionTool


def of_applied(
    db: Session, principal: PrincipalId, settings: Settings
) -> list[tuple[str, Finding]]:
    """By contract. It starts no MCP server and loads no Python file, and so skips their tools."""
    found = []
    for schedule in schedules.applied(db, principal):
        version = db.get_one(Version, schedule.version_id)
        contract = Contract.model_validate(version.body)
        known = built_ins() | {name: ActionTool(name, a) for name, a in contract.actions.items()}
        tools = {name: known[name] for name in registry.offered(contract) if name in known}
        findings = [*provenance_findings(contract, tools)]
        if (workspace := Path(version.workspace)).is_dir():
            own = settings.for_profile(schedule.profile)
            findings[:0] = command_findings(contract, workspace, own, to_run=False)
        found += [(contract.name, each) for each in findings]
    return found
