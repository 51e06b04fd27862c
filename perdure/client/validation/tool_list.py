"""Every tool that a contract could name. Being listed is not being allowed."""

from dataclasses import dataclass
from pathlib import Path

from perdure.config.settings import Settings
from perdure.core.ids import PrincipalId
from perdure.tools.available_tools import load_available_tools
from perdure.tools.base import EffectClass, UndoKind


@dataclass(frozen=True)
class ToolView:
    name: str
    description: str
    origin: str | None
    """The MCP server or plugin that it comes from."""
    toolsets: list[str]
    effect_class: EffectClass
    undo: UndoKind
    available: bool
    reason: str | None
    """Why it is not available, and the fix."""


def tool_list(
    settings: Settings, principal: PrincipalId, workspace: Path
) -> tuple[list[ToolView], list[str]]:
    """The tools, and why some servers or plugins have none."""
    known_tools = load_available_tools(settings, workspace, principal=principal)
    sets = known_tools.sets_with(known_tools.tools, fixed_too=True)
    views = [
        ToolView(
            name=name,
            description=tool.spec.description,
            origin=known_tools.origins.get(name),
            toolsets=sets[name],
            effect_class=tool.traits.effect_class,
            undo=tool.traits.undo,
            available=(reason := tool.unavailable(settings)) is None,
            reason=reason,
        )
        for name, tool in known_tools.tools.items()
    ]
    return views, list(known_tools.problems.values())
