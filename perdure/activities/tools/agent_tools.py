"""Loads the tools of one agent of a run, and chooses which definitions the model is sent."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from sqlmodel import Session

from perdure.agent import tool_search
from perdure.agent.loop_tools import job_tools
from perdure.agent.memory import recall
from perdure.agent.paging import READ_OUTPUT, ReadOutput
from perdure.contracts.model import Contract
from perdure.core.errors import Layer, RunFailure, UsageError
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.policy import grants
from perdure.store.tables import RunRow
from perdure.tools import tool_names
from perdure.tools.actions.tool import ActionTool
from perdure.tools.available_tools import AvailableTools, digest, load_available_tools
from perdure.tools.base import EffectClass, Tool, ToolEnvironment
from perdure.tools.state import SET_STATE


async def load(
    tool_env: ToolEnvironment, contract: Contract, folder: Path, more: Sequence[Tool]
) -> tuple[AvailableTools, dict[str, Tool]]:
    """Returns every known tool, and those of the contract. Runs the contract's Python files."""
    names = tool_names.offered(contract)
    try:
        known = await asyncio.to_thread(
            load_available_tools,
            tool_env.settings,
            tool_env.project,
            contract,
            folder,
            more,
            principal=tool_env.principal,
        )
        provided = await recall.provider_tools(tool_env) if "memory" in names else []
    except UsageError as error:
        raise RunFailure(Layer.CONTRACT, str(error)) from error
    tools = {name: known.tools[name] for name in names if name in known.tools}
    return known, tools | {t.spec.name: t for t in provided if not known.knows(t.spec.name)}


def require_all(contract: Contract, known: AvailableTools, tools: dict[str, Tool]) -> None:
    for name in tool_names.offered(contract):
        if name not in tools:
            why = f"The tool {name} no longer exists. {known.problem_with(name) or ''}"
            raise RunFailure(Layer.CONTRACT, why.strip())


def loop_tools(
    tool_env: ToolEnvironment,
    known: AvailableTools,
    tools: dict[str, Tool],
    page_size: int,
    *,
    is_subagent: bool,
) -> dict[str, Tool]:
    """The tools that the agent loop adds to those of the contract."""
    own: list[Tool] = [ReadOutput(page_size)]
    if tool_env.contract and not (tool_env.session_id or is_subagent):
        own += job_tools(tool_env.require_store(), RunId(tool_env.run_id), tool_env.contract)
    if hidden := tool_search.held_back(tools, known.origins):
        own += [tool_search.FindTools(hidden, known.origins), tool_search.CallTool()]
    return {tool.spec.name: tool for tool in own}


def specs(
    tool_env: ToolEnvironment, known: AvailableTools, tools: dict[str, Tool], own: dict[str, Tool]
) -> list[JsonObject]:
    """The definitions that the model is sent. `own` are the agent loop's tools."""
    offered, hidden = tools | own, tool_search.held_back(tools, known.origins)
    # Adding a tool later empties the provider's cache, so one is left out only if rarely needed.
    if not tool_env.session_id and all(map(_has_short_results, tools.values())):
        del offered[READ_OUTPUT]
    return [tool.spec.model_dump() for name, tool in offered.items() if name not in hidden]


def _has_short_results(tool: Tool) -> bool:
    """The file tools page their own results, and an action that writes gets a receipt."""
    is_writing_action = (
        isinstance(tool, ActionTool) and tool.traits.effect_class is not EffectClass.READ
    )
    return is_writing_action or "files" in tool.toolsets or tool.spec.name == SET_STATE


async def has_changed(tool: Tool, pinned: Mapping[str, str], tool_env: ToolEnvironment) -> bool:
    """Whether the tool's definition has changed since the contract was read."""
    was = pinned.get(tool.spec.name)
    return was is not None and was != digest(tool, await tool.current_spec(tool_env))


def grant_provided(db: Session, run: RunRow, contract: Contract, tools: Iterable[str]) -> None:
    """A memory provider's tools come with `memory`, and only the worker knows their names."""
    if provided := [name for name in tools if name not in tool_names.offered(contract)]:
        grants.grant_new_tools(db, run.principal, run.contract, provided)
