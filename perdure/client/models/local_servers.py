"""Finds the model servers that are running on this machine, at their usual or stated addresses."""

import asyncio
from dataclasses import dataclass

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.providers.lookup import find_profile
from perdure.providers.model_listing import offered_models
from perdure.providers.profiles import FREE_OF_CHARGE
from perdure.registry.built_in import built_in

_SECONDS = 3


@dataclass(frozen=True)
class LocalServer:
    provider: str
    host: str
    models: list[str]
    """Those that can chat."""


async def running(settings: Settings) -> list[LocalServer]:
    """Asks each for its list of models. No model is called."""
    names = [name for name, each in built_in("provider").items() if each.prices == FREE_OF_CHARGE]
    found = await asyncio.gather(*(_server(name, settings) for name in names))
    return [each for each in found if each]


async def _server(name: str, settings: Settings) -> LocalServer | None:
    try:
        profile = find_profile(name, settings, settings.config())
        offered = await offered_models(name, profile, settings, _SECONDS)
    except PerdureError:
        return None
    host = profile.endpoints(settings)[0].host
    return LocalServer(name, host, [each.id for each in offered if each.is_for_chat])
