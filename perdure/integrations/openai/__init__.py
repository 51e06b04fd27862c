"""Models from OpenAI, and its Responses API."""

from dataclasses import replace

from perdure.providers.profiles import (
    ProviderProfile,
    WireFormat,
)
from perdure.registry.plugin import BuiltInPlugin

ORDER = 20

_OPENAI = ProviderProfile(
    wire="responses",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    header_variables={
        "OpenAI-Organization": "OPENAI_ORG_ID",
        "OpenAI-Project": "OPENAI_PROJECT_ID",
    },
    listed_prefix="OPENAI_",
    prices="openai",
    wire_elsewhere="chat",
    suggested="gpt-6.2-sol",
    telemetry_name="openai",
)


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("wire", "responses", WireFormat(f"{__name__}.wire:ResponsesWire"))
    plugin.provider("openai", _OPENAI)
    variant = replace(_OPENAI, is_variant=True)
    plugin.provider("openai-chat", replace(variant, wire="chat"))
    plugin.provider("openai-responses", replace(variant, wire_elsewhere="responses"))
