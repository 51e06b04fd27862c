"""Which of a model's fallbacks can take over from it."""

from collections.abc import Iterator
from dataclasses import dataclass

from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.providers.models import Model, resolve


@dataclass(frozen=True)
class Fallback:
    name: str
    model: Model | None
    """None if the name cannot be resolved."""
    problem: str | None
    """Why it is passed over, and the fix."""


def fallbacks_of(first: Model, settings: Settings, *, needs_price: bool) -> Iterator[Fallback]:
    """The model's fallbacks, in order. A fallback's own fallbacks are not followed."""
    for name in first.fallbacks:
        try:
            model = resolve(name, settings, settings.profile_folder)
        except UsageError as error:
            yield Fallback(name, None, f"{error.cause} {error.fix}")
            continue
        problem = model.missing_credentials(settings)
        if needs_price and not model.priced:
            problem = f"A cap in dollars could not hold without its price. {model.price_fix}"
        if model.name != first.name:
            yield Fallback(model.name, model, problem)
