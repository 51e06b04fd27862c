"""Models through OpenRouter."""

from perdure.providers.profiles import hosted
from perdure.registry.plugin import BuiltInPlugin

ORDER = 30


def register(plugin: BuiltInPlugin) -> None:
    profile = hosted(
        "OPENROUTER",
        "https://openrouter.ai/api/v1",
        "max_tokens",
        "nested_effort",
        "cache_control",
        prices="openrouter",
        suggested="anthropic/claude-sonnet-5.5",
    )
    plugin.provider("openrouter", profile)
