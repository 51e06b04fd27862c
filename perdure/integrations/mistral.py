"""Models from Mistral."""

from perdure.providers.image_limits import RequestLimits
from perdure.providers.profiles import hosted
from perdure.registry.plugin import BuiltInPlugin

ORDER = 90


def register(plugin: BuiltInPlugin) -> None:
    profile = hosted(
        "MISTRAL",
        "https://api.mistral.ai/v1",
        "max_tokens",
        "no_stream_options",
        "no_user_after_tool",
        prices="mistral",
        suggested="mistral-medium-latest",
        request_limits=RequestLimits(images=20),
        telemetry_name="mistral_ai",
    )
    plugin.provider("mistral", profile)
