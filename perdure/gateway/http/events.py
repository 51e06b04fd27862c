"""A run's events as the API promises them. The store's rows hold more, and may change."""

from dataclasses import dataclass

from perdure.core.messages import JsonObject
from perdure.store.events import EventKind


@dataclass(frozen=True)
class SourceEvent:
    label: str
    ok: bool
    text: str
    """Why it could not be read."""


@dataclass(frozen=True)
class DraftEvent:
    attempt: str
    text: str


@dataclass(frozen=True)
class ReplyEvent:
    step: int
    text: str
    calls: list[str]
    depth: int


@dataclass(frozen=True)
class ResultEvent:
    label: str
    ok: bool
    text: str
    depth: int


@dataclass(frozen=True)
class CheckEvent:
    label: str
    ok: bool | None
    text: str


@dataclass(frozen=True)
class NoteEvent:
    ok: bool | None
    text: str


ApiEvent = SourceEvent | DraftEvent | ReplyEvent | ResultEvent | CheckEvent | NoteEvent


def name_of(kind: type[ApiEvent]) -> str:
    return kind.__name__.removesuffix("Event").lower()


def told(kind: str, data: JsonObject) -> ApiEvent:
    text, depth = data.get("text") or "", data.get("depth", 0)
    match kind:
        case EventKind.SOURCE:
            return SourceEvent(data["label"], not data["error"], data["error"] or "")
        case EventKind.DRAFT:
            return DraftEvent(data["attempt"], text)
        case EventKind.REPLY:
            return ReplyEvent(data["step"], text, data["calls"], depth)
        case EventKind.RESULT:
            return ResultEvent(data["label"], data["ok"], text, depth)
        case EventKind.FINDING:
            return CheckEvent(data["label"], data["ok"], text)
    return NoteEvent(data.get("ok"), text)
