"""The doctor's checks of the chat services, backends and search service that config.yaml names.

Each asks the integration what it lacks on this machine, and sends nothing.
"""

from collections.abc import Callable
from functools import partial

from perdure.channels.chat import services
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.registry.built_in import built_in
from perdure.tools.backends import named
from perdure.tools.base import ToolEnvironment, ToolError


def in_use(settings: Settings) -> dict[str, Callable[[], object]]:
    """The checks by name. This and each check do blocking I/O, and a check raises PerdureError."""
    try:
        config, chats = settings.config(), services.configured(settings)
    except PerdureError:  # The check of config.yaml reports it.
        return {}
    checks: dict[str, Callable[[], object]] = {
        f"channel {each.name}": partial(each.require, settings) for each in chats
    }
    for name in config.channels.plugins:  # For one whose plugin is gone.
        checks.setdefault(f"channel {name}", partial(_unknown_channel, name))
    checks |= {f"backend {name}": partial(_backend, name, settings) for name in config.backends}
    if config.web.search:
        checks["web search"] = partial(_search, settings)
    return checks


def _unknown_channel(name: str) -> None:
    fix = f"See `perdure plugins list`, or run `perdure config unset channels.plugins.{name}`."
    raise PerdureError(f"No working plugin adds the chat `{name}`.", fix)


def _backend(name: str, settings: Settings) -> None:
    try:
        backend = named.backend(ToolEnvironment(settings, settings.home, sandbox=name))
        why = backend and backend.unavailable()
    except ToolError as error:
        why = str(error)
    if why:
        raise PerdureError(why)


def _search(settings: Settings) -> None:
    if why := built_in("tool")["web_search"].unavailable(settings):
        raise PerdureError(why)
