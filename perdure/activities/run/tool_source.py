"""The `tool` source: the result of a read-only tool, under the rules of any other call."""

import asyncio
from dataclasses import replace

from perdure.activities import hooks
from perdure.activities.context import RunContext
from perdure.activities.tools.authorization import decide
from perdure.activities.tools.calls import run_read
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.contracts.sources import SOURCE_FILES, ToolSource
from perdure.contracts.templates import render_json
from perdure.core.errors import PerdureError, RunFailure
from perdure.core.ids import EffectId, derived_id
from perdure.core.messages import Message, ToolCall
from perdure.effects import gate
from perdure.policy.authority import AuthorityLevel
from perdure.policy.provenance.kinds import why_no_source
from perdure.sources import reader
from perdure.sources.base import SourceContent, SourceError, SourceHistory, digest
from perdure.tools.base import LARGEST_VALUE, TOO_LARGE_FOR_A_VALUE, ToolError
from perdure.tools.sensitive.inventory import run_masker

_LONGEST_ERROR = 2000


async def read(context: RunContext, position: int, history: SourceHistory) -> SourceContent:
    """Raises SourceError, SignInNeeded or TryAgain."""
    source = context.contract.sources[position]
    assert isinstance(source, ToolSource)
    try:
        content = await _call(context, source, position)
        return await asyncio.to_thread(
            reader.apply_select, source, content, context.values, history
        )
    except SignInNeeded:
        raise
    except (PerdureError, ToolError, RunFailure) as error:
        raise SourceError(str(error), isinstance(error, TokenUnavailable)) from None


async def _call(context: RunContext, source: ToolSource, position: int) -> SourceContent:
    known = await context.available_tools()
    if (tool := known.tools.get(source.tool)) is None:
        why = known.problem_with(source.tool) or ""
        raise SourceError(f"The tool {source.tool} cannot be loaded now. {why}".strip())
    if why_not := why_no_source(tool):
        raise SourceError(why_not)
    key = EffectId(derived_id(context.run_id, "source", str(position)))
    arguments = tool.parse(render_json(source.arguments, context.values))
    invocation = replace(context.invocation(key, arguments), as_value=True)
    intent = await decide(context, tool, invocation, None)
    assert intent.decision
    if intent.decision.level is AuthorityLevel.REFUSE:
        raise SourceError(f"The call is refused: {intent.decision.why}.")
    if intent.decision.level is not AuthorityLevel.ALONE:
        raise SourceError(f"A source cannot wait for approval, and {intent.decision.why}.")
    if not await context.store.read(gate.is_granted, intent):
        raise SourceError(f"{source.tool} is not granted. See `perdure grants list`.")
    call = ToolCall(id=key, name=source.tool, arguments=arguments)
    output = await run_read(context, call, intent)
    masked = await asyncio.to_thread(run_masker(context.tool_env).text, output.text)
    await hooks.after_tool(context, call, Message.result(key, masked, is_error=output.is_error))
    if output.error:
        raise SourceError(masked[:_LONGEST_ERROR])
    if len(output.text) > LARGEST_VALUE:
        raise SourceError(TOO_LARGE_FOR_A_VALUE)
    return SourceContent(output.text, digest(output.text), {SOURCE_FILES: output.seen})
