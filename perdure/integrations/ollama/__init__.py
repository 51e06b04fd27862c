"""Models in Ollama, through its own API."""

from typing import Any

from perdure.providers.profiles import (
    TruncatingServer,
    WireFormat,
    local,
)
from perdure.registry.plugin import BuiltInPlugin

ORDER = 100

WINDOW = 32_768
"""What Ollama is asked for unless a window is stated. Its own default, 4,096, fits few jobs."""


def _default_window(model: str) -> int | None:
    """The window to ask for. None for a model in Ollama's cloud, which always has its largest."""
    return None if model.endswith((":cloud", "-cloud")) else WINDOW


def _windows(listed: Any) -> dict[str, int]:
    return {
        name: int(model["context_length"])
        for model in listed["models"]
        for name in (model["name"], model["name"].removesuffix(":latest"))
    }


def register(plugin: BuiltInPlugin) -> None:
    wire = WireFormat(
        f"{__name__}.wire:OllamaWire",
        structured_calls="if stated",
        models_url=lambda endpoint: f"{endpoint.server_url}/v1/models",
        default_window=_default_window,
    )
    plugin.part("wire", "ollama", wire)
    plugin.provider("ollama", local("OLLAMA", 11434, "max_tokens", wire="ollama"))
    # Its Chat Completions API gives this fingerprint, and ignores the output cap's newer name.
    fix = "Use the provider `ollama`, which sets a larger window."
    server = TruncatingServer("/api/ps", _windows, fix, quirks=frozenset({"max_tokens"}))
    plugin.part("truncating server", "fp_ollama", server)
