"""Models in a local LM Studio."""

from typing import Any

from perdure.providers.profiles import (
    TruncatingServer,
    local,
)
from perdure.registry.plugin import BuiltInPlugin

ORDER = 110


def _windows(listed: Any) -> dict[str, int]:
    return {
        name: int(instance["config"]["context_length"])
        for model in listed["models"]
        for instance in model["loaded_instances"]
        for name in (model["key"], instance["id"])
    }


_SERVER = TruncatingServer(
    "/api/v1/models", _windows, "Load the model with a larger context length."
)


def register(plugin: BuiltInPlugin) -> None:
    profile = local(
        "LMSTUDIO", 1234, "max_tokens", key_variables=("LM_API_TOKEN",), truncating_server=_SERVER
    )
    plugin.provider("lmstudio", profile)
