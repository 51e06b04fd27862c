"""An MCP tool with the check, the undo and the `once_per` that a contract gives it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from perdure.config.settings import Settings
from perdure.connections import placeholders
from perdure.contracts.mcp import McpTerms, ToolUse
from perdure.contracts.model import Contract
from perdure.contracts.templates import TemplateError, references, render, render_json, strings
from perdure.core.errors import did_you_mean
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject, ToolSpec
from perdure.core.problems import Location, listed
from perdure.tools.actions.declared import (
    as_tool_error,
    business_key,
    declared_traits,
    missing_result,
    public_values,
)
from perdure.tools.actions.tool import ActionTool
from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    Tool,
    ToolEnvironment,
    ToolError,
    ToolUnavailable,
)
from perdure.tools.external_tools import ExternalTools
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.tool_names import BadTool

WENT_BADLY = {"perdure": "The tool reported an error."}
"""The receipt of a call that may have done all, some or none of its work."""
NOT_KNOWN = "It reported an error, so what it changed is not known. See to it by hand."


class ConfiguredMcpTool(Tool):
    def __init__(self, tool: Tool, terms: McpTerms, helpers: Mapping[str, Tool]) -> None:
        self._tool, self._terms, self.trusted = tool, terms, terms.trusted
        self._helpers = {use.tool: helpers[use.tool] for use in terms.uses.values()}
        self.spec = tool.spec
        traits = declared_traits(
            read_only=False,
            idempotent=tool.traits.effect_class is EffectClass.KEYED,
            has_check=terms.check is not None,
            has_undo=terms.undo is not None,
            key_lifetime=timedelta(seconds=tool.traits.key_lifetime),
            once_for=terms.once_for,
        )
        # That the tool is safe to repeat says nothing of the other tool that undoes it.
        may_repeat = (
            terms.undo and helpers[terms.undo.tool].traits.effect_class is EffectClass.KEYED
        )
        otherwise = EffectClass.CHECKABLE if terms.check else EffectClass.OPAQUE
        self.traits = replace(traits, undo_class=EffectClass.KEYED if may_repeat else otherwise)
        if tool.traits.effect_class is EffectClass.READ:
            self.traits = tool.traits

    def parse(self, arguments: JsonObject) -> JsonObject:
        return self._tool.parse(arguments)

    def unavailable(self, settings: Settings) -> str | None:
        return self._tool.unavailable(settings)

    async def current_spec(self, tool_env: ToolEnvironment) -> ToolSpec:
        return await self._tool.current_spec(tool_env)

    async def close_resources(self, tool_env: ToolEnvironment) -> None:
        await self._tool.close_resources(tool_env)

    def timeout(self, call: Invocation) -> float:
        """Returns the time limit of the call or its undo, plus that of the check."""
        seconds = {
            key: self._helpers[use.tool].timeout(call) for key, use in self._terms.uses.items()
        }
        return max(self._tool.timeout(call), seconds.get("undo", 0)) + seconds.get("check", 0)

    def facets(self, call: Invocation) -> list[Facet]:
        return self._tool.facets(call)

    def once_per(self, call: Invocation) -> str | None:
        return business_key(self._terms.once_per, self._with_every_param(call))

    async def run(self, call: Invocation) -> InvocationResult:
        result = await self._tool.run(call)
        if not result.is_error:
            return result
        with suppress(OutcomeUnknown):
            if await self.check(call) is None:
                raise ToolError(result.text)
        return replace(result, receipt=WENT_BADLY)

    async def check(self, call: Invocation) -> InvocationResult | None:
        check = self._terms.check
        if check is None:
            return await super().check(call)
        try:
            values = self._values(call)
            found, missing = (
                text and render(text, values) for text in (check.found, check.missing)
            )
            answer = await self._ask(check, await self._call_of(check, call, call.key))
        except (TemplateError, ToolError) as error:
            raise OutcomeUnknown(str(error)) from None
        says_no = bool(missing and missing in answer.text)
        says_yes = not answer.is_error and (not says_no if found is None else found in answer.text)
        if says_yes and not says_no:
            return InvocationResult(
                f"It happened, as {check.tool} shows: {answer.text}", answer.receipt
            )
        if not says_yes and (says_no or not answer.is_error):
            return None
        excerpt = one_line(run_masker(call.tool_env).text(answer.text), 500)
        raise OutcomeUnknown(f"{check.tool} gave no clear yes or no: {excerpt}")

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        undo = self._terms.undo
        if undo is None:
            return await super().undo(call, receipt, key)
        if receipt == WENT_BADLY:
            # A move that failed because its target exists must not have that target moved back.
            raise ToolError(NOT_KNOWN)
        if missing_result(undo.arguments, receipt) and self._terms.check:
            try:
                found = await self.check(call)
            except OutcomeUnknown as error:
                raise ToolUnavailable(f"The undo needs what its check returns. {error}") from None
            if found is None:
                return InvocationResult("There is nothing to undo: its check does not find it.")
            receipt = found.receipt
        if lacking := missing_result(undo.arguments, receipt):
            raise ToolError(f"The undo needs `{lacking}`, which was not recorded. Undo it by hand.")
        try:
            with as_tool_error():
                undoing = await self._call_of(undo, call, key, receipt)
                result = await self._helpers[undo.tool].run(undoing)
        except ToolError as error:
            if self.traits.undo_class is EffectClass.KEYED:  # An earlier send may have succeeded.
                raise ToolUnavailable(str(error)) from None
            raise
        if result.is_error:
            raise ToolError(f"{undo.tool} reported an error: {result.text}")
        return result

    async def _ask(self, check: ToolUse, call: Invocation) -> InvocationResult:
        helper = self._helpers[check.tool]
        try:
            return await helper.run(call)
        except ToolError as error:
            # An action reports a 404 as ToolError. From an MCP tool, it means the call was not
            # made.
            if isinstance(helper, ActionTool) and not isinstance(error, ToolUnavailable):
                return InvocationResult(str(error), is_error=True)
            raise

    async def _call_of(
        self, use: ToolUse, call: Invocation, key: str, receipt: Any = None
    ) -> Invocation:
        tool_env = call.tool_env
        values = self._values(call) | {"secret": tool_env.secrets(), "result": receipt}
        rendered, seconds = render_json(use.arguments, values), self.timeout(call) / 4
        arguments = self._helpers[use.tool].parse(
            await placeholders.fill_json(tool_env, rendered, seconds)
        )
        return replace(call, arguments=arguments, key=key)

    def _values(self, call: Invocation) -> dict[str, Any]:
        return public_values(self._with_every_param(call))

    def _with_every_param(self, call: Invocation) -> Invocation:
        declared = self.spec.parameters["properties"]
        defaults = {name: each.get("default") for name, each in declared.items()}
        return replace(call, arguments=defaults | call.arguments)


def with_terms(external: ExternalTools, contract: Contract) -> ExternalTools:
    """Wraps the tools that the contract configures under `mcp`. Raises BadTool."""
    served = {tool.spec.name: tool for tools in external.tools.values() for tool in tools}
    helpers = served | {name: ActionTool(name, each) for name, each in contract.actions.items()}
    bound: dict[str, Tool] = {}
    for name, terms in contract.mcp.items():
        tool = _find(("mcp", name), name, served, external, "No MCP server has a tool")
        is_only_trust = terms.trusted and not (terms.uses or terms.once_per)
        if tool.traits.effect_class is EffectClass.READ and not is_only_trust:
            cause = f"`{name}` is a read, so none of this would ever be used."
            raise BadTool(("mcp", name), cause, "Remove it, or give the tool the class `opaque`.")
        for key, use in terms.uses.items():
            where = ("mcp", name, key)
            helper = _find(
                (*where, "tool"), use.tool, helpers, external, "There is no MCP tool or action"
            )
            _check_arguments(where, use, helper)
        _check_params(("mcp", name), terms, tool)
        bound[name] = ConfiguredMcpTool(tool, terms, helpers)
    tools = {
        server: [bound.get(tool.spec.name, tool) for tool in each]
        for server, each in external.tools.items()
    }
    return replace(external, tools=tools)


def _find(
    where: Location, name: str, tools: Mapping[str, Tool], external: ExternalTools, none: str
) -> Tool:
    if name in tools:
        return tools[name]
    if problem := external.problems.get(name.partition("__")[0]):
        raise BadTool(where, problem)
    raise BadTool(
        where, f"{none} `{name}`.", did_you_mean(name, tools) or "See `perdure tools list`."
    )


def _check_arguments(where: Location, use: ToolUse, helper: Tool) -> None:
    for name in use.arguments:
        _require_argument((*where, "arguments", name), name, helper)
    for name in helper.spec.parameters.get("required", ()):
        if name not in use.arguments:
            raise BadTool(where, f"`{use.tool}` needs `{name}`.", "Add it under `arguments`.")


def _check_params(where: Location, terms: McpTerms, tool: Tool) -> None:
    for location, text in strings(terms.model_dump(mode="json"), where):
        for reference in references(text):
            if reference.namespace == "param":
                _require_argument(location, reference.name, tool)


def _require_argument(where: Location, name: str, tool: Tool) -> None:
    known = tool.spec.parameters.get("properties", {})
    if name not in known and not tool.spec.parameters.get("additionalProperties"):
        takes = f"It takes {listed(known, 'and')}." if known else "It takes none."
        cause = f"`{tool.spec.name}` has no argument `{name}`."
        raise BadTool(where, cause, did_you_mean(name, known) or takes)
