"""`perdure demo`: a run that survives a crash, and a failed run that is rolled back."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 10


def register(plugin: BuiltInPlugin) -> None:
    plugin.command("demo", f"{__name__}.command:demo", panel="Start")
