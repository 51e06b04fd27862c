"""Tools that come from outside Perdure: from MCP servers, or from plugins."""

from dataclasses import dataclass, field

from perdure.tools.base import Tool


@dataclass(frozen=True)
class ExternalTools:
    tools: dict[str, list[Tool]] = field(default_factory=dict)
    """The tools by server or plugin, whose name also selects all of its tools."""
    problems: dict[str, str] = field(default_factory=dict)
    """Why a server or a plugin has no tools now, and the fix."""
