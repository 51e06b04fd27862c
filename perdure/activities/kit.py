"""The tools of one agent of a run."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from sqlmodel import Session

from perdure.context import on_demand
from perdure.context.catalogue import Toolbox, digest, toolbox
from perdure.context.loop_tools import job_tools
from perdure.context.memory import recall
from perdure.context.paging import READ_OUTPUT, ReadOutput
from perdure.contracts.model import Contract
from perdure.core.errors import Layer, RunFailure, UsageError
from perdure.core.ids import RunId
from perdure.core.messages import JsonObject
from perdure.effects import grants
from perdure.store.tables import Effect, Run
from perdure.tools import registry
from perdure.tools.actions import ActionTool
from perdure.tools.base import EffectClass, Place, Tool
from perdure.tools.state import SET_STATE


@dataclass(frozen=True)
class Kit:
    place: Place
    contract: Contract
    box: Toolbox
    tools: dict[str, Tool]
    """Those of the contract that exist now. Their calls go through the gate."""
    page_size: int
    is_sub_agent: bool = False

    @classmethod
    async def load(
        cls, place: Place, contract: Contract, folder: Path, page_size: int, more: Sequence[Tool]
    ) -> Self:
        """Runs the contract's Python files."""
        names = registry.offered(contract)
        try:
            box = await asyncio.to_thread(
                toolbox, place.settings, place.project, contract, folder, more
            )
            provided = await recall.provider_tools(place) if "memory" in names else []
        except UsageError as error:
            raise RunFailure(Layer.CONTRACT, str(error)) from error
        tools = {name: box.tools[name] for name in names if name in box.tools}
        tools |= {tool.spec.name: tool for tool in provided if not box.knows(tool.spec.name)}
        return cls(place, contract, box, tools, page_size)

    def require_whole(self) -> None:
        for name in registry.offered(self.contract):
            if name not in self.tools:
                why = f"The tool {name} no longer exists. {self.box.trouble_with(name) or ''}"
                raise RunFailure(Layer.CONTRACT, why.strip())

    def handed_down(self, names: Collection[str]) -> Self:
        tools = {name: self.tools[name] for name in names if name in self.tools}
        return replace(self, tools=tools, is_sub_agent=True)

    @cached_property
    def loop_tools(self) -> dict[str, Tool]:
        """The loop's own, which need no authority."""
        place, store = self.place, self.place.require_store()
        tools: list[Tool] = [ReadOutput(self.page_size)]
        if not (place.session_id or self.is_sub_agent):
            tools += job_tools(store, RunId(place.run_id), self.contract)
        if self._hidden:
            tools += [on_demand.FindTools(self._hidden, self.box.origins), on_demand.CallTool()]
        return {tool.spec.name: tool for tool in tools}

    @property
    def specs(self) -> list[JsonObject]:
        """What the agent is told of its tools."""
        told = self.tools | self.loop_tools
        # To add a tool later empties the provider's cache, so it waits only if that is unlikely.
        if not self.place.session_id and all(map(_has_short_results, self.tools.values())):
            del told[READ_OUTPUT]
        return [tool.spec.model_dump() for name, tool in told.items() if name not in self._hidden]

    def tool_of(self, effect: Effect) -> Tool:
        if effect.tool not in self.tools:
            why = self.box.trouble_with(effect.tool) or ""
            raise RunFailure(
                Layer.TOOL, f"The tool {effect.tool} cannot be loaded now. {why}".strip()
            )
        return self.tools[effect.tool]

    @cached_property
    def _hidden(self) -> dict[str, Tool]:
        return on_demand.held_back(self.tools, self.box.origins)


def _has_short_results(tool: Tool) -> bool:
    """The file tools page their own results, and an action that writes gets a receipt."""
    is_writing_action = (
        isinstance(tool, ActionTool) and tool.traits.effect_class is not EffectClass.READ
    )
    return is_writing_action or tool.spec.name in (*registry.TOOLSETS["files"], SET_STATE)


async def has_changed(tool: Tool, pinned: Mapping[str, str], place: Place) -> bool:
    """Whether its server or plugin now describes it otherwise than when it was pinned."""
    was = pinned.get(tool.spec.name)
    return was is not None and was != digest(tool, await tool.current_spec(place))


def grant_provided(db: Session, run: Run, contract: Contract, tools: Iterable[str]) -> None:
    """A memory provider's tools come with `memory`, and only the worker knows their names."""
    if provided := [name for name in tools if name not in registry.offered(contract)]:
        grants.grant_new_tools(db, run.principal, run.contract, provided)
