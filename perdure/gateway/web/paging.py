"""Long lists, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import urlencode

from fastapi import Request

T = TypeVar("T")

SIZE = 50


@dataclass(frozen=True)
class Page(Generic[T]):
    items: Sequence[T]
    number: int
    previous: str | None
    following: str | None


def needed(request: Request, name: str) -> int:
    """How much of a list to fetch, for the page that is asked for and to know if one follows."""
    return _number(request, name) * SIZE + 1


def page_of(request: Request, name: str, whole: Sequence[T]) -> Page[T]:
    """`name` is the list's parameter in the address, and its anchor on the page."""
    last = max((len(whole) + SIZE - 1) // SIZE, 1)
    number = min(_number(request, name), last)
    kept = dict(request.query_params)

    def link(to: int) -> str | None:
        return f"?{urlencode(kept | {name: to})}#{name}" if 1 <= to <= last else None

    items = whole[(number - 1) * SIZE : number * SIZE]
    return Page(items, number, link(number - 1), link(number + 1))


def _number(request: Request, name: str) -> int:
    asked = request.query_params.get(name, "")
    return max(int(asked), 1) if asked.isdecimal() and len(asked) <= 4 else 1
