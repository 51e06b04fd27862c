"""Once an agent holds a stranger's text, a call that this text could be steering must ask."""

from dataclasses import dataclass, replace

from sqlmodel import Session

from perdure.contracts.model import Contract
from perdure.contracts.templates import strings
from perdure.core.labels import one_line
from perdure.policy.authority import PolicyDecision, matches
from perdure.policy.provenance import allowances, commands, instructions, kinds, links, targets
from perdure.policy.provenance.read_history import ReadHistory
from perdure.policy.provenance.targets import CallTarget
from perdure.tools.actions.tool import ActionTool
from perdure.tools.base import EffectClass, Facet, Invocation, Tool
from perdure.tools.sensitive.commands import is_git_config, requested_instructions
from perdure.tools.sensitive.names import is_instruction_file
from perdure.tools.shell import network_use
from perdure.tools.web.host_rules import HostRules

_STORES = "later runs would take this as an instruction"


@dataclass(frozen=True)
class ProposedCall:
    """A call that a model made."""

    contract: Contract
    tool: Tool
    call: Invocation
    facets: list[Facet]
    confined: bool
    is_memory: bool = False
    """The tool is one of an external memory provider."""

    @property
    def name(self) -> str:
        return self.tool.spec.name

    def patterns(self, argument: str, facet: Facet | None = None) -> list[str]:
        facet = facet or self.facets[0]
        return allowances.patterns(self.contract.authority, self.name, facet, argument)


@dataclass(frozen=True)
class _Concern:
    why: str
    subjects: tuple[str, ...] = ()
    """What standing approvals would have to cover. With none, it asks each time."""


def applies_to(proposal: ProposedCall) -> bool:
    """False for most calls of ordinary work, which then cost no query. Blocks briefly."""
    name, tool = proposal.name, proposal.tool
    if name in kinds.FILE_EDITS:
        path = proposal.facets[0].arguments["path"]
        given = is_instruction_file(proposal.call.arguments["path"])
        return given or kinds.holds_instructions(proposal.call.tool_env, path)
    watched = {*kinds.FETCHES, *kinds.INSTRUCTION_STORES, "send_message", "browser_type"}
    return name in watched or name not in kinds.BUILT_IN or tool.traits.runs_model_code


def narrow(
    db: Session, proposal: ProposedCall, decision: PolicyDecision
) -> tuple[PolicyDecision, Invocation]:
    """The contract's ruling, or a stricter one, and the call as it may run. Raises ToolError."""
    call = proposal.call
    assert call.author
    known = ReadHistory(db, call.tool_env, call.author.transcript_id, call.author.step)
    if known.mark is None:
        return decision, call
    if proposal.tool.traits.runs_model_code or isinstance(proposal.tool, ActionTool):
        # Which files a command writes is known only as it runs. It is undone then, and may ask.
        globs = instructions.globs(call.tool_env)
        call = replace(call, tool_env=replace(call.tool_env, instruction_globs=globs))
    if proposal.tool.traits.runs_model_code and (named := requested_instructions(call)):
        decision = decision.require_approval(
            f"the agent has read {known.mark.untrusted}, and {_changes(named)}"
        )
    if (concern := _concern(proposal, known)) is None:
        return decision, call
    # A standing approval counts only if it was given for this very target.
    subjects = concern.subjects if decision.subjects or not decision.level.asks else ()
    subjects = subjects and tuple(dict.fromkeys([*decision.subjects, *subjects]))
    stricter = decision.require_approval(
        f"the agent has read {known.mark.untrusted}, and {concern.why}"
    )
    return replace(stricter, subjects=subjects), call


def _changes(names: list[str]) -> str:
    configs = [*filter(is_git_config, names)]
    others = ", ".join(name for name in names if name not in configs)
    parts = [f"later runs would take {others} as instructions"] if others else []
    return ", and ".join([*parts, *["this can change where git pushes to"] * bool(configs)])


def _concern(proposal: ProposedCall, known: ReadHistory) -> _Concern | None:
    name, is_read = proposal.name, proposal.tool.traits.effect_class is EffectClass.READ
    if name in kinds.FETCHES:
        return _fetch(proposal, known)
    if name in kinds.INSTRUCTION_STORES or (proposal.is_memory and not is_read):
        return _store(proposal, known)
    if name in kinds.FILE_EDITS:
        return _edit(proposal, known)
    if name == "browser_type":
        return _typing(proposal, known)
    if name == "send_message":
        return _message(proposal, known)
    if proposal.tool.traits.runs_model_code:
        return _command(proposal, known)
    return (None if is_read else _outside_edit(proposal)) or _action(proposal, known)


def _fetch(proposal: ProposedCall, known: ReadHistory) -> _Concern | None:
    url = proposal.call.arguments["url"]
    if known.has_link(url) or _has_pattern(proposal, CallTarget("url", url, is_address=True)):
        return None
    contract, site = proposal.contract, links.host_of(url)
    if allowances.reads_only_the_web(contract) and allowances.names_site(contract, site):
        return None  # It has nothing private to carry out.
    HostRules.of(proposal.call.tool_env).require_possible(url)
    why = "the model composed this URL, which could carry out what it has read"
    return _Concern(why, (one_line(site, 300),))


def _action(proposal: ProposedCall, known: ReadHistory) -> _Concern | None:
    tool, arguments = proposal.tool, proposal.call.arguments
    found = targets.of_call(tool, proposal.contract.actions.get(proposal.name), arguments)
    is_read = tool.traits.effect_class is EffectClass.READ
    only_fetches = is_read and not targets.has_other_text(tool, arguments, found)

    def is_known(target: CallTarget) -> bool:
        if not target.is_address:
            return known.trusts(target.value)
        if only_fetches and known.has_link(target.value):
            return True
        return known.trusts_link(target.value) or known.trusts(target.value)

    unknown = [each for each in found if not (_has_pattern(proposal, each) or is_known(each))]
    if not unknown:
        return None
    names = ", ".join(dict.fromkeys(f"`{one_line(each.argument)}`" for each in unknown))
    subjects = tuple(f"{each.argument}={each.value}" for each in unknown)
    is_short = len(subjects) <= 10 and all(len(each) <= 300 for each in subjects)
    return _Concern(_unnamed(names), subjects if is_short else ())


def _message(proposal: ProposedCall, known: ReadHistory) -> _Concern | None:
    to = proposal.call.arguments["to"]
    if _has_pattern(proposal, CallTarget("to", to, is_address=False)):
        return None
    is_known = known.trusts(to) or known.trusts(to.partition(":")[2])
    if is_known or to in proposal.contract.consumer.deliver:
        return None
    return _Concern(_unnamed("`to`"), (to,))


def _typing(proposal: ProposedCall, known: ReadHistory) -> _Concern | None:
    """What is typed goes to the page's site."""
    site = proposal.facets[0].subject
    if allowances.names_site(proposal.contract, site):
        return None
    if known.trusts_site(site) or proposal.patterns("text"):
        return None
    return _Concern(f"no trusted text names {one_line(site)}, which would get the text", (site,))


def _command(proposal: ProposedCall, known: ReadHistory) -> _Concern | None:
    """One that is limited to named hosts has no target of the model's choosing."""
    network = proposal.call.tool_env.network
    if proposal.confined and network is not True and "*" not in (network or ()):
        return None
    argument = "command" if "command" in proposal.call.arguments else "code"
    unnamed = [facet for facet in proposal.facets if not proposal.patterns(argument, facet)]

    def sends_nothing(facet: Facet) -> bool:
        text = facet.arguments.get("command", "")
        url = network_use.only_url(text)
        return facet.plain and (known.has_link(url) if url else network_use.cannot_connect(text))

    script = commands.script_of(proposal.call.arguments)
    may_redirect = "<" in script  # Bash opens a connection for `< /dev/tcp/HOST/PORT`.
    if not (unknown := [facet for facet in unnamed if may_redirect or not sends_nothing(facet)]):
        return None
    why = "this command can reach any host, so it could carry out what the agent has read"
    if network_use.fetches(script):
        return _Concern(why)
    programs = {facet.subject.partition(" ")[0] for facet in unknown}
    return _Concern(why, tuple(sorted(f"{program} on any host" for program in programs)))


def _store(proposal: ProposedCall, known: ReadHistory) -> _Concern | None:
    arguments, entries = proposal.call.arguments, proposal.contract.authority
    if any(matches(r, proposal.facets[0]) for r in allowances.unattended(entries, proposal.name)):
        return None
    is_new = arguments.get("action") in ("add", "create") and not proposal.is_memory
    if is_new and any(instructions.is_dictated(arguments["content"], m) for m in known.messages):
        return None
    return _Concern(_STORES)


def _edit(proposal: ProposedCall, known: ReadHistory) -> _Concern | None:
    arguments, path = proposal.call.arguments, proposal.facets[0].arguments["path"]
    if any(glob == path or instructions.is_named_by(glob) for glob in proposal.patterns("path")):
        return None
    added = arguments.get("content")
    if proposal.name == "patch":
        old, new = arguments["old_string"], arguments["new_string"]
        added = new.removeprefix(old) if new.startswith(old) else None
    naming = (message for message in known.messages if targets.appears_in(path, message))
    if added and any(instructions.is_dictated(added, message) for message in naming):
        return None
    return _Concern(_STORES)


def _outside_edit(proposal: ProposedCall) -> _Concern | None:
    """An action or an MCP tool can write such a file too."""
    for argument, value in proposal.call.arguments.items():
        paths = (text for _, text in strings(value) if len(text) < 4096 and "\n" not in text)
        is_named = any(map(instructions.is_named_by, proposal.patterns(argument)))
        if not is_named and any(map(is_instruction_file, paths)):
            return _Concern(_STORES)
    return None


def _has_pattern(proposal: ProposedCall, target: CallTarget) -> bool:
    whole = proposal.facets[0].arguments.get(target.argument, "")
    return any(
        allowances.covers(glob, whole, target.value, is_address=target.is_address)
        for glob in proposal.patterns(target.argument)
    )


def _unnamed(arguments: str) -> str:
    return f"neither trusted text nor a `when` pattern names the value of {arguments}"
