"""Tools from MCP servers. The SDK is imported only when a server is needed."""

from collections.abc import Iterator

from perdure.config.limits import LEVELS
from perdure.config.schema import Config
from perdure.config.settings import Settings
from perdure.connections.kinds import MCP, ConnectionKind
from perdure.contracts.model import Contract
from perdure.core.ids import PrincipalId
from perdure.registry.plugin import BuiltInPlugin
from perdure.tools import tool_names
from perdure.tools.base import Tool
from perdure.tools.external_tools import ExternalTools
from perdure.tools.mcp import tool_cache
from perdure.tools.mcp.contract_options import with_terms
from perdure.tools.mcp.tool import McpTool


def register(plugin: BuiltInPlugin) -> None:
    plugin.connection(MCP, ConnectionKind(flow=f"{__name__}.sign_in_flow:McpFlow"))


def load_tools(
    settings: Settings,
    contract: Contract | None,
    *,
    fresh: bool,
    principal: PrincipalId | None = None,
) -> ExternalTools:
    """Returns every server's tools, as they were last listed for this principal.

    If `fresh`, the servers that the contract names are asked again first. This does blocking I/O.
    Raises only BadTool.
    """
    config = settings.config()
    wanted = set(config.mcp if contract is None else _named(contract, config))
    known = {
        name: tool_cache.recall(settings, name, server, principal)
        for name, server in config.mcp.items()
    }
    due = {name: config.mcp[name] for name in wanted if fresh or known[name] is None}
    for name, answer in tool_cache.refresh(settings, due, principal).items():
        # With its last list a run can start, and then wait for the sign-in.
        if not (isinstance(answer, tool_cache.NotSignedIn) and isinstance(known[name], list)):
            known[name] = answer
    tools: dict[str, list[Tool]] = {
        name: [McpTool(name, config.mcp[name], entry) for entry in answer]
        for name, answer in known.items()
        if isinstance(answer, list)
    }
    found = ExternalTools(tools, {name: why for name, why in known.items() if isinstance(why, str)})
    return with_terms(found, contract) if contract and contract.mcp else found


def _named(contract: Contract, config: Config) -> Iterator[str]:
    """Yields the servers that a contract uses, so that no other server can delay it."""
    names = {*contract.tools, *contract.mcp, *(step.tool for step in contract.steps)}
    names |= {*tool_names.of_sources(contract)}
    names |= {use.tool for terms in contract.mcp.values() for use in terms.uses.values()}
    names |= {rule.tool for level in LEVELS for rule in getattr(contract.authority, level)}
    for toolset, members in reversed(config.toolsets.items()):
        names |= set(members if toolset in names else ())
    prefixes = {name.partition("__")[0] for name in names}
    return (server for server in config.mcp if "mcp" in names or server in prefixes)
