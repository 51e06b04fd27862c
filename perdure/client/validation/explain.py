"""A contract with everything resolved, as a run on this machine would find it."""

import shlex
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from perdure.client.home import readiness
from perdure.client.validation import preflight
from perdure.client.validation.preflight import CheckedContract
from perdure.client.validation.provenance_checks import untrusted_reads
from perdure.client.validation.tool_facts import ToolFacts, tool_facts
from perdure.config.settings import Settings
from perdure.contracts.model import ContractCommand, Trigger
from perdure.contracts.triggers import next_starts
from perdure.contracts.values import Moment
from perdure.core.clock import now
from perdure.core.durations import format_duration
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId
from perdure.core.labels import one_line, without_heading
from perdure.core.messages import JsonObject
from perdure.core.problems import shown
from perdure.tools.backends import named
from perdure.tools.backends.base import Backend
from perdure.tools.base import ToolEnvironment
from perdure.tools.contract_commands import confinement
from perdure.tools.sandbox import bubblewrap, supervision
from perdure.tools.workspace import pins

_STARTS = 10


@dataclass(frozen=True)
class Explanation:
    checked: CheckedContract
    next: list[datetime]
    tools: list[ToolFacts]
    pins: dict[str, str]
    no_sandbox: str | None
    """Why there is no sandbox here, if a tool would use one."""
    backend: Backend | None = None
    """Where commands run, or None for this machine itself."""
    commands: list[tuple[str, bool]] = field(default_factory=list)
    """The contract's own commands, each with whether it would run in the sandbox now."""
    untrusted: list[str] = field(default_factory=list)
    """The sources of untrusted text that it reads."""

    def fields(self) -> JsonObject:
        """Every field of the contract, with what it leaves to the machine filled in."""
        contract, model = self.checked.contract, self.checked.model
        omitted: JsonObject = {"worktree": False, "setup": [], "protect": [], "for_each": None}
        fields = omitted | contract.dump()
        fields["budget"]["time"] = format_duration(contract.budget.time)
        fields["model"] = model.name if model else None
        fields["workspace"] = str(self.checked.file.workspace)
        fields["tools"] = list(self.checked.tools)
        fields["authority"]["approver"] = contract.approver
        if contract.trigger.kind in ("cron", "every", "at"):
            fields["trigger"]["timezone"] = str(contract.trigger.zone)
        return fields


def explain(
    path: Path, settings: Settings, principal: PrincipalId, after: datetime | None = None
) -> Explanation:
    """Raises InvalidContract. Starts no service, and opens the store only if there is one."""
    checked = preflight.check(path, settings, principal=principal, to_run=False)
    contract, file = checked.contract, checked.file
    runs_commands = any(tool.traits.runs_model_code for tool in checked.tools.values())
    tool_env = ToolEnvironment(
        checked.settings, file.workspace, sandbox=contract.authority.sandbox, contract=contract
    )
    backend = named.backend(tool_env)
    no_sandbox = bubblewrap.why_unavailable(settings) if runs_commands and not backend else None
    confined = backend.confined if backend else not no_sandbox
    why = supervision.why_no_undo(tool_env) if runs_commands else None
    no_undo = why[0] if why else None
    barred = _not_granted(settings, principal, contract.name, checked.tools)
    return Explanation(
        checked,
        next=_next_starts(contract.trigger, after or now()),
        tools=[
            tool_facts(
                contract, tool, confined=confined, no_undo=no_undo, not_granted=barred.get(name)
            )
            for name, tool in checked.tools.items()
        ],
        pins=pins.pins_for(contract, file.path.parent, file.workspace),
        no_sandbox=no_sandbox,
        backend=backend,
        commands=[
            (_label(command), confinement.decide(command, tool_env).is_sandboxed)
            for _, command in contract.commands()
        ],
        untrusted=untrusted_reads(contract, checked.tools),
    )


def _label(command: ContractCommand) -> str:
    words = confinement.words_of(command)
    return one_line(without_heading(words) if isinstance(words, str) else shlex.join(words))


def parse_time(text: str) -> datetime:
    try:
        return TypeAdapter(Moment).validate_python(text)
    except ValidationError:
        raise UsageError(
            f"{shown(text)} is not an ISO date or time after 1970.",
            "Write it like `2030-01-31`, `2030-01-31T06:30` or `2030-01-31T06:30+01:00`.",
        ) from None


def _next_starts(trigger: Trigger, after: datetime) -> list[datetime]:
    try:
        return next_starts(trigger, after, _STARTS)
    except OverflowError:
        raise UsageError("The start times pass the year 9999.", "Start earlier.") from None


def _not_granted(
    settings: Settings, principal: PrincipalId, contract: str, tools: Iterable[str]
) -> dict[str, str]:
    if not tools or not readiness.has_store(settings):
        return {}

    from perdure.policy import grants
    from perdure.store import effects
    from perdure.store.database import Store

    barred = {}
    with closing(Store.open(settings)) as store:
        for tool in tools:
            # One that has no grant yet gets it when the contract is first run.
            if store.read_now(effects.latest_grant, principal, contract, tool):
                try:
                    store.read_now(grants.require, principal, contract, tool)
                except grants.NotGranted as why:
                    barred[tool] = str(why)
    return barred
