"""Models paid for by a ChatGPT plan, through OpenAI's "Sign in with ChatGPT" for open source."""

from typing import Any

from perdure.config.settings import Settings
from perdure.connections.kinds import ConnectionKind, OAuthSettings
from perdure.core.messages import JsonObject
from perdure.integrations.chatgpt.names import API, NAME, PLAN_SCOPE
from perdure.providers.profiles import ProviderProfile, Subscription, WireFormat
from perdure.registry.plugin import BuiltInPlugin

ORDER = 25

_USAGE = "https://chatgpt.com/settings/usage"
_BUDGETS = (
    "A ChatGPT plan takes no limit on a reply's length, so the last call can pass a cap on "
    "`tokens` or `usd`. `usd` counts the calls at API prices, which is not what the plan bills."
)
_SIGN_IN = OAuthSettings(
    issuer="https://auth.openai.com",
    scopes=("openid", "profile", "email", "offline_access", "resource.invoke", PLAN_SCOPE),
    redirect_uri="http://127.0.0.1/auth/callback",
)


def register(plugin: BuiltInPlugin) -> None:
    subscription = Subscription(NAME, _holder, _access_token, _BUDGETS, f"See {_USAGE}.")
    profile = ProviderProfile(
        wire=NAME, url=API, prices="openai", telemetry_name="openai", subscription=subscription
    )
    plugin.provider(NAME, profile)
    plugin.part("wire", NAME, WireFormat(f"{__name__}.wire:ChatGptWire", models_in=_models_in))
    note = (
        f"Continue with ChatGPT, and the models in `perdure models list {NAME}` will use your "
        f"plan, for your own runs only. Manage its usage at {_USAGE}. {_BUDGETS}"
    )
    plugin.connection(NAME, ConnectionKind(_SIGN_IN, f"{__name__}.flow:ChatGptFlow", note=note))


def _holder(settings: Settings) -> str | None:
    from perdure.integrations.chatgpt import account

    found = account.signed_in(settings)
    return found.principal if found else None


async def _access_token(settings: Settings, rejected: str | None) -> str:
    from perdure.integrations.chatgpt import tokens

    return await tokens.access_token(settings, rejected)


def _models_in(document: Any) -> list[JsonObject]:
    listed = (each for each in document["models"] if each.get("visibility") == "list")
    return [{"id": each["slug"]} for each in listed]
