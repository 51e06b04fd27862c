"""What a wire format supplies: how to write a request, and how to read the reply."""

import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import lru_cache
from pkgutil import resolve_name
from typing import ClassVar, NamedTuple, Protocol

import httpx2

from perdure.config.sections.models import Effort
from perdure.core.messages import JsonObject, Message, Part, TokenUsage
from perdure.providers.base import ModelRequest, StopReason
from perdure.providers.history_checks import sendable
from perdure.providers.memo import Memo
from perdure.providers.profiles import Endpoint


@dataclass(frozen=True)
class WireTarget:
    name: str
    id: str
    thinking: bool
    max_output_tokens: int
    """The model's usual cap. A request's own is lower when the budget is nearly spent."""
    vision: bool
    effort: Effort | None
    quirks: frozenset[str]
    """The workarounds that the provider's profile states."""
    context_window: int | None
    is_window_stated: bool

    def setting(self, key: str) -> str:
        """The name of one of this model's settings, as it is typed in a shell."""
        return shlex.quote(f"models.{self.name}.{key}")


class SdkClient(Protocol):
    """A vendor's SDK, bound to one endpoint."""

    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None: ...

    async def post(
        self, path: str, body: bytes, headers: Mapping[str, str], timeout: httpx2.Timeout
    ) -> httpx2.Response:
        """Sends once. Returns the response whatever its status, or raises httpx's own error."""
        ...


class Delta(NamedTuple):
    """What one streamed event adds to a reply."""

    text: str = ""
    reasoning: str = ""
    arguments: str = ""


class ReplyReader(ABC):
    """Gathers one reply. Compatible servers bend the SDKs' types, so it reads plain JSON."""

    ended = False
    """The server has said that the reply is over. Without that, nothing in it can be trusted."""
    exhausted = False
    """No more events are due."""
    stop_details = ""
    """What the provider says of why it stopped."""
    unusual_reason = ""
    """The finish reason, if it is none of those that the format defines for a good reply."""
    has_malformed_call = False
    fingerprint = ""
    """The `system_fingerprint` by which the server identifies itself, if it sends one."""
    is_json_lines: ClassVar[bool] = False
    """Each line of the response is an event. Otherwise it has server-sent events."""

    @abstractmethod
    def event(self, event: JsonObject) -> Delta:
        """Takes one streamed event."""

    @abstractmethod
    def document(self, document: JsonObject) -> None:
        """Takes the whole reply, from a server that does not stream."""

    def done(self) -> None:
        """Takes `[DONE]`."""
        self.exhausted = True

    @abstractmethod
    def result(self) -> tuple[list[Part], StopReason, TokenUsage]: ...


class Wire(ABC):
    path: str
    client: ClassVar[type[SdkClient]]
    quirks: ClassVar[Mapping[str, str]]
    """The workarounds that can be learnt, each with a pattern that matches a server's refusal."""

    def __init__(self, target: WireTarget) -> None:
        self.target = target
        # The SDKs' own encoding walks the whole history on every call, and costs more than the
        # rest of a step. Here each message becomes JSON once.
        self.encoded = Memo(self._encode)

    @abstractmethod
    def reader(self) -> ReplyReader:
        """Makes a reader for one reply."""

    @abstractmethod
    def items(self, role: str, parts: list[Part]) -> list[JsonObject]:
        """One message in this format."""

    @abstractmethod
    def body(self, request: ModelRequest, quirks: Set[str]) -> bytes: ...

    def headers(self, quirks: Set[str]) -> dict[str, str]:
        return {}

    def overflow_fix(self) -> str:
        """How to get a larger window, if this format can ask for one."""
        return ""

    def parts(self, message: Message) -> list[Part]:
        return sendable(message, self.target.name, vision=self.target.vision)

    def _encode(self, message: Message) -> bytes:
        return b",".join(map(to_json, self.items(message.role, self.parts(message))))


@lru_cache(maxsize=64)
def load_wire(import_path: str, target: WireTarget) -> Wire:
    """Imports the format's SDK, which takes seconds the first time."""
    wire: type[Wire] = resolve_name(import_path)
    return wire(target)


def to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def with_list(fields: JsonObject, key: str, encoded: list[bytes]) -> bytes:
    """The fields as a JSON object, with one more whose items are already JSON."""
    return b'%b,"%b":[%b]}' % (to_json(fields)[:-1], key.encode(), b",".join(encoded))
