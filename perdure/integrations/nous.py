"""Models from Nous Research."""

from perdure.providers.profiles import hosted
from perdure.registry.plugin import BuiltInPlugin

ORDER = 40


def register(plugin: BuiltInPlugin) -> None:
    profile = hosted("NOUS", "https://inference-api.nousresearch.com/v1", "max_tokens")
    plugin.provider("nous", profile)
