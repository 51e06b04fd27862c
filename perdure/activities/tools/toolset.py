"""The tools of one agent of a run."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from sqlmodel import Session

from perdure.agent import tool_search
from perdure.agent.loop_tools import job_tools
from perdure.agent.memory import recall
from perdure.agent.paging import READ_OUTPUT, ReadOutput
from perdure.agent.tool_registry import ToolRegistry, digest, load_registry
from perdure.contracts.model import Contract
from perdure.core.errors import Layer, RunFailure, UsageError
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.policy import grants
from perdure.store.tables import EffectRow, RunRow
from perdure.tools import registry
from perdure.tools.actions.tool import ActionTool
from perdure.tools.base import EffectClass, Tool, ToolEnvironment
from perdure.tools.state import SET_STATE


@dataclass(frozen=True)
class AgentToolset:
    tool_env: ToolEnvironment
    contract: Contract
    known_tools: ToolRegistry
    tools: dict[str, Tool]
    """Those of the contract that exist now. Their calls go through the gate."""
    page_size: int
    is_sub_agent: bool = False

    @classmethod
    async def load(
        cls,
        tool_env: ToolEnvironment,
        contract: Contract,
        folder: Path,
        page_size: int,
        more: Sequence[Tool],
    ) -> Self:
        """Runs the contract's Python files."""
        names = registry.offered(contract)
        try:
            known_tools = await asyncio.to_thread(
                load_registry, tool_env.settings, tool_env.project, contract, folder, more
            )
            provided = await recall.provider_tools(tool_env) if "memory" in names else []
        except UsageError as error:
            raise RunFailure(Layer.CONTRACT, str(error)) from error
        tools = {name: known_tools.tools[name] for name in names if name in known_tools.tools}
        tools |= {
            tool.spec.name: tool for tool in provided if not known_tools.knows(tool.spec.name)
        }
        return cls(tool_env, contract, known_tools, tools, page_size)

    def require_whole(self) -> None:
        for name in registry.offered(self.contract):
            if name not in self.tools:
                why = (
                    f"The tool {name} no longer exists. {self.known_tools.trouble_with(name) or ''}"
                )
                raise RunFailure(Layer.CONTRACT, why.strip())

    def handed_down(self, names: Collection[str]) -> Self:
        tools = {name: self.tools[name] for name in names if name in self.tools}
        return replace(self, tools=tools, is_sub_agent=True)

    @cached_property
    def loop_tools(self) -> dict[str, Tool]:
        """The loop's own, which need no authority."""
        tool_env, store = self.tool_env, self.tool_env.require_store()
        tools: list[Tool] = [ReadOutput(self.page_size)]
        if not (tool_env.session_id or self.is_sub_agent):
            tools += job_tools(store, RunId(tool_env.run_id), self.contract)
        if self._hidden:
            tools += [
                tool_search.FindTools(self._hidden, self.known_tools.origins),
                tool_search.CallTool(),
            ]
        return {tool.spec.name: tool for tool in tools}

    @property
    def specs(self) -> list[JsonObject]:
        """What the agent is told of its tools."""
        told = self.tools | self.loop_tools
        # To add a tool later empties the provider's cache, so it waits only if that is unlikely.
        if not self.tool_env.session_id and all(map(_has_short_results, self.tools.values())):
            del told[READ_OUTPUT]
        return [tool.spec.model_dump() for name, tool in told.items() if name not in self._hidden]

    def tool_of(self, effect: EffectRow) -> Tool:
        if effect.tool not in self.tools:
            why = self.known_tools.trouble_with(effect.tool) or ""
            raise RunFailure(
                Layer.TOOL, f"The tool {effect.tool} cannot be loaded now. {why}".strip()
            )
        return self.tools[effect.tool]

    @cached_property
    def _hidden(self) -> dict[str, Tool]:
        return tool_search.held_back(self.tools, self.known_tools.origins)


def _has_short_results(tool: Tool) -> bool:
    """The file tools page their own results, and an action that writes gets a receipt."""
    is_writing_action = (
        isinstance(tool, ActionTool) and tool.traits.effect_class is not EffectClass.READ
    )
    return is_writing_action or tool.spec.name in (*registry.TOOLSETS["files"], SET_STATE)


async def has_changed(tool: Tool, pinned: Mapping[str, str], tool_env: ToolEnvironment) -> bool:
    """Whether its server or plugin now describes it otherwise than when it was pinned."""
    was = pinned.get(tool.spec.name)
    return was is not None and was != digest(tool, await tool.current_spec(tool_env))


def grant_provided(db: Session, run: RunRow, contract: Contract, tools: Iterable[str]) -> None:
    """A memory provider's tools come with `memory`, and only the worker knows their names."""
    if provided := [name for name in tools if name not in registry.offered(contract)]:
        grants.grant_new_tools(db, run.principal, run.contract, provided)
