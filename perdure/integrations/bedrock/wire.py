"""Claude on Amazon Bedrock, through its Messages endpoint."""

from typing import Any

from anthropic import AsyncAnthropicBedrockMantle

from perdure.integrations.anthropic.cloud_client import CloudClient
from perdure.integrations.anthropic.wire import AnthropicWire
from perdure.providers.profiles import Endpoint


class BedrockClient(CloudClient):
    def _connect(self, endpoint: Endpoint, **common: Any) -> AsyncAnthropicBedrockMantle:
        stated = {"region": endpoint.cloud["region"]} if endpoint.key else endpoint.cloud
        signing: dict[str, Any] = {f"aws_{role}": value for role, value in stated.items()}
        return AsyncAnthropicBedrockMantle(api_key=endpoint.key, **signing, **common)


class BedrockWire(AnthropicWire):
    client = BedrockClient
