"""Models from xAI."""

from perdure.providers.profiles import hosted
from perdure.registry.plugin import BuiltInPlugin

ORDER = 70


def register(plugin: BuiltInPlugin) -> None:
    profile = hosted(
        "XAI",
        "https://api.x.ai/v1",
        wire="responses",
        prices="x-ai",
        suggested="grok-4.7",
        telemetry_name="x_ai",
    )
    plugin.provider("xai", profile)
