"""A contract drafted in a conversation.

The model says what the job is. Its tools are some of the session's, and its authority, sandbox,
workspace and model are the session's own, so that it can never hold more than the session did.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from pydantic import Field, model_validator
from sqlmodel import Session

from perdure.client.sessions.chat_contract import CHAT_ONLY
from perdure.config.limits import LEVELS
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.contracts.templates import split
from perdure.core import hosts
from perdure.core.ids import PrincipalId, RunId
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue
from perdure.policy import grants
from perdure.policy.authority import AuthorityLevel, decide_authority
from perdure.providers.models import resolve
from perdure.registry.built_in import built_in
from perdure.store import runs
from perdure.tools import tool_names
from perdure.tools.available_tools import load_available_tools
from perdure.tools.base import Facet, ToolError
from perdure.tools.typed import Arguments
from perdure.tools.web.host_rules import OPENING_TOOLS, HostRules, private_hosts, web_address

_FETCH = "web_fetch"
_USUAL_CALLS = 30
USUAL_USD = 0.25
_USUAL_TOKENS = 200_000
"""The cap of a run whose model has no known price."""
_WITH_A_TEMPLATE = (
    *("name", "template", "inputs", "cron", "every", "at", "timezone"),
    *("to", "usd", "replace"),
)


class ContractDraft(Arguments):
    name: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,63}$")
    """Like daily-news."""
    template: str | None = Field(default=None, max_length=64)
    """A ready job that `list_jobs` shows with `templates`. Prefer one, if it fits."""
    inputs: JsonObject = Field(default={}, max_length=50)
    """The template's."""
    outcome: str = Field(default="", max_length=2000)
    """With no template: what each run must bring about."""
    instructions: str = Field(default="", max_length=20_000)
    """All that a run needs to know. It sees nothing of this conversation."""
    cron: str | None = None
    every: str | None = None
    """Like 30m or 2h."""
    at: str | None = None
    """Once, like 2030-01-31 06:30."""
    timezone: str | None = None
    """Only if not the person's own."""
    feeds: list[str] = Field(default=[], max_length=50)
    """URLs of feeds. A run is given their new entries."""
    pages: list[str] = Field(default=[], max_length=50)
    """URLs. A run is given their text."""
    only_if_changed: bool = False
    """Skip a run unless a page has changed."""
    remember: list[str] = Field(default=[], max_length=20)
    """Names of values to keep between runs."""
    tools: list[str] = Field(default=[], max_length=100)
    """Some of yours."""
    hosts: list[str] = Field(default=[], max_length=100)
    """That it may fetch from or browse."""
    file: str | None = None
    """One that each run must write."""
    attach: bool = False
    """Send that file with each report."""
    quiet: bool = False
    """A run may end with nothing to report."""
    check: str | None = Field(default=None, max_length=2000)
    """A yes-or-no question that a good report passes."""
    to: str | None = Field(default=None, max_length=400)
    """Only if reports are not for this chat: `inbox`, a chat service, or SERVICE:ADDRESS."""
    usd: float | None = Field(default=None, gt=0)
    """The most that a run may cost."""
    replace: bool = False
    """Redo the job of this name, with all its fields given again."""

    @model_validator(mode="after")
    def _template_or_outcome(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        if self.template and (extra := [key for key in given if key not in _WITH_A_TEMPLATE]):
            raise ValueError(f"A template takes no `{extra[0]}`, only `inputs`, a time and `to`")
        if not self.template and (self.inputs or not self.outcome):
            raise ValueError("Give `outcome` and `instructions`, or `template` and its `inputs`")
        return self

    @property
    def urls(self) -> list[str]:
        return [*self.feeds, *self.pages]

    @property
    def question(self) -> str:
        """What a second model call is asked about each run."""
        return self.check or (
            "Has the run achieved its outcome, and does its report state only what its sources "
            "and calls support?"
        )


@dataclass(frozen=True)
class TurnSettings:
    """What a turn ran under."""

    contract: Contract
    tools: list[str]
    """The tools whose grants do not expire, since a job would make a temporary grant permanent."""
    workspace: str
    model: str | None
    principal: PrincipalId | None = None

    def fetch_level(self, url: str) -> AuthorityLevel:
        """What the turn's authority says about fetching the URL."""
        if _FETCH not in self.tools:
            return AuthorityLevel.REFUSE
        tool, facets = built_in("tool")[_FETCH], [Facet({"url": url})]
        return decide_authority(self.contract.authority, tool, facets, confined=True).level


def settings_of_turn(db: Session, run_id: RunId) -> TurnSettings:
    run, version = runs.with_version(db, run_id)
    contract, lasting = Contract.model_validate(version.body), []
    for name in contract.tools:
        with suppress(grants.NotGranted):
            if grants.require(db, run.principal, run.contract, name).expires_at is None:
                lasting.append(name)
    return TurnSettings(contract, lasting, version.workspace, run.model, run.principal)


def contract_from(draft: ContractDraft, turn: TurnSettings, settings: Settings) -> JsonObject:
    """Raises ToolError if the draft asks for a tool or a host that the session cannot pass on."""
    tools = load_available_tools(settings, principal=turn.principal).expand(*draft.tools)
    usable = [name for name in turn.tools if name not in CHAT_ONLY]
    if beyond := [name for name in tools if name not in usable]:
        raise ToolError(f"A job cannot have `{beyond[0][:80]}`. It can have: {', '.join(usable)}.")
    authority = turn.contract.authority.model_dump(mode="json", exclude_defaults=True)
    for level in LEVELS:
        rules = [r for r in authority.pop(level, ()) if {*tool_names.expand(r["tool"])} & {*tools}]
        authority |= {level: [r if "when" in r else r["tool"] for r in rules]} if rules else {}
    trigger = draft.model_dump(include={"cron", "every", "at", "timezone"}, exclude_none=True)
    if trigger := {key: value for key, value in trigger.items() if value}:
        trigger |= (
            {"timezone": zone} if (zone := draft.timezone or settings.config().timezone) else {}
        )
        if draft.urls and (draft.only_if_changed or not (draft.pages or tools)):
            trigger["when"] = "changed"
    named_hosts = [{"host": host} for host in _hosts(draft, tools, settings)]
    fields = {
        "name": draft.name,
        "outcome": as_template(draft.outcome),
        "instructions": as_template(draft.instructions),
        "trigger": trigger,
        "profile": turn.contract.profile,
        "model": turn.model,
        "workspace": turn.workspace,
        "sources": [*_fetched(draft, turn, settings), *named_hosts],
        "state": dict.fromkeys(draft.remember, ""),
        "tools": tools,
        "authority": authority,
        "budget": _budget(draft, turn, settings),
        "verifier": [
            *([{"file": as_template(draft.file)}] if draft.file else []),
            {"judge": as_template(draft.question)},
        ],
        "consumer": {"name": turn.contract.consumer.name, "decides": "What to do about it."}
        | ({"quiet": True} if draft.quiet else {})
        | ({"files": [as_template(draft.file)]} if draft.file and draft.attach else {}),
    }
    return {key: value for key, value in fields.items() if value}


def _budget(draft: ContractDraft, turn: TurnSettings, settings: Settings) -> JsonObject:
    budget = turn.contract.budget
    caps: JsonObject = {"model_calls": min(budget.model_calls or _USUAL_CALLS, _USUAL_CALLS)}
    if resolve(turn.model, settings).priced:
        caps["usd"] = min(draft.usd or budget.usd or USUAL_USD, budget.usd or math.inf)
    else:
        caps["tokens"] = budget.tokens or _USUAL_TOKENS
    return budget.model_dump(mode="json", exclude_defaults=True) | caps


def require_fetchable(urls: list[str], turn: TurnSettings, settings: Settings) -> None:
    """Raises ToolError unless the session itself could fetch each."""
    rules = HostRules.for_any_host(settings)
    for url in urls:
        rules.require_possible(url)
        if turn.fetch_level(url) is AuthorityLevel.REFUSE:
            raise ToolError(f"A job cannot read {url[:200]}, since this conversation may not.")


def _fetched(draft: ContractDraft, turn: TurnSettings, settings: Settings) -> list[JsonObject]:
    require_fetchable(draft.urls, turn, settings)
    # With several, one that is down is named in the report and does not fail the run.
    options = {"public_only": True} | ({"required": False} if len(draft.urls) > 1 else {})
    kinds = {"feed": draft.feeds, "url": draft.pages}
    return [
        {kind: as_template(web_address(url)), **options}
        for kind, urls in kinds.items()
        for url in urls
    ]


def _hosts(draft: ContractDraft, tools: list[str], settings: Settings) -> list[str]:
    if not (draft.hosts or draft.urls) and (
        needy := [name for name in tools if name in OPENING_TOOLS]
    ):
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


def as_template(text: str) -> str:
    """A contract's text that reads as exactly this one, with no placeholder. Raises ToolError."""
    for written in (text, text.replace("{", "{{").replace("}", "}}")):
        if split(written) in ([text], []):
            return written
    raise ToolError("A contract cannot hold this mixture of braces. Write it with fewer.")
