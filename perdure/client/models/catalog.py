"""The providers and models that these settings lead to."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date

from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.providers.lookup import find_profile, provider_names
from perdure.providers.models import Model, resolve


@dataclass(frozen=True)
class ModelView:
    name: str
    uses: list[str]
    """Its roles, out of `default`, `fallback`, `auxiliary` and `compression`."""
    context_window: int | None = None
    price: dict[str, float] | None = None
    """Dollars for a million `input` and `output` tokens."""
    shutdown_date: date | None = None
    """Known only where the provider was asked."""


@dataclass(frozen=True)
class ProviderView:
    name: str
    ready: bool
    """Its settings are complete. Nothing was sent to find that out."""
    problem: str | None = None
    wire: str | None = None
    host: str | None = None
    keys: list[str] = field(default_factory=list)
    """The variables whose keys are in use."""
    models: list[ModelView] = field(default_factory=list)
    """Those that the settings name."""


def providers(settings: Settings) -> list[ProviderView]:
    named: dict[str, list[ModelView]] = {name: [] for name in provider_names(settings)}
    for name, uses in _uses(settings).items():
        provider = name.partition("/")[0].lower()
        named.setdefault(provider, []).append(_model(name, uses, settings))
    return [_provider(name, models, settings) for name, models in named.items()]


async def offered_by(
    provider: str, settings: Settings, *, only_usable: bool = False
) -> list[ModelView]:
    """`only_usable` leaves out those that are shut down, or that are no chat models."""
    from perdure.providers.model_listing import offered_models

    provider, uses = provider.lower(), _uses(settings)
    profile = find_profile(provider, settings, settings.config())
    dates = {
        f"{provider}/{each.id}": each.shutdown_date
        for each in await offered_models(provider, profile, settings)
        if not only_usable or (each.is_for_chat and not each.is_shut_down)
    }
    return [
        replace(_model(name, uses.get(name, []), settings), shutdown_date=day)
        for name, day in dates.items()
    ]


def in_use(settings: Settings) -> list[Model]:
    """The default model, every fallback and the auxiliary ones, but for names that are wrong."""
    found = []
    for name, uses in _uses(settings).items():
        with suppress(UsageError):
            found += [resolve(name, settings)] if uses else []
    return found


def _uses(settings: Settings) -> dict[str, list[str]]:
    config = settings.config()
    own = (name for stated in config.models.values() for name in stated.fallbacks or ())
    named = [
        (config.model, "default"),
        *((name, "fallback") for name in dict.fromkeys([*config.fallbacks, *own])),
        (config.auxiliary_model, "auxiliary"),
        (config.compression.model, "compression"),
    ]
    names = filter(None, [*(name for name, _ in named), *config.models])
    return {name: [use for each, use in named if each == name] for name in names}


def _model(name: str, uses: list[str], settings: Settings) -> ModelView:
    with suppress(UsageError):  # Its provider's row says what is wrong.
        model = resolve(name, settings)
        price = None
        if rates := model.rates:
            price = {"input": float(rates.input.base), "output": float(rates.output.base)}
        return ModelView(name, uses, model.context_window, price)
    return ModelView(name, uses)


def _provider(name: str, models: list[ModelView], settings: Settings) -> ProviderView:
    if name == "scripted":
        return ProviderView(name, ready=True, models=models)
    try:
        profile = find_profile(name, settings, settings.config())
    except UsageError as error:
        return ProviderView(name, False, f"{error.cause} {error.fix}", models=models)
    endpoints = profile.endpoints(settings)
    problem = profile.problem(endpoints, settings)
    return ProviderView(
        name,
        ready=problem is None,
        problem=problem,
        wire=profile.wire_in_use(profile.stated_url(settings)),
        host=None if problem else endpoints[0].host,
        keys=[each.key_variable for each in endpoints if each.key_variable],
        models=models,
    )
