"""Finds the models in use that their providers have shut down, or have set a date for."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.providers.model_listing import OfferedModel, offered_models
from perdure.providers.models import Model
from perdure.providers.profiles import FREE_OF_CHARGE

LOOK_UP_SECONDS = 3


@dataclass(frozen=True)
class DeprecationNotice:
    text: str
    fix: str
    is_shut_down: bool


async def notices(models: Iterable[Model], settings: Settings) -> list[DeprecationNotice]:
    """Asks each provider once, all at the same time. One that cannot be asked is passed over."""
    by_provider: dict[str, dict[str, Model]] = {}
    for model in models:
        if model.profile and model.profile.prices != FREE_OF_CHARGE:
            by_provider.setdefault(model.name.partition("/")[0], {})[model.name] = model
    asking = (_ask(name, [*each.values()], settings) for name, each in by_provider.items())
    return [notice for found in await asyncio.gather(*asking) for notice in found]


async def _ask(provider: str, models: list[Model], settings: Settings) -> list[DeprecationNotice]:
    assert models[0].profile
    try:
        offered = await offered_models(provider, models[0].profile, settings, LOOK_UP_SECONDS)
    except PerdureError:
        return []
    return [notice for model in models if (notice := _notice(provider, model, offered))]


def _notice(provider: str, model: Model, offered: list[OfferedModel]) -> DeprecationNotice | None:
    fix = f"Choose another from `perdure models list {provider}`."
    matching = [each for each in offered if each.answers_to(model.id)]
    entry = min(matching, key=lambda each: each.id != model.id, default=None)
    if entry is None:
        # Other servers answer to names that they do not list, and so do OpenRouter's presets.
        if "@" in model.id or not any(each.tells_shutdown for each in offered):
            return None
        return DeprecationNotice(
            f"{model.name} is not listed by its provider, and may be gone.", fix, False
        )
    if entry.is_shut_down:
        when = f" on {entry.shutdown_date}" if entry.shutdown_date else ""
        return DeprecationNotice(f"{model.name} was shut down{when}.", fix, True)
    if entry.shutdown_date:
        return DeprecationNotice(
            f"{model.name} is due to be shut down on {entry.shutdown_date}.", fix, False
        )
    return None
