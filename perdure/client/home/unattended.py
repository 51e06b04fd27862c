"""The lines that applied contracts may need in order to run unattended, for `doctor`."""

from pathlib import Path

from sqlmodel import Session

from perdure.client.validation.command_checks import command_findings
from perdure.client.validation.provenance_checks import provenance_findings
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.contracts.rules import RuleViolation
from perdure.core.ids import PrincipalId
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow
from perdure.tools import tool_names
from perdure.tools.actions.tool import ActionTool
from perdure.tools.tool_names import built_ins


def of_applied(
    db: Session, principal: PrincipalId, settings: Settings
) -> list[tuple[str, RuleViolation]]:
    """The findings by contract.

    It starts no MCP server and loads no Python file, and so skips their tools.
    """
    found = []
    for schedule in schedules.applied(db, principal):
        version = db.get_one(ContractVersionRow, schedule.version_id)
        contract = Contract.model_validate(version.body)
        known = built_ins() | {name: ActionTool(name, a) for name, a in contract.actions.items()}
        tools = {name: known[name] for name in tool_names.offered(contract) if name in known}
        findings = [*provenance_findings(contract, tools)]
        if (workspace := Path(version.workspace)).is_dir():
            own = settings.for_profile(schedule.profile)
            findings[:0] = command_findings(contract, workspace, own, to_run=False)
        found += [(contract.name, each) for each in findings]
    return found
