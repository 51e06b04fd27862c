"""Models on Groq."""

from perdure.providers.base import ErrorClass
from perdure.providers.image_limits import RequestLimits
from perdure.providers.profiles import hosted
from perdure.registry.plugin import BuiltInPlugin

ORDER = 80


def register(plugin: BuiltInPlugin) -> None:
    profile = hosted(
        "GROQ",
        "https://api.groq.com/openai/v1",
        prices="groq",
        suggested="openai/gpt-oss-120b",
        request_limits=RequestLimits(images=5, size=4_000_000),
    )
    plugin.provider("groq", profile)
    plugin.part(
        "error wording", "tool_use_failed", ErrorClass.RETRY
    )  # The model wrote a call badly.
