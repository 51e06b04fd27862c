"""The `channels` section. A channel is on once its key is there, and its secrets are in `.env`."""

from functools import cache
from typing import Annotated, Any

from pydantic import Field, create_model, field_validator, model_validator

from perdure.core.fields import Section, matching
from perdure.registry.built_in import built_in

Url = Annotated[str, matching(r"https?://[^\s/?#]+[^\s?#]*", "a URL", "Start it with `https://`.")]


class ChannelsConfig(Section):
    """`channels_section` adds a key for each built-in chat service."""

    plugins: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """The settings of each chat service that a plugin adds."""

    @property
    def is_any_on(self) -> bool:
        return bool(self.plugins) or any(isinstance(own, Section) for _, own in self)

    @model_validator(mode="before")
    @classmethod
    def _bare_keys(cls, value: Any) -> Any:
        return _with_sections(value)

    @field_validator("plugins", mode="before")
    @classmethod
    def _bare_plugin_keys(cls, value: Any) -> Any:
        return _with_sections(value)


@cache
def channels_section() -> type[ChannelsConfig]:
    services = built_in("chat").items()
    fields: dict[str, Any] = {name: (each.section | None, None) for name, each in services}
    return create_model("ChannelsConfig", __base__=ChannelsConfig, __module__=__name__, **fields)


def _with_sections(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {name: {} if own is None else own for name, own in value.items()}
