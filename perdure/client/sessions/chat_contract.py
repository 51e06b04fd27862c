"""The contract under which a turn of a conversation runs. The profile's `chat` settings make it."""

import json
from collections.abc import Collection
from pathlib import Path

from perdure.config.limits import LEVELS, Authority, Rule
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.ids import PrincipalId, VersionId, derived_id
from perdure.store.tables import ContractVersionRow
from perdure.tools.available_tools import AvailableTools, load_available_tools

CHAT_ONLY = ("schedule", "remind", "list_jobs", "change_job", "send_file")
"""The tools that a worker adds for conversations. No contract can use them."""

_PRIVATE = ("memory", "session_search", "skills")


def scope(settings: Settings) -> str:
    """The contract name under which its grants are stored. No file can have it."""
    return f"chat.{settings.profile}"


def tools_of(
    settings: Settings, principal: PrincipalId, workspace: Path | None = None
) -> list[str]:
    """The tools that the profile allows and that work here. Raises UsageError for a bad name."""
    return _tools_in(load_available_tools(settings, workspace, principal=principal), settings)


def _tools_in(known_tools: AvailableTools, settings: Settings) -> list[str]:
    chat = settings.config().chat
    rules = (rule.tool for level in LEVELS for rule in getattr(chat.authority, level))
    for name in known_tools.expand(*chat.tools, *rules):
        if not (name in CHAT_ONLY or known_tools.knows(name) or known_tools.problem_with(name)):
            fix = (
                did_you_mean(name, [*known_tools.tools, *known_tools.sets])
                or "See `perdure tools list`."
            )
            raise UsageError(f"`chat` in {settings.config_file} names no tool `{name}`.", fix)
    return [
        name
        for name in known_tools.expand(*chat.tools)
        if name in CHAT_ONLY
        or (name in known_tools.tools and not known_tools.tools[name].unavailable(settings))
    ]


def withheld(
    settings: Settings,
    known_tools: AvailableTools,
    allowed: Collection[str] | None,
    *,
    is_shared: bool,
) -> set[str]:
    """The tools that a pairing does not allow, and in a shared chat the private ones."""
    beyond = (
        set()
        if allowed is None
        else {*_tools_in(known_tools, settings)} - {*known_tools.expand(*allowed)}
    )
    return beyond | {*known_tools.expand(*_PRIVATE)} if is_shared else beyond


def contract_for(
    settings: Settings, principal: PrincipalId, known_tools: AvailableTools, off: Collection[str]
) -> Contract:
    chat = settings.config().chat
    tools = [name for name in _tools_in(known_tools, settings) if name not in off]
    contract = Contract.model_validate(
        {
            "name": "chat",
            "outcome": "The message is answered.",
            "profile": settings.profile,
            "tools": tools,
            "authority": _with_defaults(chat.authority, known_tools, tools),
            "budget": chat.budget,
            # The format needs a check. It is not run, since the person reads the reply.
            "verifier": {"report": {"matches": "."}},
            "recovery": {"on_failure": "keep"},
            "consumer": {"name": principal, "decides": "What to ask next."},
        }
    )
    return known_tools.spelt_out(contract)


def version_of(
    contract: Contract, settings: Settings, workspace: str, host: str
) -> ContractVersionRow:
    body, path = contract.dump(), str(settings.config_file)
    is_stated = contract.budget.states_default_retries
    key = [host, path, workspace, json.dumps(body, sort_keys=True), *["retries"] * is_stated]
    return ContractVersionRow(
        id=VersionId(derived_id(*key)),
        path=path,
        workspace=workspace,
        host=host,
        body=body,
        pins={},
        retries_stated=is_stated,
    )


def _with_defaults(
    stated: Authority, known_tools: AvailableTools, tools: Collection[str]
) -> Authority:
    """A sandboxed command runs alone unless it is destructive, and any other asks.

    Python can start any command, so unless it is named it is no freer than `terminal`.
    """
    rules = {str(level): [*getattr(stated, level)] for level in LEVELS}
    # Nothing is verified in a chat, so nothing staged would ever be released.
    rules["ask"] += rules["after_verify"]
    rules["after_verify"] = []

    def levels(tool: str, *, patterns: bool = False) -> set[str]:
        return {
            level
            for level, listed in rules.items()
            for rule in listed
            if tool in known_tools.expand(rule.tool) and bool(rule.when) == patterns
        }

    if not levels("terminal") and stated.sandbox != "none":
        rules["alone"].append(Rule(tool="terminal"))
    if not levels("execute_code"):
        inherited = levels("terminal")
        if levels("terminal", patterns=True) - {"alone"} or "terminal" not in tools:
            inherited.discard("alone")
        for level in inherited:
            rules[level].append(Rule(tool="execute_code"))
    lists = {level: tuple(listed) for level, listed in rules.items()}
    return stated.model_copy(update={**lists, "destructive": stated.destructive or "ask"})
