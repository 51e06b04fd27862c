"""Rate limits. Each gateway counts for itself, in memory."""

import math
import time
from collections.abc import Callable

from perdure.gateway.http.errors import ApiError

_MOST_KEYS = 10_000


class RateLimiter:
    """A key may use a minute's allowance at once, and gets it back evenly."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._levels: dict[str, tuple[float, float]] = {}

    def take(self, key: str, per_minute: int, what: str) -> None:
        moment = self._clock()
        left, then = self._levels.pop(key, (per_minute, moment))
        left = min(per_minute, left + (moment - then) * per_minute / 60)
        self._levels[key] = (left - 1 if left >= 1 else left, moment)
        if len(self._levels) > _MOST_KEYS:
            del self._levels[next(iter(self._levels))]
        if left < 1:
            seconds = math.ceil((1 - left) * 60 / per_minute)
            raise too_many(f"There were more than {per_minute:,} {what} in a minute.", seconds)


def too_many(cause: str, seconds: int) -> ApiError:
    return ApiError(429, cause, f"Try again in {seconds} s.", headers={"Retry-After": str(seconds)})
