"""Resolves a name such as `anthropic/claude-sonnet-5-5` to a model, its prices and transport."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from perdure.config.schema import Config
from perdure.config.sections.models import Effort, ModelConfig
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.messages import TokenUsage
from perdure.providers.base import Provider
from perdure.providers.lookup import find_profile
from perdure.providers.prices import FREE, Rates, find_listing, listed_rates, stated_rates
from perdure.providers.profiles import FREE_OF_CHARGE, ProviderProfile, Subscription, WireFormat
from perdure.providers.tokens import estimate_tokens
from perdure.registry.built_in import built_in

__all__ = ["Model", "estimate_tokens", "provider_for", "resolve", "summariser"]

SCRIPTED = "scripted"
DEFAULT_OUTPUT_TOKENS = 8192
REASONING_OUTPUT_TOKENS = 32_000
DEFAULT_SILENCE_SECONDS = 300

_EXAMPLE = "anthropic/claude-sonnet-5-5"


@dataclass(frozen=True)
class Model:
    name: str
    profile: ProviderProfile | None
    """None for a scripted model, as is `wire`."""
    wire: str | None
    rates: Rates | None
    context_window: int | None
    is_window_stated: bool
    max_output_tokens: int
    reasoning_output_tokens: int
    """The cap for another try at a call that spent all of the usual one on reasoning."""
    thinking: bool
    effort: Effort | None
    vision: bool
    structured_calls: bool | None
    timeout: float
    """Seconds that the model may stay silent."""
    threshold: float
    """The share of the input token limit at which a history is compressed."""
    fallbacks: tuple[str, ...]

    @property
    def id(self) -> str:
        """What the provider calls it."""
        return self.name.partition("/")[2]

    @property
    def scripted(self) -> bool:
        return self.profile is None

    @property
    def priced(self) -> bool:
        return self.rates is not None

    @property
    def variables(self) -> tuple[str, ...]:
        """The environment variables that its provider reads."""
        return self.profile.variables if self.profile else ()

    @property
    def subscription(self) -> Subscription | None:
        return self.profile.subscription if self.profile else None

    @property
    def price_fix(self) -> str:
        key = shlex.quote(f"models.{self.name}.price")
        return (
            f"State its price with `perdure config set {key} IN,OUT`, "
            "in dollars per million input and output tokens."
        )

    def cost(self, usage: TokenUsage) -> int:
        """The cost in micro-dollars, rounded up, or 0 if the price is not known."""
        return (self.rates or FREE).cost(usage)

    def worst_cost(self, input_tokens: int, output_tokens: int) -> int:
        """The most that a call of this size can cost. It never falls as either number grows."""
        return (self.rates or FREE).worst_cost(input_tokens, output_tokens)

    def missing_credentials(self, settings: Settings) -> str | None:
        """Why the model cannot be called with these settings, and the fix."""
        if self.profile is None:
            return None
        return self.profile.problem(self.profile.endpoints(settings), settings)


def resolve(name: str | None, settings: Settings, relative_to: Path | None = None) -> Model:
    """The named model, or the default one. It reads files, so a worker calls it in a thread."""
    config = settings.config()
    provider, model_id = _split(name or config.model)
    if provider == SCRIPTED:
        return _scripted(model_id, relative_to or Path.cwd(), config)
    name = f"{provider}/{model_id}"
    stated = config.models.get(name) or ModelConfig()
    profile = find_profile(provider, settings, config)
    url = profile.stated_url(settings)
    wire = profile.wire_in_use(url)
    if profile.prices == FREE_OF_CHARGE:
        return _model(name, stated, config, profile, wire, FREE)
    if listing := find_listing(profile.prices, url or profile.url, model_id):
        rates = listed_rates(listing)
        return _model(name, stated, config, profile, wire, rates, listing.context_window)
    return _model(name, stated, config, profile, wire, None)


def summariser(config: Config) -> str | None:
    """The model that writes summaries, if that is not left to the main one."""
    return config.compression.model or config.auxiliary_model


def provider_for(model: Model, settings: Settings) -> Provider:
    """Builds the model's transport. The first call blocks while it imports the provider's SDK."""
    if model.profile is None or model.wire is None:
        from perdure.providers.script_file import read_script
        from perdure.providers.scripted import ScriptedProvider

        return ScriptedProvider(model.name, read_script(Path(model.id)))

    from perdure.providers.images import ImageLimiter
    from perdure.providers.remote import RemoteProvider
    from perdure.providers.structured_calls import StructuredCalls
    from perdure.providers.wire import WireTarget, load_wire

    target = WireTarget(
        name=model.name,
        id=model.id,
        thinking=model.thinking,
        max_output_tokens=model.max_output_tokens,
        vision=model.vision,
        effort=model.effort,
        quirks=model.profile.quirks,
        context_window=model.context_window,
        is_window_stated=model.is_window_stated,
    )
    form: WireFormat = built_in("wire")[model.wire]
    wire = load_wire((model.profile.cloud or form).wire, target)
    provider: Provider = RemoteProvider(wire, model.profile, settings, model.timeout)
    wanted = model.structured_calls
    if form.structured_calls == "by default" or (form.structured_calls == "if stated" and wanted):
        provider = StructuredCalls(provider, model.id, model.profile, settings, wanted)
    limits = model.profile.request_limits
    return ImageLimiter(provider, model.name, limits) if model.vision else provider


def _split(name: str | None) -> tuple[str, str]:
    if not name or not name.strip():
        raise UsageError(
            "No model is set.",
            f"Run `perdure setup` or `perdure config set model {_EXAMPLE}`, or set PERDURE_MODEL.",
        )
    provider, _, model_id = (part.strip() for part in name.partition("/"))
    if not model_id:
        raise UsageError(
            f"`{name}` is not a model's full name.",
            f"Write it as provider/model, such as `{_EXAMPLE}`. "
            "`perdure models list` shows the providers.",
        )
    return provider.lower(), model_id


def _scripted(file: str, folder: Path, config: Config) -> Model:
    from perdure.providers.script_file import read_script

    path = (folder / Path(file).expanduser()).resolve()
    read_script(path)
    name = f"{SCRIPTED}/{path}"
    stated = config.models.get(name) or config.models.get(f"{SCRIPTED}/{file}") or ModelConfig()
    return _model(name, stated, config, None, None, FREE)


def _model(
    name: str,
    stated: ModelConfig,
    config: Config,
    profile: ProviderProfile | None,
    wire: str | None,
    known_rates: Rates | None,
    known_window: int | None = None,
) -> Model:
    window = stated.context_window or known_window or config.context_window
    if wire and not window:
        window = built_in("wire")[wire].default_window(name)
    cap = stated.max_output_tokens or DEFAULT_OUTPUT_TOKENS
    larger_cap = stated.max_output_tokens or REASONING_OUTPUT_TOKENS
    if window:
        # Servers refuse a request whose input and output cap together pass the window.
        cap = max(1, min(cap, window // (2 if stated.max_output_tokens else 4)))
        larger_cap = max(1, min(larger_cap, window // 2))
    # A scripted model does not use the general fallbacks, which are real models.
    usual = config.fallbacks if profile else ()
    fallbacks = usual if stated.fallbacks is None else stated.fallbacks
    return Model(
        name=name,
        profile=profile,
        wire=wire,
        rates=stated_rates(stated.price) if stated.price else known_rates,
        context_window=window,
        is_window_stated=bool(stated.context_window or config.context_window),
        max_output_tokens=cap,
        reasoning_output_tokens=larger_cap,
        thinking=stated.thinking,
        effort=stated.reasoning_effort,
        vision=stated.vision,
        structured_calls=stated.structured_calls,
        timeout=stated.timeout or DEFAULT_SILENCE_SECONDS,
        threshold=config.compression.threshold,
        fallbacks=tuple(each for each in fallbacks if each != name),
    )
