"""How the gateway waits after a failure, and how it describes one."""

import logging
import random
from collections.abc import Iterator
from contextlib import suppress

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError

log = logging.getLogger("perdure.gateway")

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 60.0

_LONGEST_PROBLEM = 500


def pauses() -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause * random.uniform(0.8, 1)
        pause = min(2 * pause, LONGEST_PAUSE)


def describe_error(error: BaseException, settings: Settings) -> str:
    """Masks secrets, since a library's error may quote an address that holds the token."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    is_ours = isinstance(error, PerdureError | Undelivered | MaybeDelivered)
    text = str(error) if is_ours else f"{type(error).__name__}: {error}"
    with suppress(PerdureError):
        return settings.masker().text(text).replace("\0", "")[:_LONGEST_PROBLEM]
    return type(error).__name__
