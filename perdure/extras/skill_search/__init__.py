"""Finds skills in well-known indexes, shows one before it is installed, and pins it."""

from perdure.registry.plugin import BuiltInPlugin


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("subcommand", "skills search", f"{__name__}.command:search")
    for verb in ("show", "install"):
        plugin.part("skill index", verb, f"{__name__}.command:{verb}")
