"""Finds a provider by name: built in, from a plugin, or in `config.yaml`, which overrides both."""

from perdure import plugins
from perdure.config.schema import Config
from perdure.config.sections.models import ProviderConfig
from perdure.config.settings import Settings
from perdure.core.errors import UsageError, did_you_mean
from perdure.providers.profiles import ProviderProfile
from perdure.registry.built_in import built_in

_BLANK = ProviderProfile(wire="chat", url="")


def provider_names(settings: Settings) -> list[str]:
    added = [*plugins.provided(settings, "provider"), *settings.config().providers]
    return list(dict.fromkeys([*built_in("provider"), *added]))


def find_profile(name: str, settings: Settings, config: Config) -> ProviderProfile:
    """Plugins are loaded only for a name that is not built in, and cannot replace one that is."""
    profile: ProviderProfile | None
    profile, stated = built_in("provider").get(name), config.providers.get(name)
    if profile is None and (fields := plugins.provided(settings, "provider").get(name)) is not None:
        profile = _BLANK.changed(ProviderConfig.model_validate(fields))
    if stated:
        profile = (profile or _BLANK).changed(stated)
    if profile is None:
        raise UsageError(
            f"There is no provider `{name[:80]}`.",
            did_you_mean(name, [*provider_names(settings), "scripted"])
            or "See `perdure models list`, or add it under `providers` in config.yaml.",
        )
    if not (profile.url or profile.url_variable):
        fix = f"Set it with `perdure config set providers.{name}.url URL`."
        raise UsageError(f"The provider `{name}` has no address.", fix)
    return profile
