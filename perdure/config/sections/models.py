"""The settings about models and their providers."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from perdure.config.registered import name_of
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
    wire: Annotated[str, name_of("wire")] = "chat"
    keys: Many[KeyVariable] = ()
    """Variables that hold keys. With several, the next is used while one is refused."""
    key_header: _HeaderName | None = None
    """Carries the key, in place of `Authorization: Bearer`."""
    headers: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict)
    prices: str | None = None
    """The provider's id in genai-prices, or `free`."""
    quirks: Many[Quirk] = ()
    concurrency: PositiveCount | None = None
    """The most calls that each worker has open at once. One chat turn may come on top."""


class Price(Section):
    """US dollars for a million tokens. Cached tokens cost the same as input unless stated."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelConfig(Section):
    """What the user states about one model."""

    price: Price | None = None
    context_window: PositiveCount | None = None
    max_output_tokens: PositiveCount | None = None
    thinking: bool = False
    reasoning_effort: Effort | None = None
    vision: bool = True
    """Without it, a line of text is sent in place of each image."""
    structured_calls: bool | None = None
    """The server holds each step of a job to a JSON schema. By default, for small models only."""
    timeout: Seconds | None = None
    """Seconds that the model may stay silent."""
    fallbacks: Many[ModelName] | None = None
    """In place of the top-level list."""


class ModelSettings(Section):
    """The top-level keys of `config.yaml` that are about models."""

    model: ModelName | None = None
    fallbacks: Many[ModelName] = ()
    """Each takes over a run when the one before it has failed."""
    auxiliary_model: ModelName | None = None
    """For side work, such as summaries."""
    context_window: PositiveCount | None = None
    """For a model whose window is not known."""
    models: dict[ModelName, ModelConfig] = Field(default_factory=dict)
    """By `provider/model`."""
    providers: dict[ProviderName, ProviderConfig] = Field(default_factory=dict)
