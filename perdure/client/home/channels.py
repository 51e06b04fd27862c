"""Setting up chat services. They belong to the home, and serve every profile."""

import asyncio
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.services import ChatService, configured, known, named
from perdure.config.edit import set_value, unset_value
from perdure.config.schema import Config
from perdure.config.setting_names import key_path
from perdure.config.settings import Settings
from perdure.core.document import parse_document
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE
from perdure.core.problems import InvalidFile

CHECK_SECONDS = 45
LONGEST_VALUE = 4000


@dataclass(frozen=True)
class ChannelView:
    name: str
    configured: bool
    problem: str | None
    """What the channel lacks on this machine. The service is not asked."""


@dataclass(frozen=True)
class ChannelCheck:
    name: str
    ok: bool
    account: str | None = None
    problem: str | None = None


class ChannelSetup:
    """A channel's settings, of which nothing is written until the service has accepted them."""

    def __init__(self, settings: Settings, name: str, assignments: Iterable[str] = ()) -> None:
        self.settings = settings.for_profile(DEFAULT_PROFILE)
        self.service = named(name, self.settings)
        self.service.require_library()
        self.settings.config()
        file = self.settings.config_file
        stated = parse_document(self.settings.text_of(file), file).data() or {}
        for word in self.service.key_path:
            stated = stated.get(word) or {}
        self._section: dict[str, Any] = stated
        self._key = ".".join(self.service.key_path)
        self._secrets: dict[str, str] = {}
        for assignment in assignments:
            key, equals, text = assignment.partition("=")
            if not equals:
                raise UsageError("--set needs a key and a value.", "Write it as --set KEY=VALUE.")
            self.set(key.strip(), text)

    def set(self, key: str, text: str) -> None:
        if key in self.service.secrets:
            cause = f"{key} is a secret, and your shell's history would keep it."
            raise UsageError(cause, "Leave it out to be asked for it, or export it.")
        *outer, last = key_path(f"{self._key}.{key}")[len(self.service.key_path) :]
        section = self._section
        for word in outer:
            section = section.setdefault(str(word), {})
            if not isinstance(section, dict):
                fix = f"Give all of it at once, as in --set '{word}={{{last}: …, …}}'."
                raise UsageError(f"`{word}` is set as one value.", fix)
        try:
            section[str(last)] = parse_document(_bounded(key, text), Path()).data()
        except InvalidFile:
            section[str(last)] = text.strip()

    def set_secret(self, name: str, value: str) -> None:
        self._secrets[name] = _bounded(name, value).strip()

    def missing_keys(self) -> list[str]:
        """Giving one may settle others, as a well-known address does its mail server."""
        try:
            self.service.section.model_validate(self._section)
        except ValidationError as error:
            missing = (each["loc"] for each in error.errors() if each["type"] == "missing")
            return [str(location[0]) for location in missing if len(location) == 1]
        return []

    def secret_names(self) -> Sequence[str]:
        """Raises UsageError if the section is not valid."""
        return self.service.secrets_for(
            self.service.stated(_Trial(self.settings.environ, self.config()))
        )

    def config(self) -> Config:
        """Raises UsageError if the section is not valid."""
        name = self.service.name
        if missing := self.missing_keys():
            flags = " ".join(f"--set {key}=…" for key in missing)
            raise UsageError(f"The channel `{name}` needs {', '.join(missing)}.", f"Add {flags}")
        data = self._section
        for word in reversed(self.service.key_path):
            data = {word: data}
        document = parse_document(json.dumps(data, ensure_ascii=False), Path())
        config, problems = document.attempt(Config, data)
        if config is None:
            raise UsageError(problems[0].cause, problems[0].fix)
        return config

    def why_only_sends(self) -> str | None:
        """Why the saved channel will answer no messages, if that is so."""
        return self.service.only_sends(self.settings)

    async def save(self) -> ChannelCheck:
        """Saves the channel, or raises PerdureError with nothing saved if the service refuses."""
        trial = _Trial({**self.settings.environ, **self._secrets}, self.config())
        if unset := [name for name in self.secret_names() if not trial.get(name)]:
            fix = "Run this in a terminal to be asked, or export it first."
            raise UsageError(f"There is no value for {' or '.join(unset)}.", fix)
        checked = await _check(self.service, trial)
        if not checked.ok:
            raise PerdureError(str(checked.problem), "Nothing was saved.")
        # Exported secrets are saved too, as the background service may not have this shell's
        # variables. They go first, because a gateway starts the channel as soon as its section is
        # there.
        for name in self.secret_names():
            set_value(self.settings, name, trial.get(name) or "")
        section = json.dumps(self._section, ensure_ascii=False)
        set_value(self.settings, self._key, section)
        return checked


def listed(settings: Settings) -> list[ChannelView]:
    home = settings.for_profile(DEFAULT_PROFILE)
    on = configured(home)
    return [
        ChannelView(each.name, each in on, _lack(each, home) if each in on else None)
        for each in known(home).values()
    ]


async def check(settings: Settings, name: str | None = None) -> list[ChannelCheck]:
    """Asks one service, or each that is set up, whether it accepts the credentials."""
    home = settings.for_profile(DEFAULT_PROFILE)
    if name is None:
        return list(await asyncio.gather(*(_check(each, home) for each in configured(home))))
    (service := named(name, home)).require(home)
    return [await _check(service, home)]


def remove(settings: Settings, name: str) -> list[str]:
    """Removes a channel's settings, and returns those that were set. Pairings and sessions stay."""
    home = settings.for_profile(DEFAULT_PROFILE)
    service = named(name, home)
    keys = (".".join(service.key_path), *service.secrets)
    return [key for key in keys if unset_value(home, key)]


class _Trial(Settings):
    def __init__(self, environ: Mapping[str, str], config: Config) -> None:
        super().__init__(environ)
        self._tried = config

    def config(self) -> Config:
        return self._tried


async def _check(service: ChatService, settings: Settings) -> ChannelCheck:
    try:
        adapter = await asyncio.to_thread(service.open, settings)
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                return ChannelCheck(service.name, True, await adapter.whoami())
        finally:
            await adapter.close()
    except (Undelivered, MaybeDelivered, UsageError) as error:
        return ChannelCheck(service.name, False, problem=str(error))
    except TimeoutError:
        return ChannelCheck(service.name, False, problem=f"No answer came in {CHECK_SECONDS} s.")
    except Exception as error:  # It may be a plugin's code.
        why = settings.masker(service.secrets).text(f"{type(error).__name__}: {error}")
        return ChannelCheck(service.name, False, problem=why)


def _lack(service: ChatService, settings: Settings) -> str | None:
    try:
        service.require(settings)
    except UsageError as error:
        return str(error)
    return None


def _bounded(name: str, value: str) -> str:
    if not value.strip():
        raise UsageError(f"The value of {name} is empty.", "Give one, or leave it out.")
    if len(value) > LONGEST_VALUE or not value.strip().isprintable():
        fix = f"Give one line of at most {LONGEST_VALUE:,} characters."
        raise UsageError(f"The value of {name} cannot be used.", fix)
    return value
