"""For one tool of a contract: who allows it, what a crash leads to, and what can be undone."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from perdure.contracts.model import Contract, Rule
from perdure.core.durations import format_duration
from perdure.policy.authority import AuthorityLevel, decide_authority, rules_for
from perdure.tools.backends.named import LOCAL
from perdure.tools.base import EffectClass, Tool, UndoKind

_IN_DOUBT = "the call is in doubt, and the run waits for a person to say whether it happened"
_UNDO = {
    UndoKind.NONE: "It cannot be undone.",
    UndoKind.EXACT: "It is put back exactly, unless someone has changed it since.",
    UndoKind.WORKSPACE: "Its changes to the workspace are put back. Nothing else that it did is.",
    UndoKind.DECLARED: "It is undone by the `undo` that it declares.",
}


@dataclass(frozen=True)
class RuleFacts:
    level: AuthorityLevel
    when: dict[str, str]


@dataclass(frozen=True)
class ToolFacts:
    name: str
    rules: list[RuleFacts]
    """Every entry of `authority` that names it, the one that wins first."""
    level: AuthorityLevel
    """The level for a call that no pattern matches, on this machine."""
    not_granted: str | None
    """A revocation or an expiry, which stops every call whatever `level` says."""
    effect_class: EffectClass
    undo: UndoKind
    who_allows: list[str]
    on_crash: str
    on_undo: str


def tool_facts(
    contract: Contract,
    tool: Tool,
    *,
    confined: bool,
    not_granted: str | None,
    no_undo: str | None = None,
) -> ToolFacts:
    """`no_undo` is why commands cannot be undone here."""
    rules = sorted(
        rules_for(contract.authority, tool.spec.name),
        key=lambda entry: (
            entry[0] is AuthorityLevel.REFUSE,
            bool(entry[1].when),
            entry[0].strictness,
        ),
        reverse=True,
    )
    obstacles = [f"No call runs now. {not_granted}"] if not_granted else []
    is_read = tool.traits.effect_class is EffectClass.READ
    undo, on_undo = tool.traits.undo, tool.traits.on_undo or _UNDO[tool.traits.undo]
    if no_undo and undo is UndoKind.WORKSPACE:
        undo, on_undo = UndoKind.NONE, f"Its commands cannot be undone: {no_undo}."
    return ToolFacts(
        name=tool.spec.name,
        rules=[RuleFacts(level, rule.when) for level, rule in rules],
        level=decide_authority(contract.authority, tool, [], confined=confined).level,
        not_granted=not_granted,
        effect_class=tool.traits.effect_class,
        undo=undo,
        who_allows=[*obstacles, *_who_allows(contract, tool, rules, confined)],
        on_crash=tool.traits.on_crash or _on_crash(tool),
        on_undo="There is nothing to undo." if is_read else on_undo,
    )


def approver(contract: Contract) -> str:
    """Where no approver is named, whoever started the run may answer for the consumer."""
    return contract.authority.approver or f"{contract.approver} or whoever started the run"


def _who_allows(
    contract: Contract, tool: Tool, rules: list[tuple[AuthorityLevel, Rule]], confined: bool
) -> Iterator[str]:
    authority = contract.authority
    usual = decide_authority(authority, tool, [], confined=True)
    if usual.level is AuthorityLevel.REFUSE:
        yield f"Every call is refused, because {usual.why}. No other rule counts."
        return
    if tool.traits.runs_model_code and not confined and authority.sandbox != "none":
        asks = f"so even a call that may run alone {_treatment(contract, AuthorityLevel.ASK)}"
        if authority.sandbox in LOCAL:
            yield f"There is no sandbox on this machine, {asks}. With a sandbox:"
        else:
            yield f"`{authority.sandbox}` does not confine commands, {asks}. If it confined them:"
    if tool.traits.after_verify:
        yield f"Every call {_treatment(contract, AuthorityLevel.AFTER_VERIFY)}. Then:"
    patterns = [(level, rule) for level, rule in rules if rule.when]
    for index, (level, rule) in enumerate(patterns):
        matches = " and ".join(f"`{name}` matches `{glob}`" for name, glob in rule.when.items())
        yield f"{'Else if' if index else 'If'} {matches}, it {_treatment(contract, level)}."
    subject = "Any other call" if patterns else "It"
    yield f"{subject} {_treatment(contract, usual.level)}, because {usual.why}."
    if authority.destructive and tool.traits.runs_model_code:
        treatment = _treatment(contract, AuthorityLevel(authority.destructive))
        yield f"A command that deletes or overwrites {treatment}, unless a pattern names it."
    if patterns and tool.traits.runs_model_code:
        yield (
            "Each command of a script is matched by itself, and the strictest answer holds. "
            "No pattern vouches for a command whose text does not show all that it does."
        )


def _treatment(contract: Contract, level: AuthorityLevel) -> str:
    return {
        AuthorityLevel.ALONE: "runs alone",
        AuthorityLevel.AFTER_VERIFY: "is held back until the verifier has passed",
        AuthorityLevel.ASK: f"needs the approval of {approver(contract)}",
        AuthorityLevel.ESCALATE: f"needs the approval of {contract.authority.escalate_to}",
        AuthorityLevel.REFUSE: "is refused",
    }[level]


def _on_crash(tool: Tool) -> str:
    match tool.traits.effect_class:
        case EffectClass.READ:
            return "It runs again, since it only reads."
        case EffectClass.KEYED:
            lifetime = format_duration(timedelta(seconds=tool.traits.key_lifetime))
            return (
                "It is sent again under the same key, which the receiver must honour for "
                f"{lifetime}. After that, unless a check can tell, {_IN_DOUBT}."
            )
        case EffectClass.CHECKABLE:
            return (
                "A check finds out whether it happened, and it is done again only if it did not. "
                f"If the check cannot tell, {_IN_DOUBT}."
            )
        case EffectClass.OPAQUE:
            return f"It is never repeated blindly: {_IN_DOUBT}."
