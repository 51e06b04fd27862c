"""Caches work for each message, so that a step costs the same however long the history is."""

import weakref
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Remembers a function's result for as long as its immutable argument lives.

    It goes by identity, because hashing a message would read all of it again.
    """

    def __init__(self, compute: Callable[[K], V]) -> None:
        self._compute = compute
        self._known: dict[int, V] = {}

    def each(self, keys: Iterable[K]) -> list[V]:
        known = self._known
        return [
            known[id(key)] if id(key) in known else self._compute_and_cache(key) for key in keys
        ]

    def _compute_and_cache(self, key: K) -> V:
        value = self._known[id(key)] = self._compute(key)
        weakref.finalize(key, self._known.pop, id(key), None)
        return value
