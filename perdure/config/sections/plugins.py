"""The `plugins` section."""

from typing import Annotated

from pydantic import Field

from perdure.core.fields import Many, Section, matching
from perdure.registry.plugin import NAME, NAME_FIX

PluginName = Annotated[str, matching(NAME, "a plugin's name", NAME_FIX)]


class Pin(Section):
    """The opt-in to one plugin of one project. `perdure plugins enable` writes it."""

    sha256: str
    """The hash of the plugin's files when it was enabled."""
    enabled: bool = True
    """With `false`, the plugin is not imported."""
    required: bool = False
    """It had a hook that can deny, which a model must not get rid of by editing it."""


class PluginsConfig(Section):
    enabled: dict[PluginName, bool] = Field(default_factory=dict)
    """Installed plugins and the user's own are enabled, unless stated."""
    required: Many[PluginName] = ()
    """While one of these is broken or missing, no model or tool is called."""
    pins: dict[str, Pin] = Field(default_factory=dict)
    """By the plugin's path, without `.py`."""
