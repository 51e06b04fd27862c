"""Models on a vLLM server."""

from perdure.providers.profiles import local
from perdure.registry.plugin import BuiltInPlugin

ORDER = 120


def register(plugin: BuiltInPlugin) -> None:
    profile = local("VLLM", 8000, tool_call_option="`--enable-auto-tool-choice` for vLLM")
    plugin.provider("vllm", profile)
