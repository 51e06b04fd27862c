"""The settings about models and their providers."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from perdure.config.integration_fields import name_of
from perdure.core.fields import Dollars, Many, ModelName, PositiveCount, Seconds, Section, matching
from perdure.core.problems import BadValue

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Quirk = Literal[
    "max_tokens",
    "no_stream_options",
    "no_user_after_tool",
    "nested_effort",
    "reasoning_content",
    "thought_signatures",
    "cache_control",
]

ProviderName = Annotated[
    str,
    matching(
        r"(?!scripted$)[a-z0-9][a-z0-9_-]{0,63}",
        "a provider's name",
        "Use lower-case letters, digits and hyphens, as in `my-server`.",
    ),
]


def _names_a_key(name: str) -> str:
    """Requires a name that gets an exported key masked. The error omits it, as it may be a key."""
    if not re.fullmatch(r"[A-Z][A-Z0-9_]{0,100}(KEY|TOKEN)", name):
        raise BadValue(
            "This is not the name of a variable that ends in KEY or TOKEN.",
            "Write one like `MY_API_KEY`, and store the key with `perdure config set MY_API_KEY`.",
        )
    return name


KeyVariable = Annotated[str, AfterValidator(_names_a_key)]
_Address = Annotated[
    str, matching(r"https?://\S+", "a web address", "Write it like `https://example.com/v1`.")
]
_HeaderName = Annotated[str, matching(r"[A-Za-z0-9_-]+", "a header", "Write it like `X-Title`.")]
_HeaderValue = Annotated[str, matching(r"[!-~]([ -~]*[!-~])?", "a header's value", "Use ASCII.")]


class ProviderConfig(Section):
    """A provider of the user's own, or changes to one that exists."""

    url: _Address | None = None
    """The address, as the wire format's SDK takes it. A new provider needs one. For a built-in
    provider, its address variable wins over this."""
    wire: Annotated[str, name_of("wire")] = "chat"
    """The API that it speaks: Chat Completions, Anthropic's Messages, Responses or Ollama's."""
    keys: Many[KeyVariable] = ()
    """Variables that hold keys, each with a name that ends in `KEY` or `TOKEN`. With several, the
    next is used while one is refused, which does not count as a retry. With none, no key is
    sent.

    A refused key is passed over for its `Retry-After` or a minute after a 429, and for 15 minutes
    after a 401, a 403 or no credit.
    """
    key_header: _HeaderName | None = None
    """Carries the key, in place of `Authorization: Bearer`."""
    headers: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict)
    """Further request headers. They are not masked, so put no secret here."""
    prices: str | None = None
    """The provider's id in genai-prices, or `free`. By default it is found by the address."""
    quirks: Many[Quirk] = ()
    """Ways in which a Chat Completions server differs from OpenAI's.

    `max_tokens` sends the output cap under that name, and `nested_effort` the effort as
    `reasoning.effort`. `no_stream_options` leaves out `stream_options`. `no_user_after_tool` puts a
    short reply between a tool result and a user message. `reasoning_content` gives another model's
    replies DeepSeek's empty field, and `thought_signatures` Google's placeholder signature.
    `cache_control` asks for prompt caching if the model is a Claude.
    """
    concurrency: PositiveCount | None = None
    """The most calls that each worker has open at once. One chat turn may come on top. A call that
    waits reserves no budget, but its run's time goes on."""


class Price(Section):
    """US dollars for a million tokens. Cached tokens cost the same as input unless stated."""

    input: Dollars
    """For input that is not cached. `config set` takes a whole price as `INPUT,OUTPUT`."""
    output: Dollars
    """For output, reasoning included."""
    cache_read: Dollars | None = None
    """For input that is read from the provider's cache."""
    cache_write: Dollars | None = None
    """For input that is written to the provider's cache."""


class ModelConfig(Section):
    """What the user states about one model."""

    price: Price | None = None
    context_window: PositiveCount | None = None
    """Tokens that the model can take. By default from genai-prices, or else the top-level
    `context_window`, or else 32,768 for Ollama."""
    max_output_tokens: PositiveCount | None = None
    """The cap on one reply, at most half of the window. By default 8,192, or a quarter of the
    window if that is less. A budget may lower it."""
    thinking: bool = False
    """Asks an Anthropic model to think. With `false`, the model's own default holds."""
    reasoning_effort: Effort | None = None
    """By default, the model's own. A level that the model refuses fails the call. Chat Completions
    gets it as `reasoning_effort`, and Responses and OpenRouter as `reasoning.effort`. For DeepSeek,
    `none` turns `thinking` off. Ollama gets `think`, with `false` for `none`, `low` for `minimal`
    and `high` for `xhigh`. Claude gets `output_config.effort` with adaptive thinking and `low` for
    `minimal`, and for `none` the least thinking that it accepts: `disabled`, else `between_tools`,
    else `low`. Claude 4.5 and older get a share of the output cap, if that is at least 2,048
    tokens: an eighth for `minimal`, a quarter for `low`, half for `medium`, and otherwise three
    quarters."""
    vision: bool = True
    """With `false`, a line of text is sent in place of each image."""
    structured_calls: bool | None = None
    """The server holds each step of a job to a JSON schema, over Chat Completions or Ollama. It is
    on by default if llama.cpp lists the model with under 4 billion parameters."""
    timeout: Seconds | None = None
    """How long the model may stay silent, in seconds or as a duration. By default 5 minutes."""
    fallbacks: Many[ModelName] | None = None
    """In place of the top-level list."""


class ModelSettings(Section):
    """The top-level keys of `config.yaml` that are about models."""

    model: ModelName | None = None
    """The default model, as `provider/model`. A contract's `model` or `--model` overrides it."""
    fallbacks: Many[ModelName] = ()
    """Each takes over a run when the one before it has failed. A fallback's own list is not
    followed, and a scripted model does not use this list."""
    auxiliary_model: ModelName | None = None
    """For side work, such as summaries. The main model does that work if this one fails."""
    vision_model: ModelName | None = None
    """Describes images to a model with `vision: false`. Its calls count against the budget."""
    context_window: PositiveCount | None = None
    """Tokens, for a model whose window is not known."""
    models: dict[ModelName, ModelConfig] = Field(default_factory=dict)
    """By `provider/model`."""
    providers: dict[ProviderName, ProviderConfig] = Field(default_factory=dict)
