"""Where the model's commands run, and where its files are."""

from perdure.registry.plugin import BuiltInPlugin

LOCAL = ("auto", "none", "bubblewrap")
"""The values of `authority.sandbox` that mean this machine."""


def register(plugin: BuiltInPlugin) -> None:
    plugin.reserve("backend", *LOCAL, "local")
