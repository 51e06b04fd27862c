"""`/model`: lists the models, and checks a name against its provider's list."""

from contextlib import suppress

from perdure.client.models.deprecations import LOOK_UP_SECONDS
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash.base import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import code
from perdure.core.errors import PerdureError, UsageError, did_you_mean
from perdure.core.labels import one_line
from perdure.providers.model_listing import OfferedModel, offered_models
from perdure.providers.models import Model

_PROFILES_MODEL = "default"
_MOST_LISTED = 30


def labelled(model: str) -> str:
    return code(model) + (" (scripted: no model is called)" * model.startswith("scripted/"))


async def _model(active: ActiveSession, name: str) -> SlashReply:
    if not name:
        return SlashReply(await _listing(active))
    is_default = name == _PROFILES_MODEL
    doubt = "" if is_default else await _check(active, name)
    chosen = await active.choose_model(None if is_default else name)
    return SlashReply(f"From the next message on, the model is {labelled(chosen)}.{doubt}")


async def _listing(active: ActiveSession) -> str:
    row = await active.conversations.row(active.session) if active.session else None
    model = active.conversations.usable_model(row.model if row else active.model)
    names, provider = _configured(active), model.name.partition("/")[0]
    if not (active.remote and active.remote.is_confined):
        names += _usable(provider, await _offered(active, model))
    others = [name for name in dict.fromkeys(names) if name != model.name]
    lines = [f"- {code(name)}" for name in others[:_MOST_LISTED]]
    if (more := len(others) - _MOST_LISTED) > 0:
        lines.append(f"- and {more:,} more, which `perdure models list {provider}` shows")
    heading = f"The model is {labelled(model.name)}. To change it: `/model PROVIDER/MODEL`"
    return "\n".join([heading, "", *lines]).strip()


async def _check(active: ActiveSession, name: str) -> str:
    """Raises UsageError if the provider lists other models only. Returns what is in doubt."""
    if active.remote:
        active.remote.require_model(name, active.client.settings)
    model = active.conversations.usable_model(name)
    if model.profile is None or model.name in _configured(active):
        return ""
    if not (offered := await _offered(active, model)):
        return " Its provider gave no list of models, so the name was not checked."
    # Ollama lists `qwen3` as `qwen3:latest`.
    if any(each.answers_to(model.id) or each.id == f"{model.id}:latest" for each in offered):
        return ""
    provider = model.name.partition("/")[0]
    close = did_you_mean(model.name, _usable(provider, offered)) or "/model lists the models."
    fix = f"{close} To use one that is not listed, name it under `models` in config.yaml."
    raise UsageError(f"{provider} lists no model `{one_line(model.id)}`.", fix)


async def _offered(active: ActiveSession, model: Model) -> list[OfferedModel]:
    """Empty if the provider cannot be asked."""
    with suppress(PerdureError):
        if model.profile:
            provider, settings = model.name.partition("/")[0], active.client.settings
            return await offered_models(provider, model.profile, settings, LOOK_UP_SECONDS)
    return []


def _usable(provider: str, offered: list[OfferedModel]) -> list[str]:
    return [f"{provider}/{m.id}" for m in offered if m.is_for_chat and not m.is_shut_down]


def _configured(active: ActiveSession) -> list[str]:
    config = active.client.settings.config()
    return [*filter(None, [config.model, *config.models])]


async def _options(active: ActiveSession, words: list[str]) -> dict[str, str]:
    others = active.model, active.client.settings.config().compression.model
    known = [*_configured(active), *filter(None, others)]
    return {} if words else dict.fromkeys(known, "") | {_PROFILES_MODEL: "the profile's"}


COMMAND = SlashCommand("model", "[NAME]", "List the models, or change to one", _model, _options)
