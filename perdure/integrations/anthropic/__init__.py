"""Models from Anthropic, and its Messages API."""

from perdure.connections.kinds import ConnectionKind
from perdure.providers.base import ErrorClass
from perdure.providers.image_limits import RequestLimits
from perdure.providers.profiles import (
    ProviderProfile,
    WireFormat,
)
from perdure.registry.plugin import BuiltInPlugin

ORDER = 10

_MESSAGES = WireFormat(
    f"{__name__}.wire:AnthropicWire",
    models_url=lambda endpoint: f"{endpoint.url.rstrip('/')}/v1/models?limit=1000",
    models_headers={"anthropic-version": "2023-06-01"},
)
_ANTHROPIC = ProviderProfile(
    wire="anthropic",
    url="https://api.anthropic.com",
    url_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    header_variables={"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"},
    plain_variables=("ANTHROPIC_WORKSPACE_ID",),
    listed_prefix="ANTHROPIC_",
    prices="anthropic",
    suggested="claude-sonnet-5-5",
    request_limits=RequestLimits(size=32_000_000),
)
_NO_SIGN_IN = (
    "Anthropic's terms forbid other programs to sign in to a Claude subscription.",
    "Store an API key with `perdure config set ANTHROPIC_API_KEY`, and use `anthropic/MODEL`.",
)


def register(plugin: BuiltInPlugin) -> None:
    plugin.part("wire", "anthropic", _MESSAGES)
    plugin.provider("anthropic", _ANTHROPIC)
    for name in ("claude", "anthropic"):
        plugin.connection(name, ConnectionKind(forbidden=_NO_SIGN_IN))
    plugin.part("error wording", "anthropic-workspace-id", ErrorClass.CREDENTIALS)
    # Claude loses its cache when the tool choice changes, and its newer models refuse `required`.
    plugin.part("model family", "claude", {"no_tool_choice", "takes_cache_control"})
