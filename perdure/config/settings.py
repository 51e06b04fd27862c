"""The home folder and what it configures. The environment wins over `.env` and `config.yaml`."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, reduce
from pathlib import Path

from perdure.config.env_file import parse_env
from perdure.config.proxies import Proxy, ProxyError
from perdure.config.schema import OVERRIDES, Config
from perdure.core.document import parse_document, read_located
from perdure.core.errors import PerdureError, UsageError, did_you_mean
from perdure.core.ids import DEFAULT_PROFILE, ProfileId
from perdure.core.masking import Masker
from perdure.registry.built_in import built_in

_SECRET_NAME = re.compile(
    r"(KEY|TOKEN(_BEDROCK)?|SECRET|PASSWORD|PASSWD|CREDENTIALS?|^OTEL_.*HEADERS)$", re.IGNORECASE
)
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
"""In `.env`, each names authorities that are trusted besides the system's."""
_PROXY = r"(?i:(https?|all|no)_proxy)"
_PLAIN_SETTING = re.compile(
    r"PERDURE_.*|OTEL_.*|.*_BASE_URL|TEMPORAL_(ADDRESS|NAMESPACE)"
    rf"|{_PROXY}|{'|'.join(CERTIFICATE_VARIABLES)}"
)
_URL_WITH_PASSWORD = re.compile(r"[\w+]+://([^/@:]*:[^@]+@|.*[?&]password=)")
OF_THE_SERVICE = re.compile(
    r"TEMPORAL_.*|PERDURE_(DATABASE_URL|TEMPORAL_BIN|TRUST_TEMPORAL|CACHE|PAYLOAD_KEY)"
)
_PROFILE_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")

Variables = tuple[tuple[str, str], ...]
_Layer = tuple[str, Path, Variables]
"""The text of a `config.yaml`, its path, and the overrides in the `.env` beside it."""


class Settings:
    """A home's settings, reread on each call so that a changed credential applies at once.

    Parsing is cached by the files' text. Their size and time would miss a key that is replaced
    within one tick of the clock.
    """

    def __init__(
        self, environ: Mapping[str, str] = os.environ, profile: str = DEFAULT_PROFILE
    ) -> None:
        self.environ = environ
        self.profile = profile_named(profile)
        stated = environ.get("PERDURE_HOME") or "~/.perdure"
        try:
            self.home = Path(stated).expanduser().resolve()
        except RuntimeError as error:
            raise _unusable(stated, str(error).rstrip(".")) from None
        is_default = profile == DEFAULT_PROFILE
        self.profile_folder = self.home if is_default else self.home / "profiles" / profile
        self.config_file = self.profile_folder / "config.yaml"
        self.env_file = self.profile_folder / ".env"
        self._home = None if is_default else Settings(environ)

    def for_profile(self, profile: str) -> "Settings":
        return Settings(self.environ, profile)

    def profiles(self) -> list[ProfileId]:
        found = sorted(path.name for path in self.home.glob("profiles/*/"))
        named = (ProfileId(name) for name in found if _PROFILE_NAME.fullmatch(name))
        return list(dict.fromkeys([DEFAULT_PROFILE, *named]))

    def require_profile(self) -> None:
        if self._home and not self.profile_folder.is_dir():
            raise UsageError(
                f"There is no profile `{self.profile}`.",
                did_you_mean(self.profile, self.profiles())
                or f"Make it with `perdure profiles create {self.profile}`.",
            )

    def folder(self, name: str = "") -> Path:
        """A folder in the home, created so that only this user can enter it."""
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            _make_private(self.home, self.home.stat())
            (self.home / name).mkdir(mode=0o700, exist_ok=True)
        except FileExistsError as error:
            raise _unusable(self.home, f"{error.filename} is a file") from None
        except OSError as error:
            raise _unusable(self.home, error.strerror) from None
        if not os.access(self.home, os.W_OK | os.X_OK):
            raise _unusable(self.home, "you cannot write to it")
        return self.home / name

    def config(self) -> Config:
        """The profile's configuration over the home's, with `OVERRIDES` applied on top."""
        layers = [*([self._home._layer()] if self._home else []), self._layer()]
        return _config(tuple(layers), _overrides(self.environ))

    def own_config(self) -> Config:
        """Only what this profile's own files state."""
        return _config((self._layer(),), ())

    def dotenv(self) -> dict[str, str]:
        return dict(self._stored())

    def get(self, name: str) -> str | None:
        """A variable from the environment or else from `.env`. Empty counts as not set."""
        return self.environ.get(name) or self.dotenv().get(name)

    def variables(self) -> dict[str, str]:
        """All that `get` would find."""
        return self.dotenv() | {name: value for name, value in self.environ.items() if value}

    def masker(self, also: Iterable[str] = ()) -> Masker:
        """Masks what `.env` holds, exported variables named like secrets, and `also` by name."""
        return _masker(self._stored(), tuple(self.environ.items()), frozenset(also))

    def text_of(self, file: Path) -> str:
        """The text of `config_file` or `env_file`. Empty if there is none."""
        try:
            status = file.stat()
        except FileNotFoundError:
            return ""
        except NotADirectoryError:
            raise _unusable(self.home, "it is not a folder") from None
        except OSError as error:
            raise _unusable(self.home, error.strerror) from None
        if file == self.env_file:
            _make_private(file, status)
        return read_located(file)

    def _stored(self) -> Variables:
        """The home's `.env` variables, then the profile's, which cannot set the service's own."""
        own = _variables(self.text_of(self.env_file), self.env_file)
        if self._home is None:
            return own
        return self._home._stored() + tuple(p for p in own if not OF_THE_SERVICE.fullmatch(p[0]))

    def _layer(self) -> _Layer:
        stored = dict(_variables(self.text_of(self.env_file), self.env_file))
        return self.text_of(self.config_file), self.config_file, _overrides(stored)


def profile_named(name: str) -> ProfileId:
    if not _PROFILE_NAME.fullmatch(name):
        raise UsageError(
            f"{name[:80]!r} cannot be a profile's name.",
            "Use up to 64 lower-case letters, digits and hyphens, as in `work`.",
        )
    return ProfileId(name)


def is_secret(name: str, value: str) -> bool:
    """Whether to hide a variable that `.env` holds: yes, unless it is a known plain setting."""
    return looks_secret(name, value) or not (_PLAIN_SETTING.fullmatch(name) or _is_plain(name))


def _is_plain(name: str) -> bool:
    return any(name in provider.plain_variables for provider in built_in("provider").values())


def looks_secret(name: str, value: str) -> bool:
    has_login = "@" in value and re.fullmatch(_PROXY, name)
    return bool(_SECRET_NAME.search(name) or _URL_WITH_PASSWORD.match(value) or has_login)


def _overrides(variables: Mapping[str, str]) -> Variables:
    return tuple((name, value) for name in OVERRIDES if (value := variables.get(name)))


@lru_cache(maxsize=32)
def _variables(text: str, file: Path) -> Variables:
    return tuple(parse_env(text, file).items())


@lru_cache(maxsize=32)
def _config(layers: tuple[_Layer, ...], exported: Variables) -> Config:
    configs = (
        _overridden(parse_document(text, file).validate(Config), stored)
        for text, file, stored in layers
    )
    return _overridden(reduce(Config.overlaid, configs), exported)


def _overridden(config: Config, overrides: Variables) -> Config:
    for name, value in overrides:
        config = config.overridden(name, value)
    return config


@lru_cache(maxsize=32)
def _masker(stored: Variables, exported: Variables, named: frozenset[str]) -> Masker:
    secrets = [each for each in stored if each[0] in named or is_secret(*each)]
    secrets += [each for each in exported if each[0] in named or looks_secret(*each)]
    for name, value in tuple(secrets):
        if re.fullmatch(_PROXY, name):
            with suppress(ProxyError):  # Commands are given its address in another spelling.
                proxy = Proxy.parse(name, value.strip("\"' "))
                secrets += [(name, proxy.url), (name, proxy.password)]
    return Masker(secrets)


def _make_private(path: Path, status: os.stat_result) -> None:
    # A sticky folder, such as /tmp, is shared on purpose: closing it would break other programs.
    shared = status.st_mode & stat.S_ISVTX or status.st_uid != os.geteuid()
    if status.st_mode & 0o077 and not shared:
        with suppress(OSError):  # This fails on a read-only mount, as for a container's secrets.
            path.chmod(status.st_mode & (0o700 if stat.S_ISDIR(status.st_mode) else 0o600))


def _unusable(home: Path | str, why: str | None) -> PerdureError:
    return PerdureError(
        f"Perdure cannot use {home} as its home folder: {why}.",
        "Set PERDURE_HOME to a folder that you can write to.",
    )
