"""OpenAI's models on Azure."""

from dataclasses import replace

from perdure.providers.image_limits import RequestLimits
from perdure.providers.profiles import (
    ProviderProfile,
)
from perdure.registry.plugin import BuiltInPlugin

ORDER = 140

_AZURE = ProviderProfile(
    wire="responses",
    url="",
    url_variable="AZURE_OPENAI_ENDPOINT",
    key_variables=("AZURE_OPENAI_API_KEY",),
    plain_variables=("AZURE_OPENAI_ENDPOINT",),
    root="/openai/v1",
    prices="azure",
    request_limits=RequestLimits(images=50),
    telemetry_name="azure.ai.openai",
)


def register(plugin: BuiltInPlugin) -> None:
    plugin.provider("azure", _AZURE)
    plugin.provider("azure-chat", replace(_AZURE, wire="chat", is_variant=True))
