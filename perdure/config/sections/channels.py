"""The `channels` section. A channel is on once its key is there, and its secrets are in `.env`."""

from typing import Annotated, Any

from pydantic import model_validator

from perdure.config.sections.mail import EmailConfig
from perdure.core.fields import Section, matching

Url = Annotated[str, matching(r"https?://[^\s/?#]+[^\s?#]*", "a URL", "Start it with `https://`.")]


class TelegramConfig(Section):
    base_url: Url = "https://api.telegram.org"
    """Or that of a Bot API server of your own."""


class SlackConfig(Section):
    base_url: Url = "https://slack.com/api"


class DiscordConfig(Section):
    base_url: Url = "https://discord.com/api/v10"


class MatrixConfig(Section):
    homeserver: Url


class ChannelsConfig(Section):
    telegram: TelegramConfig | None = None
    slack: SlackConfig | None = None
    discord: DiscordConfig | None = None
    matrix: MatrixConfig | None = None
    email: EmailConfig | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {name: {} if own is None else own for name, own in value.items()}
