"""Finds the backend that `authority.sandbox` names, if it is not this machine itself.

The functions here do blocking I/O.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from perdure import plugins
from perdure.config.sections.backends import PluginBackendConfig, backend_config
from perdure.config.settings import Settings
from perdure.core.errors import did_you_mean
from perdure.core.problems import listed
from perdure.registry.built_in import built_in
from perdure.tools.backends import LOCAL
from perdure.tools.backends.base import Backend, CommandRequest
from perdure.tools.base import ToolEnvironment, ToolError

__all__ = ["LOCAL", "backend", "names"]


def names(settings: Settings) -> list[str]:
    own = [*settings.config().backends, *plugins.provided(settings, "backend")]
    ready = (name for name, section in built_in("backend").items() if not section.needs_settings())
    return list(dict.fromkeys([*LOCAL, *ready, *own]))


def backend(tool_env: ToolEnvironment) -> Backend | None:
    """Returns the named backend, or None for this machine.

    An unknown name raises ToolError, so that it never falls back to this machine.
    """
    name, settings = tool_env.sandbox, tool_env.settings
    if name in LOCAL:
        return None
    config = settings.config().backends.get(name)
    if config is None:
        if name not in (known := names(settings)):
            usual = f"Use {listed(known)}, or add it to `backends` in {settings.config_file}."
            raise ToolError(f"There is no sandbox `{name}`. {did_you_mean(name, known) or usual}")
        config = backend_config({"type": name})
    if not isinstance(config, PluginBackendConfig):
        opened: Backend = config.open(tool_env)
        return opened
    factories = plugins.provided(settings, "backend")
    if config.type not in factories:
        raise ToolError(
            f"The backend `{name}` has the unknown type `{config.type}`. "
            f"Use {listed([*built_in('backend'), *factories])}, or see `perdure plugins`."
        )
    return _PluginBackend(name, factories[config.type], config.options)


class _PluginBackend(Backend):
    """Adapts a plugin's backend, with defaults for what it leaves out.

    Its errors become ToolError, since they come before anything has run.
    """

    def __init__(self, name: str, factory: Callable[..., Any], options: dict[str, Any]) -> None:
        self._name = name
        with self._as_tool_error():
            self._own = factory(dict(options))
            self.confined = getattr(self._own, "confined", False) is True
            folder = getattr(self._own, "folder", None)
            self.folder = None if folder is None else str(folder)

    def command(self, request: CommandRequest) -> list[str]:
        with self._as_tool_error():
            return _words(self._own.command(request))

    def clean_up(self, request: CommandRequest) -> list[str]:
        with self._as_tool_error():
            argv = hasattr(self._own, "clean_up") and self._own.clean_up(request)
            return _words(argv) if argv else []

    def unavailable(self) -> str | None:
        with self._as_tool_error():
            why = hasattr(self._own, "unavailable") and self._own.unavailable()
            return str(why) if why else None

    @contextmanager
    def _as_tool_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
            raise ToolError(f"The plugin behind the backend `{self._name}` failed: {why}") from None


def _words(argv: Any) -> list[str]:
    if not (argv and isinstance(argv, list | tuple)):
        raise TypeError("it must return a list of arguments")
    return [str(word) for word in argv]
