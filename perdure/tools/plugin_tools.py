"""Tools from plugins, and the context that a plugin's functions receive."""

from pathlib import Path
from typing import Any

from perdure import plugins
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.tools.base import ToolEnvironment
from perdure.tools.external_tools import ExternalTools


def load_tools(settings: Settings, workspace: Path | None) -> ExternalTools:
    """Returns the tools of the plugins. This does blocking I/O. It never raises."""
    try:
        entries = plugins.find_plugins(settings, workspace)
    except PerdureError:
        return ExternalTools()
    return ExternalTools(
        {e.name: list(tools.values()) for e in entries if (tools := e.parts.of("tool"))},
        {e.name: e.load_error for e in entries if e.load_error},
    )


def context(tool_env: ToolEnvironment) -> dict[str, Any]:
    return {
        "principal": tool_env.principal,
        "profile": tool_env.settings.profile,
        "run": tool_env.run_id,
        "session": tool_env.session_id,
        "contract": tool_env.contract and tool_env.contract.name,
        "workspace": tool_env.workspace,
        "secret": tool_env.settings.get,
    }
