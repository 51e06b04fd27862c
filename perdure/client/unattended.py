"""The calls of applied contracts that a stranger's text would make wait, for `doctor`."""

from sqlmodel import Session

from perdure.client.provenance_checks import provenance_findings
from perdure.context.catalogue import built_ins
from perdure.contracts.model import Contract
from perdure.contracts.rules import Finding
from perdure.core.ids import PrincipalId
from perdure.store import schedules
from perdure.store.tables import Version
from perdure.tools import registry
from perdure.tools.actions import ActionTool


def of_applied(db: Session, principal: PrincipalId) -> list[tuple[str, Finding]]:
    """By contract. It starts no MCP server and loads no Python file, and so skips their tools."""
    found = []
    for schedule in schedules.applied(db, principal):
        contract = Contract.model_validate(db.get_one(Version, schedule.version_id).body)
        known = built_ins() | {name: ActionTool(name, a) for name, a in contract.actions.items()}
        tools = {name: known[name] for name in registry.offered(contract) if name in known}
        found += [(contract.name, each) for each in provenance_findings(contract, tools)]
    return found
