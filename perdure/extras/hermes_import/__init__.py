"""Imports a Hermes Agent home. The entry point is `importer.import_home`."""

from perdure.registry.plugin import BuiltInPlugin


def register(plugin: BuiltInPlugin) -> None:
    plugin.command("import", f"{__name__}.command:app", panel="Data")
