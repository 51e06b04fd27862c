"""A real round trip with a tool: the model must call it, and then repeat what it returned."""

import asyncio
import secrets
import shlex
import time
from dataclasses import dataclass, field

from perdure.config.settings import Settings
from perdure.connections.errors import SignInNeeded
from perdure.core.errors import UsageError
from perdure.core.messages import Message, ToolSpec
from perdure.providers.base import ErrorClass, ModelRequest, Provider, ProviderError, StopReason
from perdure.providers.connections import close_connections
from perdure.providers.models import Model, provider_for, resolve
from perdure.registry.built_in import built_in

_TOOL = ToolSpec(
    name="look_up_code",
    description="Returns the code of a door.",
    parameters={"type": "object", "properties": {"door": {"type": "string"}}, "required": ["door"]},
)
_TASK = f"Call {_TOOL.name} for the door named front. Then answer with the code alone."
_MOST_OUTPUT_TOKENS = 4096
_ADVICE = {
    ErrorClass.RETRY: "Try again when the server is up and not busy.",
    ErrorClass.OVERFLOW: "Start the server with a larger context window.",
    ErrorClass.QUOTA: "Add credit at the provider, or raise the account's limit.",
}


@dataclass
class ModelCheckUsage:
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None
    """None if the price is not known."""
    estimated: bool = False


@dataclass
class ModelCheck:
    model: str
    ok: bool = False
    seconds: float = 0
    usage: ModelCheckUsage = field(default_factory=ModelCheckUsage)
    problem: str | None = None
    advice: list[str] = field(default_factory=list)


class _Wrong(Exception):
    """The server answered, but not as an agent's model must."""


async def try_model(name: str | None, settings: Settings) -> ModelCheck:
    """At most two calls, with no retry and no fallback. No budget counts them."""
    model = resolve(name, settings)
    if model.scripted:
        raise UsageError("A scripted model only plays its file.", "Name a real model.")
    trial = ModelCheck(model.name, problem=model.missing_credentials(settings))
    if trial.problem:
        return trial
    provider = await asyncio.to_thread(provider_for, model, settings)
    began = time.monotonic()
    try:
        await _round_trip(provider, model, trial.usage)
        trial.ok, trial.advice = True, _what_is_unknown(model)
    except ProviderError as error:
        trial.problem = settings.masker().text(error.message)
        trial.advice = [] if _has_its_fix(error, model) else [_advice_for(error, model)]
    except SignInNeeded as error:
        trial.problem, trial.advice = error.cause, [error.fix or ""]
    except _Wrong as wrong:
        trial.problem, *trial.advice = wrong.args
    finally:
        trial.seconds = round(time.monotonic() - began, 2)
        await close_connections()
    return trial


async def _round_trip(provider: Provider, model: Model, spent: ModelCheckUsage) -> None:
    messages, code = [Message.user(_TASK)], secrets.token_hex(3)

    async def ask() -> Message:
        cap = min(model.max_output_tokens, _MOST_OUTPUT_TOKENS)
        request = ModelRequest("You are being tested. Be brief.", messages, [_TOOL], cap)
        reply = await provider.complete(request, lambda _: None)
        spent.input_tokens += reply.usage.input_tokens
        spent.output_tokens += reply.usage.output_tokens
        spent.estimated |= reply.usage.estimated
        if model.priced:
            spent.usd = round((spent.usd or 0) + model.cost(reply.usage) / 1e6, 6)
        if reply.stop is StopReason.LENGTH:
            advice = "Lower its `reasoning_effort`, or raise its `max_output_tokens`."
            raise _Wrong(f"The reply was cut off at {cap:,} tokens.", advice)
        return reply.message

    first = await ask()
    if not first.calls:
        raise _Wrong("The model answered, but did not call the tool.", _tools_advice())
    if any(call.problem or call.name != _TOOL.name for call in first.calls):
        raise _Wrong("The model's tool call was malformed.", _tools_advice())
    messages += [first, *(Message.result(call.id, code) for call in first.calls)]
    if code not in (await ask()).text.lower():
        raise _Wrong("The model called the tool, but did not use its result.", _tools_advice())


def _has_its_fix(error: ProviderError, model: Model) -> bool:
    names_a_header = model.profile and model.profile.variable_named_in(error.message)
    is_plan_spent = error.kind is ErrorClass.QUOTA and model.subscription
    return error.kind is ErrorClass.MODEL_GONE or bool(names_a_header or is_plan_spent)


def _advice_for(error: ProviderError, model: Model) -> str:
    if error.kind is ErrorClass.CREDENTIALS:
        keys = model.profile.key_variables if model.profile and not model.profile.cloud else ()
        if keys:
            return f"Store a valid key with `perdure config set {keys[0]}`."
        return "Check the provider's credentials, and that they may use this model."
    provider = model.name.partition("/")[0]
    usual = f"Check the model's name against `perdure models list {provider}`, and its settings."
    return _ADVICE.get(error.kind, usual)


def _what_is_unknown(model: Model) -> list[str]:
    advice = [] if model.priced else [f"A `usd` budget needs its price. {model.price_fix}"]
    advice += [model.subscription.budget_note] if model.subscription else []
    if not model.context_window:
        key = shlex.quote(f"models.{model.name}.context_window")
        advice.append(
            "A long history is compressed in time only if the window is known. "
            f"State it with `perdure config set {key} TOKENS`."
        )
    return advice


def _tools_advice() -> str:
    options = filter(None, (each.tool_call_option for each in built_in("provider").values()))
    return (
        "Choose a model that is trained to call tools. A local server may need an option for it: "
        f"{', '.join(options)}."
    )
