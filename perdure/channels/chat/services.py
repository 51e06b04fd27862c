"""What a chat service declares, and how one is found by its name."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel, ValidationError

from perdure import plugins
from perdure.channels.chat.base import ChatAdapter
from perdure.config.settings import Settings
from perdure.core import optional_libraries
from perdure.core.errors import PerdureError, UsageError, did_you_mean
from perdure.core.fields import Section
from perdure.registry.built_in import built_in

_LONGEST_ADDRESS = 320


@dataclass(frozen=True)
class AddressForm:
    """What follows the service's name and a colon in a target."""

    pattern: str
    """Keep it strict, so that an authority pattern with `*` cannot match a list of addresses."""
    usage: str
    example: str
    ignores_case: bool = False

    def fits(self, address: str) -> bool:
        return len(address) <= _LONGEST_ADDRESS and bool(re.fullmatch(self.pattern, address))


@dataclass(frozen=True)
class ChatService:
    name: str
    adapter: Callable[[Any, Mapping[str, str]], ChatAdapter] | str
    """Makes an adapter from the section and the secrets. It may be given as `module:attribute`."""
    address: AddressForm
    section: type[BaseModel] = Section
    """Its settings. `perdure channels add` asks for those that have no default."""
    secrets: Sequence[str] = ()
    setup_steps: Sequence[str] = ()
    """What `perdure channels add` tells a person to do at the service."""
    library: str | None = None
    """The module that the extra of the same name as the service installs."""
    knows_keys: bool = False
    deletes: bool = False
    """This and `knows_keys` repeat the adapter's capabilities, for code that must not import it."""
    command_prefix: str = "!"
    """`/` only if the service's apps pass on a message that starts with it."""
    mention_link: str | None = None
    """A pattern for links that mention a person. No built-in service's are sent as links."""
    why_only_sends: Callable[[Any], str | None] | None = None
    """Given the section, explains why no message will be answered, if that is so."""
    connected_adapter: str | None = None
    """As `module:attribute`. If the section names a `connection`, no secret is needed, and this
    makes the adapter from the section and the settings."""

    @property
    def key_path(self) -> tuple[str, ...]:
        """Where its section is in config.yaml."""
        is_built_in = self.name in built_in("chat")
        return ("channels", self.name) if is_built_in else ("channels", "plugins", self.name)

    @property
    def example(self) -> str:
        return f"Write it like `{self.name}:{self.address.example}`."

    def stated(self, settings: Settings) -> Any:
        """Its section, or None if it is not set up. A plugin's has not been validated."""
        channels = settings.config().channels
        if self.name in built_in("chat"):
            return getattr(channels, self.name, None)
        return channels.plugins.get(self.name)

    def secrets_for(self, section: object) -> Sequence[str]:
        is_connected = self.connected_adapter and getattr(section, "connection", None)
        return () if is_connected else self.secrets

    def only_sends(self, settings: Settings) -> str | None:
        """Why it will answer no message, if that is so."""
        return self.why_only_sends(self.require(settings)) if self.why_only_sends else None

    def require(self, settings: Settings) -> BaseModel:
        """Returns its section. Raises UsageError unless an adapter can be made. Imports nothing."""
        if (stated := self.stated(settings)) is None:
            cause = f"The channel `{self.name}` is not set up."
            raise UsageError(cause, f"Run `perdure channels add {self.name}`.")
        self.require_library()
        for name in self.secrets_for(stated):
            if not settings.get(name):
                raise UsageError(f"{name} is not set.", f"Run `perdure config set {name}`.")
        try:
            return self.section.model_validate(stated)
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join([*self.key_path, *map(str, first["loc"])])
            why = first["msg"].removeprefix("Value error, ").rstrip(".")
            raise UsageError(f"`{key}` is wrong. {why}.", "Correct it in config.yaml.") from None

    def require_library(self) -> None:
        if self.library and find_spec(self.library) is None:
            raise UsageError(
                f"The channel `{self.name}` needs the `{self.name}` extra.",
                optional_libraries.note_missing(self.name),
            )

    def open(self, settings: Settings) -> ChatAdapter:
        """Makes an adapter, or raises UsageError.

        This blocks, since the library is slow to import.
        """
        section = self.require(settings)
        secrets = {name: settings.get(name) or "" for name in self.secrets_for(section)}
        try:
            if self.connected_adapter and not secrets:
                connected: ChatAdapter = resolve_name(self.connected_adapter)(section, settings)
                return connected
            make = resolve_name(self.adapter) if isinstance(self.adapter, str) else self.adapter
            adapter: ChatAdapter = make(section, secrets)
        except PerdureError:
            raise
        except Exception as error:  # It may be a plugin's code.
            why = settings.masker(self.secrets).text(f"{type(error).__name__}: {error}")
            raise UsageError(f"The channel `{self.name}` cannot be opened: {why}") from None
        return adapter


def known(settings: Settings) -> dict[str, ChatService]:
    return {**built_in("chat"), **plugins.provided(settings, "chat")}


def find(name: str, settings: Settings | None = None) -> ChatService | None:
    """Plugins are loaded only for a name that is not built in, by default from this home."""
    found: ChatService | None = built_in("chat").get(name)
    return found or plugins.provided(settings or Settings(), "chat").get(name)


def named(name: str, settings: Settings | None = None) -> ChatService:
    if service := find(name, settings):
        return service
    names = known(settings or Settings())
    fix = did_you_mean(name, names) or f"There are {', '.join(names)}."
    raise UsageError(f"There is no channel called `{name[:80]}`.", fix)


def configured(settings: Settings) -> list[ChatService]:
    channels = settings.config().channels
    if not channels.is_any_on:
        return []
    services = known(settings) if channels.plugins else built_in("chat")
    return [each for each in services.values() if each.stated(settings) is not None]
