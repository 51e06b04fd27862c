"""One tool of an MCP server."""

import asyncio
import re

from perdure.config.sections.mcp import McpServer
from perdure.config.settings import Settings
from perdure.core import audit
from perdure.core.messages import JsonObject, ToolSpec
from perdure.tools.arguments.schema_types import usage
from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    Tool,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    ToolUnavailable,
)
from perdure.tools.mcp import pool, schemas
from perdure.tools.mcp.entries import ToolEntry
from perdure.tools.mcp.results import result_of


class McpTool(Tool):
    def __init__(self, server_name: str, server: McpServer, entry: ToolEntry) -> None:
        self._server = server_name
        self._entry, self._url = entry, server.url
        self._seconds = server.timeout.total_seconds()
        self.spec = entry.spec
        self.traits = ToolTraits(_class_of(server, entry))

    def parse(self, arguments: JsonObject) -> JsonObject:
        schema = self.spec.parameters
        required = schema.get("required", ())
        # Null leaves an argument out, as when a fixed step passes on an input that was not given.
        given = {
            name: value
            for name, value in arguments.items()
            if value is not None or name in required or schemas.takes_null(schema, name)
        }
        if problems := schemas.problems(schema, given):
            raise ToolError(" ".join([*problems, usage(self.spec)]))
        return given

    def unavailable(self, settings: Settings) -> str | None:
        return self._entry.obstacle

    async def current_spec(self, tool_env: ToolEnvironment) -> ToolSpec:
        for entry in await pool.tools(tool_env, self._server):
            if entry.spec.name == self.spec.name:
                return entry.spec
        raise ToolError(f"The MCP server `{self._server}` no longer has {self.spec.name}.")

    async def let_go(self, tool_env: ToolEnvironment) -> None:
        await pool.let_go(tool_env)

    def timeout(self, call: Invocation) -> float:
        return self._seconds

    def facets(self, call: Invocation) -> list[Facet]:
        """Only the server knows where a path leads, so no pattern vouches for one with `..`."""
        [facet] = super().facets(call)
        climbs = any(
            re.search(r"""(^|[/\\"])\.\.($|[/\\"])""", v) for v in facet.arguments.values()
        )
        return [Facet(facet.arguments, plain=not climbs)]

    async def run(self, call: Invocation) -> InvocationResult:
        entry, is_read = self._entry, self.traits.effect_class is EffectClass.READ
        if entry.obstacle:
            raise ToolError(entry.obstacle)
        arguments = {entry.renamed.get(name, name): each for name, each in call.arguments.items()}
        # What the server fetches cannot be seen, so the address that it is given stands for that.
        given = (call.arguments.get(name) for name in ("url", "uri"))
        for url in (self._url, *given):
            if isinstance(url, str) and "://" in url:
                await audit.address(url)
        try:
            answer = await pool.call(
                call.tool_env,
                self._server,
                entry.own_name,
                arguments,
                self._seconds,
                is_read=is_read,
            )
        except OutcomeUnknown as error:
            if is_read:
                raise ToolUnavailable(str(error)) from None
            raise
        return await asyncio.to_thread(result_of, answer)


def _class_of(server: McpServer, entry: ToolEntry) -> EffectClass:
    for name in entry.spellings:
        if name in server.classes:
            return EffectClass(server.classes[name])
    if server.trust_hints and entry.says_read_only:
        return EffectClass.READ
    return EffectClass.KEYED if server.trust_hints and entry.says_idempotent else EffectClass.OPAQUE
