"""One tool of an MCP server, and its answer as a result for the model and the ledger."""

import asyncio
import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from perdure.config.sections.mcp import McpServer
from perdure.config.settings import Settings
from perdure.contracts.templates import as_text
from perdure.core import audit
from perdure.core.errors import UsageError
from perdure.core.images import image_of
from perdure.core.messages import Image, JsonObject, ToolSpec
from perdure.core.text import json_or_none
from perdure.tools.actions.declared import fits_receipt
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

_LONGEST_TEXT = 5_000_000
_MOST_IMAGES = 8


class McpTool(Tool):
    def __init__(self, server_name: str, server: McpServer, entry: ToolEntry) -> None:
        self._server = server_name
        self._entry, self._url = entry, server.url
        self._seconds = server.timeout.total_seconds()
        self.spec = entry.spec
        self.traits = ToolTraits(class_of(server, entry))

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

    async def close_resources(self, tool_env: ToolEnvironment) -> None:
        await pool.close_resources(tool_env)

    def timeout(self, call: Invocation) -> float:
        return self._seconds

    def facets(self, call: Invocation) -> list[Facet]:
        """A call with `..` in an argument matches no pattern.

        Only the server knows where a path leads.
        """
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
        # What the server fetches cannot be seen, so the URLs that it is given are audited instead.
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
        return await asyncio.to_thread(result_of, answer, as_value=call.as_value)


def class_of(server: McpServer, entry: ToolEntry) -> EffectClass:
    for name in entry.spellings:
        if name in server.classes:
            return EffectClass(server.classes[name])
    if entry.says_read_only and (server.trust_hints or entry.own_name in server.read_only):
        return EffectClass.READ
    return EffectClass.KEYED if server.trust_hints and entry.says_idempotent else EffectClass.OPAQUE


def result_of(answer: JsonObject, *, as_value: bool = False) -> InvocationResult:
    parts = list(_parts(answer.get("content", ())))
    images = [part for part in parts if isinstance(part, Image)]
    texts = [part for part in parts if isinstance(part, str)]
    receipt = answer.get("structuredContent")
    if receipt is None:
        receipt = json_or_none("\n".join(texts))
    elif as_value and not answer.get("isError"):
        # Servers wrap what is not an object in `result`.
        is_wrapped = isinstance(receipt, dict) and [*receipt] == ["result"]
        texts = [as_text(receipt["result"] if is_wrapped else receipt)]
    elif not (images or _repeats(texts, receipt)):
        texts.append(json.dumps(receipt, ensure_ascii=False))
    if images[_MOST_IMAGES:]:
        texts.append(f"[Only the first {_MOST_IMAGES} of {len(images)} images are shown.]")
    nothing = "" if as_value else "See the image." if images else "It returned nothing."
    text = "\n".join(texts) or nothing
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}\n[The rest is over the limit of 5 MB, and is missing.]"
    return InvocationResult(
        text,
        receipt if fits_receipt(receipt) else None,
        is_error=bool(answer.get("isError")),
        images=tuple(images[:_MOST_IMAGES]),
    )


def _parts(content: list[JsonObject]) -> Iterator[str | Image]:
    for block in content:
        match block:
            case {"text": str(text)}:
                yield text
            case {"type": "image", "data": str(data)}:
                yield _image(data)
            case {"resource": {"uri": uri, "text": str(text)}}:
                yield f"[{uri}]\n{text}"
            case {"resource": {"blob": str(data), "mimeType": str(kind)}} if "image/" in kind:
                yield _image(data)
            case {"resource": {"uri": uri}}:
                yield f"[{uri} is not text, and is left out.]"
            case {"uri": uri}:
                yield f"[Link: {uri}] {block.get('description') or block.get('name', '')}".strip()
            case _:
                yield f"[Content of type {block.get('type')} is left out.]"


def _image(data: str) -> Image | str:
    """Detects an image's type from its bytes, since a provider refuses a wrong stated type."""
    try:
        return image_of(base64.b64decode(data), "It")
    except UsageError as error:
        return f"[An image is left out. {error.cause}]"
    except ValueError:
        return "[An image is left out. It is not valid base64.]"


def _repeats(texts: list[str], structured: Any) -> bool:
    """Whether the text blocks already hold the structured content.

    Most servers send the same thing both ways, some of them wrapped in an object.
    """
    shown = [*texts, *map(json_or_none, texts)]
    wrapped = list(structured.values()) if isinstance(structured, dict) else []
    return structured in shown or (len(wrapped) == 1 and wrapped[0] in (*shown, texts))
