"""Claude on Amazon Bedrock."""

from perdure.providers.profiles import (
    Cloud,
    ProviderProfile,
)
from perdure.registry.plugin import BuiltInPlugin

ORDER = 150

_CLOUD = Cloud(
    "bedrock",
    wire=f"{__name__}.wire:BedrockWire",
    library="boto3",
    variables={
        "region": "AWS_REGION",
        "profile": "AWS_PROFILE",
        "access_key": "AWS_ACCESS_KEY_ID",
        "secret_key": "AWS_SECRET_ACCESS_KEY",
        "session_token": "AWS_SESSION_TOKEN",
    },
    required=("region",),
)


def register(plugin: BuiltInPlugin) -> None:
    profile = ProviderProfile(
        wire="anthropic",
        url="https://bedrock-mantle.{region}.api.aws/anthropic",
        url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        plain_variables=("AWS_REGION", "AWS_PROFILE"),
        needs_key=False,
        prices="aws",
        cloud=_CLOUD,
        suggested="anthropic.claude-sonnet-5-5",
        telemetry_name="aws.bedrock",
    )
    plugin.provider("bedrock", profile)
