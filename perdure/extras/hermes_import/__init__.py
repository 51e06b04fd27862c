"""Brings a Hermes Agent home across. `importer.import_home` is the way in."""

from perdure.registry.plugin import BuiltInPlugin


def register(plugin: BuiltInPlugin) -> None:
    plugin.command("import", f"{__name__}.command:app", panel="Data")
