"""Models on a vLLM server."""

from perdure.providers.profiles import local
from perdure.registry.plugin import BuiltInPlugin

ORDER = 120


def register(plugin: BuiltInPlugin) -> None:
    plugin.provider("vllm", local("VLLM", 8000))
