"""Models from DeepSeek."""

from perdure.providers.profiles import hosted
from perdure.registry.plugin import BuiltInPlugin

ORDER = 60


def register(plugin: BuiltInPlugin) -> None:
    profile = hosted(
        "DEEPSEEK",
        "https://api.deepseek.com",
        "max_tokens",
        "reasoning_content",
        prices="deepseek",
        suggested="deepseek-flash",
    )
    plugin.provider("deepseek", profile)
