"""The Responses API as a plan takes it: with no cap on the output, and tools in a namespace."""

from collections.abc import Mapping, Set

import httpx2

from perdure.core.messages import JsonObject, Part
from perdure.integrations.openai.wire import ResponsesWire
from perdure.providers.base import ModelRequest
from perdure.providers.openai_client import OpenAIClient

_NAMESPACE = "perdure"


class _Client(OpenAIClient):
    async def post(
        self, path: str, body: bytes, headers: Mapping[str, str], timeout: httpx2.Timeout
    ) -> httpx2.Response:
        response = await super().post(path, body, headers, timeout)
        # Its streams are reported to have no type, and would then be shown only at their end.
        response.headers.setdefault("content-type", "text/event-stream")
        return response


class ChatGptWire(ResponsesWire):
    client = _Client

    def items(self, role: str, parts: list[Part]) -> list[JsonObject]:
        return [
            item | {"namespace": _NAMESPACE} if item.get("type") == "function_call" else item
            for item in super().items(role, parts)
        ]

    def fields(self, request: ModelRequest, quirks: Set[str]) -> JsonObject:
        fields = super().fields(request, quirks)
        del fields["max_output_tokens"]
        if tools := fields.get("tools"):
            group = {"type": "namespace", "name": _NAMESPACE, "description": "Your tools."}
            fields["tools"] = [group | {"tools": tools}]
        return fields
