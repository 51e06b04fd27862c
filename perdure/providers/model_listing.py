"""Asks a provider which models it has, and when each will be shut down."""

import asyncio
import re
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import httpx2

from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import PerdureError, UsageError
from perdure.core.messages import JsonObject
from perdure.network.transport import GatewayError
from perdure.providers.connections import new_client
from perdure.providers.failures import status_error
from perdure.providers.profiles import ProviderProfile, WireFormat
from perdure.registry.built_in import built_in

_SECONDS = 20
_SHUTDOWN_FIELDS = ("shutdown_date", "retires_at", "expiration_date", "deprecation")
"""The names that OpenAI, Anthropic, OpenRouter and Mistral give to the shutdown date."""
_NEVER_YEARS = 20
"""A date further off than this is a placeholder."""
_NOT_FOR_CHAT = re.compile(
    r"\b(embed\w*|rerank\w*|whisper|tts|transcribe|realtime|audio|moderation|dall-e|imagen?|sora"
    r"|veo|babbage|davinci)\b"
)
"""Matches models that cannot chat, in a list that gives only names."""


@dataclass(frozen=True)
class OfferedModel:
    id: str
    aliases: tuple[str, ...]
    tells_shutdown: bool
    """The entry has a field for the date, even if that is empty."""
    shutdown_date: date | None
    is_shut_down: bool
    is_for_chat: bool

    def answers_to(self, model_id: str) -> bool:
        """Whether an id names this model, even without its date or with a suffix like `:nitro`."""
        names = {self.id, re.sub(r"-\d{8}$", "", self.id), *self.aliases}
        return model_id in names or model_id.rpartition(":")[0] in names


async def offered_models(
    name: str, profile: ProviderProfile, settings: Settings, seconds: float = _SECONDS
) -> list[OfferedModel]:
    """The models that the provider lists, sorted by id."""
    if profile.cloud:
        raise UsageError(f"`{name}` has no list to ask for.", "Look in the cloud's own console.")
    endpoints = profile.endpoints(settings)
    if problem := profile.problem(endpoints, settings):
        raise UsageError(problem)
    endpoint = endpoints[0]
    if profile.subscription:
        endpoint = replace(endpoint, key=await profile.subscription.access_token(settings, None))
    form: WireFormat = built_in("wire")[profile.wire]
    url, headers = form.models_url(endpoint), {**endpoint.signed_headers, **form.models_headers}
    try:
        async with await asyncio.to_thread(new_client, settings) as http, asyncio.timeout(seconds):
            response = await http.get(url, headers=headers, timeout=None)
        if response.is_success:
            listed = form.models_in(response.json()) or ()
            by_id = {model.id: model for model in map(_read, listed)}
            return [by_id[each] for each in sorted(by_id)]
        why = status_error(response.status_code, response.headers, response.text).message
    except TimeoutError:
        why = f"No answer came within {seconds:g} s"
    except (httpx2.ProxyError, GatewayError) as error:
        raise PerdureError(f"{name} at {endpoint.host} did not list its models: {error}.") from None
    except httpx2.RequestError as error:
        why = str(error) or type(error).__name__
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        why = "The answer is no list of models"
    why = settings.masker(profile.key_variables).text(why).rstrip(".")
    fix = "Check that it is up, and that its address and key are right."
    if variable := profile.variable_named_in(why):
        fix = f"Set it with `perdure config set {variable}`."
    raise PerdureError(f"{name} at {endpoint.host} did not list its models: {why}.", fix)


def _read(entry: JsonObject) -> OfferedModel:
    day = next(filter(None, (_date(entry.get(field)) for field in _SHUTDOWN_FIELDS)), None)
    if "lifecycle" in entry:  # At Anthropic a date may pass while the model still works.
        is_shut_down = entry["lifecycle"] == "retired"
    else:
        is_shut_down = entry.get("active") is False or bool(day and day < now().date())
    return OfferedModel(
        id=entry["id"].removeprefix("models/"),  # Gemini puts this before each id.
        aliases=tuple(map(str, entry.get("aliases") or ())),
        tells_shutdown=any(field in entry for field in _SHUTDOWN_FIELDS),
        shutdown_date=day,
        is_shut_down=is_shut_down,
        is_for_chat=_is_for_chat(entry),
    )


def _date(value: Any) -> date | None:
    try:
        day = date.fromisoformat(str(value)[:10])
    except ValueError:
        return None
    return day if day.year < now().year + _NEVER_YEARS else None


def _is_for_chat(entry: JsonObject) -> bool:
    match entry:
        case {"capabilities": {"completion_chat": bool(is_for_chat)}}:
            return is_for_chat
        case {
            "architecture": {"output_modalities": list(kinds)},
            "supported_parameters": list(has),
        }:
            return "text" in kinds and "tools" in has
    return not _NOT_FOR_CHAT.search(entry["id"])
