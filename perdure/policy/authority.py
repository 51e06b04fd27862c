"""What a contract's `authority` says about one call. The gate checks grants and approvals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import reduce

from perdure.contracts.model import Authority, Rule
from perdure.core.file_names import comparable
from perdure.tools import tool_names
from perdure.tools.backends.named import LOCAL
from perdure.tools.base import EffectClass, Facet, Tool, UndoKind

_ONLY_A_PERSON = "only a person can decide this"


class AuthorityLevel(StrEnum):
    """From the most lenient to the strictest. The values are the lists of `authority`."""

    ALONE = "alone"
    AFTER_VERIFY = "after_verify"
    ASK = "ask"
    ESCALATE = "escalate"
    REFUSE = "refuse"

    @property
    def strictness(self) -> int:
        return list(AuthorityLevel).index(self)

    @property
    def asks(self) -> bool:
        return self in (AuthorityLevel.ASK, AuthorityLevel.ESCALATE)


@dataclass(frozen=True)
class PolicyDecision:
    level: AuthorityLevel
    why: str
    staged: bool = False
    """The call waits for the verifier. A script can both wait and ask, for different commands."""
    subjects: tuple[str, ...] = ()
    """The kinds of call that standing approvals must cover for no person to be asked."""
    warnings: tuple[str, ...] = ()
    """The reasons given to `require_approval`. An approval counts only if it showed them all."""

    def require_approval(self, why: str, subjects: tuple[str, ...] = ()) -> "PolicyDecision":
        """Returns this decision, changed so that a person must approve the call.

        `why` follows "because", and must be the same each time that the call is decided. Standing
        approvals answer the question only if they cover `subjects` and the earlier subjects. If
        either reason has none, the person is asked every time.
        """
        if self.level is AuthorityLevel.REFUSE:
            return self
        warnings = (*self.warnings, why)
        if not self.level.asks:
            level = AuthorityLevel.ASK
            return replace(self, level=level, why=why, subjects=subjects, warnings=warnings)
        reasons = ", and ".join(dict.fromkeys([why, self.why]))
        both = subjects and self.subjects and tuple(dict.fromkeys([*self.subjects, *subjects]))
        return replace(self, why=reasons, subjects=both, warnings=warnings)


def decide_authority(
    authority: Authority, tool: Tool, facets: list[Facet], *, confined: bool
) -> PolicyDecision:
    """Returns the strictest decision on any of the things that the call does."""
    floor, unconfined = [], None
    if tool.traits.runs_model_code and not confined and authority.sandbox != "none":
        unconfined = "there is no sandbox on this machine"
        if authority.sandbox not in LOCAL:
            unconfined = f"`{authority.sandbox}` does not confine commands"
        floor = [PolicyDecision(AuthorityLevel.ASK, unconfined)]
    elif tool.traits.always_asks:
        floor = [PolicyDecision(AuthorityLevel.ASK, _ONLY_A_PERSON)]
    decisions = [
        (decision, facet)
        for facet in facets or [Facet({})]
        for decision in (*_decisions_for(authority, tool, facet), *floor)
    ]
    strictest = max(
        (decision for decision, _ in decisions), key=lambda decision: decision.level.strictness
    )
    asking = [facet for decision, facet in decisions if decision.level is AuthorityLevel.ASK]
    # Outside a sandbox, a program's name does not say where a redirection leads.
    unclear = not confined and not all(facet.plain for facet in asking)
    once_only = strictest.level is not AuthorityLevel.ASK or tool.traits.always_asks or unclear
    decided = replace(
        strictest,
        staged=tool.traits.after_verify
        or any(decision.level is AuthorityLevel.AFTER_VERIFY for decision, _ in decisions),
        subjects=() if once_only else tuple(sorted({facet.subject for facet in asking})),
    )
    if unconfined:  # The approver is told, and an approval given with the sandbox does not count.
        decided = decided.require_approval(unconfined, decided.subjects)
    warnings = dict.fromkeys(why for facet in facets for why in facet.warnings)
    return reduce(PolicyDecision.require_approval, warnings, decided)


def rules_for(authority: Authority, tool_name: str) -> Iterator[tuple[AuthorityLevel, Rule]]:
    for level in AuthorityLevel:
        for rule in getattr(authority, level.value):
            if tool_name in tool_names.expand(rule.tool):
                yield level, rule


def describe(rule: Rule) -> str:
    patterns = " and ".join(f"{name} is `{glob}`" for name, glob in rule.when.items())
    return f"{rule.tool} when {patterns}" if patterns else rule.tool


def _decisions_for(authority: Authority, tool: Tool, facet: Facet) -> list[PolicyDecision]:
    rules = list(rules_for(authority, tool.spec.name))
    matching = [(level, rule) for level, rule in rules if matches(rule, facet)]
    decisions = [_best(matching, tool)]
    others = rules_for(authority, tool.traits.also_ruled_as or "")
    if also := [(level, rule) for level, rule in others if matches(rule, facet)]:
        decisions.append(_best(also, tool))
    is_named = facet.plain and any(rule.when for _, rule in matching)
    if facet.destructive and authority.destructive and not is_named:
        decisions.append(
            PolicyDecision(
                AuthorityLevel(authority.destructive), f"`{facet.subject}` is destructive"
            )
        )
    if facet.plain:
        return decisions
    # The text does not show all that it does. So a pattern can make it stricter and never laxer,
    # and it might be hiding what some other pattern is there to catch.
    decisions.append(_best([(level, rule) for level, rule in matching if not rule.when], tool))
    if any(rule.when and level is not AuthorityLevel.ALONE for level, rule in rules):
        decisions.append(
            PolicyDecision(AuthorityLevel.ASK, "the patterns cannot tell all that it does")
        )
    return decisions


def _best(matching: list[tuple[AuthorityLevel, Rule]], tool: Tool) -> PolicyDecision:
    """`refuse` always wins, then a pattern beats a bare name, then the stricter wins."""
    if matching:
        level, rule = max(
            matching,
            key=lambda m: (m[0] is AuthorityLevel.REFUSE, bool(m[1].when), m[0].strictness),
        )
        return PolicyDecision(level, f"`authority.{level}` lists {describe(rule)}")
    if tool.traits.effect_class is EffectClass.READ:
        return PolicyDecision(AuthorityLevel.ALONE, "it only reads")
    if tool.traits.undo is UndoKind.EXACT:
        return PolicyDecision(AuthorityLevel.ALONE, "it can be restored exactly")
    if tool.traits.always_asks:
        return PolicyDecision(AuthorityLevel.ASK, _ONLY_A_PERSON)
    if tool.traits.runs_alone:
        return PolicyDecision(AuthorityLevel.ALONE, "it affects only the person who asked")
    return PolicyDecision(AuthorityLevel.ASK, "`authority` does not let it run alone")


def matches(rule: Rule, facet: Facet) -> bool:
    def fits(name: str, glob: str) -> bool:
        value = facet.arguments.get(name)
        if name == "path" and value is not None:
            value, glob = comparable(value), comparable(glob)
        # `git *` is meant to cover a bare `git` too.
        return value is not None and (fnmatchcase(value, glob) or glob == f"{value} *")

    return all(fits(name, glob) for name, glob in rule.when.items())
