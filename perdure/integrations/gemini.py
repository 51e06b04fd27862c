"""Google's Gemini models, through their OpenAI-compatible API."""

from perdure.connections.kinds import ConnectionKind
from perdure.providers.profiles import hosted
from perdure.registry.plugin import BuiltInPlugin

ORDER = 50

_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
"""What Gemini takes in place of a signature, on a call that another model made."""
_NO_SIGN_IN = (
    "Google's terms forbid other programs to use a Gemini subscription, and it suspends accounts.",
    "Store an API key with `perdure config set GEMINI_API_KEY`, and use `gemini/MODEL`.",
)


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
    plugin.connection("gemini", ConnectionKind(forbidden=_NO_SIGN_IN))
    plugin.part("call signature", "thought_signatures", _UNSIGNED)
