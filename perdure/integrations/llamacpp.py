"""Models on a llama.cpp server."""

from perdure.providers.profiles import local
from perdure.registry.plugin import BuiltInPlugin

ORDER = 130


def register(plugin: BuiltInPlugin) -> None:
    profile = local(
        "LLAMACPP",
        8080,
        "max_tokens",
        key_variables=("LLAMA_API_KEY",),
        tool_call_option="`--jinja` for llama.cpp",
    )
    plugin.provider("llamacpp", profile)
