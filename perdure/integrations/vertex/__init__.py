"""Claude on Google's Vertex AI."""

from perdure.providers.image_limits import RequestLimits
from perdure.providers.profiles import (
    Cloud,
    ProviderProfile,
)
from perdure.registry.plugin import BuiltInPlugin

ORDER = 160

_CLOUD = Cloud(
    "vertex",
    wire=f"{__name__}.wire:VertexWire",
    library="google.auth",
    variables={
        "project": "ANTHROPIC_VERTEX_PROJECT_ID",
        "region": "CLOUD_ML_REGION",
        "file": "GOOGLE_APPLICATION_CREDENTIALS",
    },
    required=("project", "region"),
    regional_urls={
        "global": "https://aiplatform.googleapis.com/v1",
        "us": "https://aiplatform.us.rep.googleapis.com/v1",
        "eu": "https://aiplatform.eu.rep.googleapis.com/v1",
    },
)


def register(plugin: BuiltInPlugin) -> None:
    profile = ProviderProfile(
        wire="anthropic",
        url="https://{region}-aiplatform.googleapis.com/v1",
        url_variable="ANTHROPIC_VERTEX_BASE_URL",
        key_variables=("VERTEX_ACCESS_TOKEN",),
        plain_variables=("ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION"),
        needs_key=False,
        prices="google",
        cloud=_CLOUD,
        suggested="claude-sonnet-5-5",
        request_limits=RequestLimits(size=30_000_000),
        telemetry_name="gcp.vertex_ai",
    )
    plugin.provider("vertex", profile)
