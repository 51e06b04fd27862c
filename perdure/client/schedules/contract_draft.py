"""A contract drafted in a conversation.

The model says what the job is. Its tools are some of the session's, and its authority, sandbox,
workspace and model are the session's own, so that it can never hold more than the session did.
"""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import Field
from sqlmodel import Session

from perdure.client.sessions.chat_contract import SCHEDULE
from perdure.config.limits import LEVELS
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.contracts.templates import references
from perdure.core import hosts
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue
from perdure.policy import grants
from perdure.store import runs
from perdure.tools import tool_names
from perdure.tools.available_tools import load_available_tools
from perdure.tools.base import ToolError
from perdure.tools.typed import Arguments
from perdure.tools.web.host_rules import OPENING_TOOLS, private_hosts

_USUAL_CALLS = 30


class ContractDraft(Arguments):
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,63}$")
    outcome: str = Field(max_length=2000)
    """What each run must bring about."""
    instructions: str = Field(max_length=20_000)
    """All that a run needs to know. It sees nothing of this conversation."""
    cron: str | None = None
    every: str | None = None
    """Like 30m or 2h."""
    at: str | None = None
    """Once, like 2030-01-31 06:30."""
    timezone: str | None = None
    tools: list[str] = Field(default=[], max_length=100)
    """Some of yours."""
    hosts: list[str] = Field(default=[], max_length=100)
    """That it may fetch from or browse."""
    file: str | None = None
    """One that each run must write."""
    quiet: bool = False
    """A run may end with nothing to report."""


@dataclass(frozen=True)
class TurnSettings:
    """What a turn ran under."""

    contract: Contract
    tools: list[str]
    """The tools whose grants do not expire, since a job would make a temporary grant permanent."""
    workspace: str
    model: str | None


def terms_of(db: Session, run_id: RunId) -> TurnSettings:
    run, version = runs.with_version(db, run_id)
    contract, lasting = Contract.model_validate(version.body), []
    for name in contract.tools:
        with suppress(grants.NotGranted):
            if grants.require(db, run.principal, run.contract, name).expires_at is None:
                lasting.append(name)
    return TurnSettings(contract, lasting, version.workspace, run.model)


def contract_from(draft: ContractDraft, session: TurnSettings, settings: Settings) -> JsonObject:
    """Raises ToolError if the draft asks for a tool or a host that the session cannot pass on."""
    terms = session.contract
    tools = load_available_tools(settings).expand(*draft.tools)
    usable = [name for name in session.tools if name != SCHEDULE]
    if beyond := [name for name in tools if name not in usable]:
        raise ToolError(f"A job cannot have `{beyond[0][:80]}`. It can have: {', '.join(usable)}.")
    authority = terms.authority.model_dump(mode="json", exclude_defaults=True)
    for level in LEVELS:
        rules = [r for r in authority.pop(level, ()) if {*tool_names.expand(r["tool"])} & {*tools}]
        authority |= {level: [r if "when" in r else r["tool"] for r in rules]} if rules else {}
    budget = terms.budget.model_dump(mode="json", exclude_defaults=True)
    calls = min(terms.budget.model_calls or _USUAL_CALLS, _USUAL_CALLS)
    fields = {
        "name": draft.name,
        "outcome": _literal(draft.outcome),
        "instructions": _literal(draft.instructions),
        "trigger": draft.model_dump(include={"cron", "every", "at", "timezone"}, exclude_none=True),
        "profile": terms.profile,
        "model": session.model,
        "workspace": session.workspace,
        "sources": [{"host": host} for host in _hosts(draft, tools, settings)],
        "tools": tools,
        "authority": authority,
        "budget": budget | {"model_calls": calls},
        "verifier": [
            {"file": _literal(draft.file)} if draft.file else {"report": {"matches": "."}}
        ],
        "consumer": {"name": terms.consumer.name, "decides": "What to do about it."}
        | ({"quiet": True} if draft.quiet else {}),
    }
    return {key: value for key, value in fields.items() if value}


def _hosts(draft: ContractDraft, tools: list[str], settings: Settings) -> list[str]:
    if not draft.hosts and (needy := [name for name in tools if name in OPENING_TOOLS]):
        raise ToolError(f"`{needy[0]}` needs `hosts`, such as example.com or *.example.com.")
    try:
        # Models tend to give a whole URL.
        named = [hosts.parse(each.split("://")[-1].partition("/")[0]) for each in draft.hosts]
    except BadValue as error:
        raise ToolError(f"{error.cause} {error.fix}") from None
    private = private_hosts(settings)
    for host in named:
        # Naming a private host in a contract would give the job access to it.
        if host.is_private and not any(each.covers(host.name, host.port) for each in private):
            raise ToolError(f"A job cannot have `{host}`, which is not in `web.private_hosts`.")
    return list(dict.fromkeys(map(str, named)))


def _literal(text: str) -> str:
    """Escapes the model's braces, so that they are not read as placeholders."""
    return text.replace("{", "{{").replace("}", "}}") if any(references(text)) else text
