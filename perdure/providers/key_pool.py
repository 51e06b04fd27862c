"""Chooses among a provider's API keys. Each worker keeps their cooldowns in its own memory."""

import time

from perdure.providers.base import ErrorClass, ProviderError
from perdure.providers.profiles import Endpoint

RATE_LIMIT_SECONDS = 60
"""How long a rate-limited key cools down, unless the provider says how long."""
REFUSAL_SECONDS = 900

_cooldown_until: dict[int, float] = {}


def in_order_of_use(endpoints: list[Endpoint]) -> list[Endpoint]:
    """The keys in their stated order, which keeps the cache warm. Those cooling down come last."""
    if len(endpoints) == 1:
        return endpoints
    now = time.monotonic()
    return sorted(endpoints, key=lambda each: max(now, _cooldown_until.get(_identity(each), now)))


def is_about_the_key(error: ProviderError) -> bool:
    """Whether another key may work.

    Such a refusal is free, so that try needs no new reservation.
    """
    refused = error.status == 429 or error.kind in (ErrorClass.CREDENTIALS, ErrorClass.QUOTA)
    return refused and not error.maybe_billed


def cool_down(endpoint: Endpoint, error: ProviderError) -> None:
    usual = RATE_LIMIT_SECONDS if error.kind is ErrorClass.RETRY else REFUSAL_SECONDS
    _cooldown_until[_identity(endpoint)] = time.monotonic() + (error.retry_after or usual)


def soonest_to_retry(errors: list[ProviderError]) -> ProviderError:
    """The error that allows the earliest retry.

    One revoked key must not end a run that another key can serve in a moment.
    """
    return min(errors, key=lambda e: (e.kind is not ErrorClass.RETRY, e.retry_after or 0))


def _identity(endpoint: Endpoint) -> int:
    return hash((endpoint.url, endpoint.key))
