"""The chat services, and how to get at one's adapter."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

from perdure.channels.chat.base import ChatAdapter
from perdure.config.settings import Settings
from perdure.core.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class ChatService:
    name: str
    """Also that of its module here, its extra, and its section under `channels`."""
    library: str
    secrets: tuple[str, ...]
    knows_keys: bool = False
    deletes: bool = True
    """As its adapter's abilities say, for those who must know without importing it."""

    def require(self, settings: Settings) -> None:
        """Raises UsageError unless an adapter can be made. Imports nothing."""
        if getattr(settings.config().channels, self.name) is None:
            cause = f"The channel `{self.name}` is not set up."
            raise UsageError(cause, f"Run `perdure channels add {self.name}`.")
        self.require_library()
        for name in self.secrets:
            if not settings.get(name):
                raise UsageError(f"{name} is not set.", f"Run `perdure config set {name}`.")

    def require_library(self) -> None:
        if find_spec(self.library) is None:
            raise UsageError(
                f"The channel `{self.name}` needs the `{self.name}` extra.",
                f"Run `pip install '.[{self.name}]'` in Perdure's checkout.",
            )

    def open(self, settings: Settings) -> ChatAdapter:
        """Blocks, since the library is slow to import. Raises UsageError."""
        self.require(settings)
        adapter: ChatAdapter = import_module(f"{__package__}.{self.name}").open_adapter(settings)
        return adapter


SERVICES = {
    each.name: each
    for each in (
        ChatService("telegram", "telegram", ("TELEGRAM_BOT_TOKEN",)),
        ChatService("slack", "slack_sdk", ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN")),
        ChatService("discord", "discord", ("DISCORD_BOT_TOKEN",), knows_keys=True),
        ChatService("matrix", "nio", ("MATRIX_ACCESS_TOKEN",), knows_keys=True),
        ChatService("email", "imapclient", ("EMAIL_PASSWORD",), deletes=False),
    )
}


def named(name: str) -> ChatService:
    if name not in SERVICES:
        fix = did_you_mean(name, SERVICES) or f"There are {', '.join(SERVICES)}."
        raise UsageError(f"There is no channel called `{name[:80]}`.", fix)
    return SERVICES[name]


def configured(settings: Settings) -> list[ChatService]:
    channels = settings.config().channels
    return [each for each in SERVICES.values() if getattr(channels, each.name) is not None]
