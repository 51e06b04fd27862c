"""Finds the calls of a contract that would need approval once its run has read untrusted text."""

import json
from collections.abc import Iterator, Mapping

from perdure.contracts import step_data
from perdure.contracts.model import Contract, HostSource
from perdure.contracts.rules import RuleViolation
from perdure.core.problems import listed
from perdure.policy.authority import AuthorityLevel, rules_for
from perdure.policy.provenance import allowances, kinds, targets
from perdure.tools.base import EffectClass, Tool

_PAYLOAD, _PAGE, _FETCHED = "a webhook's payload", "the web", "what a command fetched"
_NEVER_TRUSTED = (_PAYLOAD, _PAGE, _FETCHED)
_EXAMPLES = {"send_message": "slack:C0123456789", "terminal": "make *", "execute_code": "*"}
_EXAMPLES |= dict.fromkeys(kinds.FETCHES, "https://example.com/*")


def provenance_findings(contract: Contract, tools: Mapping[str, Tool]) -> Iterator[RuleViolation]:
    reads = untrusted_reads(contract, tools)
    for name, tool in tools.items() if reads else ():
        if found := _what_waits(contract, name, tool):
            what, entry, level = found
            cause = f"Once the run has read {reads[0]}, {what} will wait for approval."
            fix = f"To let it run unattended, put `- {entry}` under `authority.{level}`."
            if tool.traits.runs_model_code and contract.authority.network is True:
                fix += " Safer: list the hosts that it needs under `authority.network`."
            elif len(reads) == 1 and reads[0] not in _NEVER_TRUSTED:
                fix += " If you trust whoever writes that text, add `trusted: true` to it instead."
            yield RuleViolation(
                ("steps" if contract.steps else "tools",), cause, fix, is_warning=True
            )


def untrusted_reads(contract: Contract, tools: Mapping[str, Tool]) -> list[str]:
    found = [
        f"the source at position {number}"
        for number, source in enumerate(contract.sources, 1)
        if not (source.trusted or isinstance(source, HostSource))
    ]
    found += [_PAYLOAD] * bool(contract.trigger.webhook)
    for name, tool in tools.items():
        if name in kinds.WEB:
            found.append(_PAGE)
        elif tool.traits.runs_model_code and contract.authority.network:
            found.append(_FETCHED)
        elif not (name in kinds.BUILT_IN or tool.trusted):
            found.append(f"a result of {name}")
    return found


def _what_waits(
    contract: Contract, name: str, tool: Tool
) -> tuple[str, str, AuthorityLevel] | None:
    """The calls that would wait, the entry that would let them run, and the list to put it in."""
    authority = contract.authority
    bare = {level for level, rule in rules_for(authority, name) if not rule.when}
    entries = list(allowances.unattended(authority, name))
    is_free = tool.traits.effect_class is EffectClass.READ or name in kinds.INSTRUCTION_STORES
    if bare - {AuthorityLevel.ALONE, AuthorityLevel.AFTER_VERIFY} or not (entries or is_free):
        return None  # It asks anyway.
    level = (
        AuthorityLevel.AFTER_VERIFY if AuthorityLevel.AFTER_VERIFY in bare else AuthorityLevel.ALONE
    )
    own = (step.arguments for step in contract.steps if step.tool == name)
    filled = {each for given in own for each in step_data.untrusted_arguments(contract, given)}
    if contract.steps and not filled:
        return None
    if name in kinds.INSTRUCTION_STORES:
        return None if entries else (f"each call of {name}", name, level)
    deciding = _deciding_arguments(contract, name, tool)
    arguments = [each for each in deciding if each in filled or not contract.steps]
    if not arguments or any(entry.when.keys() >= set(arguments) for entry in entries):
        return None
    what = f"a call of {name} whose {listed(arguments)} the contract does not spell out"
    if name in kinds.FETCHES:
        what = f"a call of {name} for a URL that is no link in what it has read"
    elif tool.traits.runs_model_code:
        what = f"a call of {name}, which can reach any host,"
    # A command with a placeholder matches no narrower pattern.
    example = "*" if contract.steps and name == "terminal" else _EXAMPLES.get(name, "PATTERN")
    when = ", ".join(f"{each}: {json.dumps(example)}" for each in arguments)
    return what, f"{{tool: {name}, when: {{{when}}}}}", level


def _deciding_arguments(contract: Contract, name: str, tool: Tool) -> list[str]:
    authority = contract.authority
    if tool.traits.runs_model_code:
        is_online = authority.network is True or authority.sandbox == "none"
        return ["code" if name == "execute_code" else "command"] * is_online
    if name == "send_message":
        return ["to"]
    if name in kinds.FETCHES:
        return [] if allowances.reads_only_the_web(contract) else ["url"]
    if name in kinds.BUILT_IN or tool.traits.effect_class is EffectClass.READ:
        return []
    return targets.likely(tool, contract.actions.get(name))
