"""Claude on Google's Vertex AI, which takes the model in the path."""

import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any
from urllib.parse import quote

import httpx2
from anthropic import AsyncAnthropicVertex

from perdure.core.messages import JsonObject
from perdure.integrations.anthropic.cloud_client import CloudClient
from perdure.integrations.anthropic.wire import AnthropicWire
from perdure.providers.profiles import Endpoint
from perdure.providers.wire import WireTarget

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class VertexClient(CloudClient):
    def _connect(self, endpoint: Endpoint, **common: Any) -> AsyncAnthropicVertex:
        project, region = endpoint.cloud["project"], endpoint.cloud["region"]
        self._path_prefix = f"/projects/{project}/locations/{region}"
        if not endpoint.key and (file := endpoint.cloud.get("file")):
            # The library would look in the worker's environment, and not in the run's.
            google = import_module("google.auth")
            # The library warns of untrusted files, and this is the user's own.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)
                common["credentials"], _ = google.load_credentials_from_file(file, scopes=_SCOPES)
        return AsyncAnthropicVertex(
            project_id=project, region=region, access_token=endpoint.key, **common
        )

    async def post(
        self, path: str, body: bytes, headers: Mapping[str, str], timeout: httpx2.Timeout
    ) -> httpx2.Response:
        return await super().post(self._path_prefix + path, body, headers, timeout)


class VertexWire(AnthropicWire):
    client = VertexClient

    def __init__(self, target: WireTarget) -> None:
        super().__init__(target)
        self.path = f"/publishers/anthropic/models/{quote(target.id, safe='@')}:streamRawPredict"

    def opening(self) -> JsonObject:
        return {"anthropic_version": "vertex-2023-10-16"}
