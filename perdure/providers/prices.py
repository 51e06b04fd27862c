"""What tokens cost. Dollars for a million tokens are also micro-dollars for one."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from perdure.config.sections.models import Price
from perdure.core.messages import TokenUsage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices


@dataclass(frozen=True)
class Rate:
    base: Decimal
    tiers: tuple[tuple[int, Decimal], ...] = ()
    """Once the input is longer than a tier's start, its price holds for every token."""

    def at(self, input_tokens: int) -> Decimal:
        return self._reached(input_tokens)[-1]

    def highest(self, input_tokens: int) -> Decimal:
        return max(self._reached(input_tokens))

    def _reached(self, input_tokens: int) -> list[Decimal]:
        return [self.base, *(price for start, price in self.tiers if input_tokens > start)]


@dataclass(frozen=True)
class Rates:
    input: Rate
    output: Rate
    cache_read: Rate
    cache_write: Rate

    def cost(self, usage: TokenUsage) -> int:
        size = usage.input_tokens
        fresh = max(0, size - usage.cache_read_tokens - usage.cache_write_tokens)
        return math.ceil(
            fresh * self.input.at(size)
            + usage.cache_read_tokens * self.cache_read.at(size)
            + usage.cache_write_tokens * self.cache_write.at(size)
            + usage.output_tokens * self.output.at(size)
        )

    def worst_cost(self, input_tokens: int, output_tokens: int) -> int:
        rates = (self.input, self.cache_read, self.cache_write)
        dearest = max(rate.highest(input_tokens) for rate in rates)
        return math.ceil(input_tokens * dearest + output_tokens * self.output.highest(input_tokens))


def stated_rates(price: Price) -> Rates:
    def rate(dollars: float | None) -> Rate:
        return Rate(Decimal(str(price.input if dollars is None else dollars)))

    return Rates(*map(rate, (price.input, price.output, price.cache_read, price.cache_write)))


FREE = stated_rates(Price(input=0, output=0))


def listed_rates(listing: "ModelInfo") -> Rates:
    """Today's rates: a listing can hold prices that start on a date, or at an hour."""
    prices = listing.get_prices(datetime.now(UTC))
    fresh = _rate(prices.input_mtok, FREE.input)
    return Rates(
        input=fresh,
        output=_rate(prices.output_mtok, FREE.output),
        cache_read=_rate(prices.cache_read_mtok, fresh),
        cache_write=_rate(prices.cache_write_mtok, fresh),
    )


def _rate(price: "Decimal | TieredPrices | None", otherwise: Rate) -> Rate:
    if price is None:
        return otherwise
    if isinstance(price, Decimal):
        return Rate(price)
    return Rate(price.base, tuple((tier.start, tier.price) for tier in price.tiers))


@lru_cache(maxsize=256)
def find_listing(vendor: str | None, url: str | None, model: str) -> "ModelInfo | None":
    """The model in genai-prices' bundled data: at the service behind the URL, else the vendor."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    for seller_id, address in ((None, url), (vendor, None)):
        try:
            seller = snapshot.find_provider(None, seller_id, address)
        except LookupError:
            continue
        return seller.find_model(model.lower(), all_providers=snapshot.providers)
    return None
