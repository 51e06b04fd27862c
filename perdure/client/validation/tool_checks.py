"""Whether each tool that a contract names is real, and is named where it can have an effect."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from perdure.client.validation.sandbox_checks import sandbox_findings
from perdure.config.settings import Settings
from perdure.contracts.model import Contract, EffectCheck, Rule
from perdure.contracts.rules import RuleViolation
from perdure.contracts.sources import ToolSource
from perdure.contracts.templates import split, strings
from perdure.core.errors import did_you_mean
from perdure.core.messages import JsonObject
from perdure.core.problems import Location, listed
from perdure.policy.authority import AuthorityLevel, rules_for
from perdure.policy.provenance.kinds import why_no_source
from perdure.tools import tool_names
from perdure.tools.available_tools import AvailableTools
from perdure.tools.base import EffectClass, Tool, ToolError
from perdure.tools.state import SET_STATE


def tool_findings(
    contract: Contract, known_tools: AvailableTools, settings: Settings, *, to_run: bool
) -> Iterator[RuleViolation]:
    known, offered = known_tools.tools, known_tools.expand(*tool_names.offered(contract))
    called = [*offered, *tool_names.of_sources(contract)]
    for index, name in enumerate(contract.tools):
        yield from _unknown(("tools", index), name, known_tools)
        tools = [known[each] for each in known_tools.expand(name) if each in known]
        if name in ("mcp", "plugins"):
            yield from (
                RuleViolation(("tools", index), t, is_warning=True)
                for t in known_tools.problems.values()
            )
        whys = [tool.unavailable(settings) for tool in tools]
        for why in dict.fromkeys(filter(None, whys)):
            yield RuleViolation(("tools", index), why, is_warning=not (to_run and all(whys)))
    helpers = {use.tool for terms in contract.mcp.values() for use in terms.uses.values()}
    for name in contract.actions.keys() - {*called} - helpers:
        cause = f"`{name}` is not under `tools`, so the model cannot call it."
        yield RuleViolation(("actions", name), cause, "Add it there.", is_warning=True)
    yield from _steps(contract, known_tools)
    yield from _sources(contract, known_tools)
    for level in AuthorityLevel:
        for index, rule in enumerate(getattr(contract.authority, level)):
            yield from _rule(("authority", level.value, index), level, rule, known_tools, called)
    for index, check in enumerate(contract.verifier):
        if isinstance(check, EffectCheck):
            yield from _counted(("verifier", index, "effect"), check, known, offered)
    commands = any(known[name].traits.runs_model_code for name in offered if name in known)
    yield from sandbox_findings(contract, commands, settings)


def _unknown(location: Location, name: str, known_tools: AvailableTools) -> Iterator[RuleViolation]:
    names = [*known_tools.tools, *known_tools.sets, *tool_names.RESERVED]
    if name not in names and (load_error := known_tools.problem_with(name)):
        yield RuleViolation(location, load_error)
    elif lacking := [
        each
        for each in known_tools.expand(name)
        if name in known_tools.sets and not known_tools.knows(each)
    ]:
        yield RuleViolation(
            location,
            f"The toolset `{name}` has no tool `{lacking[0]}`.",
            "See `perdure tools list`.",
        )
    elif name == SET_STATE and name not in names:
        yield RuleViolation(
            location, "There is no `state` to set.", "Declare one: `state: {seen: 0}`."
        )
    elif name == "schedule" and name not in names:
        yield RuleViolation(location, "Only a conversation can draft a schedule.", "Use `trigger`.")
    elif name not in names:
        fix = did_you_mean(name, names) or "See `perdure tools list`."
        yield RuleViolation(location, f"There is no tool `{name}`.", fix)


def _steps(contract: Contract, known_tools: AvailableTools) -> Iterator[RuleViolation]:
    known = known_tools.tools
    for index, step in enumerate(contract.steps):
        location = ("steps", index, "tool")
        yield from _unknown(location, step.tool, known_tools)
        if step.tool in known_tools.sets:
            yield RuleViolation(location, f"`{step.tool}` is a set of tools.", "Name one of them.")
        if step.tool == "finish" and index < len(contract.steps) - 1:
            yield RuleViolation(
                location, "The steps after `finish` would never run.", "Put it last."
            )
        if step.tool in known:
            yield from _arguments(location, known[step.tool], step.arguments)


def _sources(contract: Contract, known_tools: AvailableTools) -> Iterator[RuleViolation]:
    for index, source in enumerate(contract.sources):
        if not isinstance(source, ToolSource):
            continue
        location, name = ("sources", index, "tool"), source.tool
        levels = {level for level, rule in rules_for(contract.authority, name) if not rule.when}
        if name in known_tools.sets or name in tool_names.RESERVED:
            yield RuleViolation(
                location, f"`{name}` cannot be a source.", "Name one tool that reads."
            )
        elif (tool := known_tools.tools.get(name)) is None:
            yield from _unknown(location, name, known_tools)
        elif why := why_no_source(tool):
            fix = (
                "If it only reads, say so: with `read_only: true` on an action, or `read_only` "
                "in an MCP server's settings. For a command, use a `command` source."
            )
            yield RuleViolation(location, why, fix)
        elif strict := levels - {AuthorityLevel.ALONE}:
            cause = f"`{name}` is under `{min(strict)}`, and a source must run alone."
            yield RuleViolation(location, cause, "Take it out of that list.")
        else:
            yield from _arguments(location, tool, source.arguments)


def _arguments(location: Location, tool: Tool, arguments: JsonObject) -> Iterator[RuleViolation]:
    parts = (part for _, text in strings(arguments) for part in split(text, None))
    if all(isinstance(part, str) for part in parts):
        try:
            tool.parse(arguments)
        except ToolError as error:
            yield RuleViolation(location, str(error))


def _rule(
    location: Location,
    level: AuthorityLevel,
    rule: Rule,
    known_tools: AvailableTools,
    offered: list[str],
) -> Iterator[RuleViolation]:
    yield from _unknown(location, rule.tool, known_tools)
    if rule.tool in tool_names.RESERVED and level is not AuthorityLevel.ALONE:
        cause = f"`{rule.tool}` acts only inside the run, and always runs alone."
        yield RuleViolation(location, cause, "Remove this entry.")
    tools = [
        known_tools.tools[name]
        for name in known_tools.expand(rule.tool)
        if name in known_tools.tools
    ]
    if not tools:
        return
    if level is not AuthorityLevel.REFUSE and not any(tool.spec.name in offered for tool in tools):
        cause = f"`{rule.tool}` is not under `tools`, so this entry allows nothing."
        yield RuleViolation(location, cause, "Add it there.", is_warning=True)
    if level is AuthorityLevel.AFTER_VERIFY and any(map(_is_read, tools)):
        cause = f"`{rule.tool}` reads, and a read is of no use once the work is over."
        yield RuleViolation(location, cause, "Stage only tools that change something.")
    # A pattern on an argument that does not exist would never match, and so refuse nothing.
    arguments = {name for tool in tools for name in tool.spec.parameters.get("properties", {})}
    for name in rule.when.keys() - arguments:
        fix = did_you_mean(name, arguments) or f"It takes {listed(sorted(arguments), 'and')}."
        yield RuleViolation(
            (*location, "when", name), f"`{rule.tool}` has no argument `{name}`.", fix
        )
    for name, glob in rule.when.items():
        kinds = (t.spec.parameters.get("properties", {}).get(name, {}).get("type") for t in tools)
        if "boolean" in kinds and not any(fnmatchcase(each, glob) for each in ("true", "false")):
            cause = f"`{name}` is `true` or `false`, so this never matches."
            yield RuleViolation((*location, "when", name), cause, "Write it in lower case.")


def _counted(
    location: Location, check: EffectCheck, known: dict[str, Tool], offered: list[str]
) -> Iterator[RuleViolation]:
    tool = known.get(check.effect)
    if tool is None:
        fix = did_you_mean(check.effect, known) or "Name one tool that changes something."
        yield RuleViolation(location, f"There is no tool `{check.effect}` to count.", fix)
    elif _is_read(tool):
        cause = f"`{check.effect}` only reads, and reads are not in the ledger."
        yield RuleViolation(location, cause, "Check the report instead.")
    elif check.at_least and check.effect not in offered:
        cause = f"`{check.effect}` is not under `tools`, so this can never pass."
        yield RuleViolation(location, cause, "Add it there.")


def _is_read(tool: Tool) -> bool:
    return tool.traits.effect_class is EffectClass.READ
