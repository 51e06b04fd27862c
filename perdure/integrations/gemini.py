"""Google's Gemini models, through their OpenAI-compatible API."""

from perdure.providers.profiles import hosted
from perdure.registry.plugin import BuiltInPlugin

ORDER = 50

_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Gemini takes in place of a signature, on a call that another model made."""


def register(plugin: BuiltInPlugin) -> None:
    profile = hosted(
        "GEMINI",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "max_tokens",
        "thought_signatures",
        prices="google",
        suggested="gemini-3.8-flash",
        telemetry_name="gcp.gemini",
    )
    plugin.provider("gemini", profile)
    plugin.part("call signature", "thought_signatures", _UNSIGNED)
