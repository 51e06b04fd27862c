"""Describes a provider: its address, its wire format and its credentials."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, Literal
from urllib.parse import urlsplit

from perdure.config.sections.models import ProviderConfig, Quirk
from perdure.config.settings import Settings
from perdure.core import optional_libraries
from perdure.providers.image_limits import RequestLimits

FREE_OF_CHARGE = "free"

_HEADER_VALUE = re.compile(r"[ -~]+")
_KEY_NAME = re.compile(r"(\w+)_(API|AUTH|ACCESS)_(KEY|TOKEN)")
_CLOUD_NAME = re.compile(r"[\w.:-]+", re.ASCII)


@dataclass(frozen=True)
class Endpoint:
    """The URL and credentials for a request, as the settings have them now."""

    url: str
    key: str | None = field(repr=False)
    headers: Mapping[str, str]
    key_variable: str | None = None
    key_header: str | None = None
    cloud: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values of those `Cloud.variables` that are set, by role (such as `region`)."""

    @property
    def host(self) -> str:
        """The host and port, which are safe to show. The rest of a URL may hold a password."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def is_loopback(self) -> bool:
        return urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1")

    @property
    def server_url(self) -> str:
        """Where a local server has its own API, beside the OpenAI-compatible one at `/v1`."""
        return self.url.rstrip("/").removesuffix("/v1")

    @property
    def bearer(self) -> str | None:
        return None if self.key_header else self.key

    @property
    def all_headers(self) -> dict[str, str]:
        keyed = {self.key_header: self.key} if self.key_header and self.key else {}
        return {**self.headers, **keyed}

    @property
    def signed_headers(self) -> dict[str, str]:
        """All headers with the key included, for a request that is made without an SDK."""
        bearer = {"Authorization": f"Bearer {self.bearer}"} if self.bearer else {}
        return self.all_headers | bearer


@dataclass(frozen=True)
class WireFormat:
    """What is known of a request format without importing its SDK."""

    wire: str
    """Its `Wire`, as `module:class`."""
    structured_calls: Literal["never", "if stated", "by default"] = "never"
    """When a server may be asked to hold each step of a job to a JSON schema."""
    models_url: Callable[[Endpoint], str] = lambda endpoint: f"{endpoint.url.rstrip('/')}/models"
    models_headers: Mapping[str, str] = field(default_factory=dict)
    """Extra headers for the request that lists the models."""
    models_in: Callable[[Any], Any] = lambda got: got if isinstance(got, list) else got["data"]
    """Finds the entries, each with an `id`, in the answer to that request."""
    default_window: Callable[[str], int | None] = lambda _: None
    """By the model's name: the context window to ask for if none is known."""


@dataclass(frozen=True)
class TruncatingServer:
    """A local server that shortens a long prompt without an error."""

    path: str
    """Where it lists its loaded models."""
    windows: Callable[[Any], dict[str, int]]
    """Reads each model's context window from that list, under each of the model's names."""
    fix: str
    quirks: frozenset[str] = frozenset()
    """They apply once a reply has shown that it comes from this server."""


@dataclass(frozen=True)
class Cloud:
    """A cloud that serves a vendor's models. Its own library signs in if no key is set."""

    name: str
    """The cloud's name, which is also that of the package extra that installs its library."""
    wire: str
    """The cloud's own `Wire`, as `module:class`."""
    library: str
    variables: Mapping[str, str]
    """The names of its environment variables, by role (such as `region`)."""
    required: tuple[str, ...]
    regional_urls: Mapping[str, str] = field(default_factory=dict)
    """The URLs of regions that do not follow the pattern in the profile's `url`."""

    def problem(self, endpoint: Endpoint) -> str | None:
        for role in self.required:
            name = self.variables[role]
            if role not in endpoint.cloud:
                return f"{name} is not set. Export it, or run `perdure config set {name}`."
            if not _CLOUD_NAME.fullmatch(endpoint.cloud[role]):
                return f"{name} is not the name of a {role}. Copy it again."
        if endpoint.key or _is_installed(self.library):
            return None
        return f"Signing in needs {self.library}. {optional_libraries.note_missing(self.name)}"


@dataclass(frozen=True)
class Subscription:
    """One person's plan at a vendor, which a sign-in reaches instead of a key.

    It serves only that person's runs, and never a caller of Perdure's OpenAI-compatible API.
    """

    connection: str
    holder: Callable[[Settings], str | None]
    """The principal who has signed in, if any."""
    access_token: Callable[[Settings, str | None], Awaitable[str]]
    """Takes a token that was rejected, if any. Raises SignInNeeded or another PerdureError."""
    budget_note: str
    """How a budget differs under it."""
    quota_fix: str


@dataclass(frozen=True)
class ProviderProfile:
    wire: str
    url: str
    """Empty if each user has their own."""
    url_variable: str | None = None
    key_variables: tuple[str, ...] = ()
    """The first one that is set is used, or in a pool all of them."""
    is_pool: bool = False
    needs_key: bool = True
    key_header: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    header_variables: Mapping[str, str] = field(default_factory=dict)
    plain_variables: tuple[str, ...] = ()
    """Those of its variables that are no secret. Any other in `.env` but `*_BASE_URL` is masked."""
    listed_prefix: str | None = None
    """`perdure config list` shows each exported variable whose name starts with this."""
    root: str = ""
    """The path of the API, for an address that names only a host."""
    prices: str | None = None
    """The provider's id in genai-prices, or `free`."""
    wire_elsewhere: str | None = None
    """Set if the URL may name a compatible server, which speaks this and may need no key."""
    quirks: frozenset[str] = frozenset()
    cloud: Cloud | None = None
    subscription: Subscription | None = None
    suggested: str | None = None
    """A model to start with."""
    truncating_server: TruncatingServer | None = None
    request_limits: RequestLimits = field(default_factory=RequestLimits)
    telemetry_name: str | None = None
    """Its `gen_ai.provider.name` in OpenTelemetry, if that is not its own name."""
    tool_call_option: str | None = None
    """The option without which a local server passes on no tool calls, as advice to the user."""
    is_variant: bool = False
    """Another provider with a different wire, which the set-up guide does not list."""

    @property
    def variables(self) -> tuple[str, ...]:
        of_cloud = self.cloud.variables.values() if self.cloud else ()
        names = *self.key_variables, self.url_variable, *self.header_variables.values(), *of_cloud
        return tuple(filter(None, names))

    @property
    def key_prefixes(self) -> set[str]:
        """How the names of its credentials start: `ACME` for `ACME_API_KEY`."""
        return {found[1] for name in self.key_variables if (found := _KEY_NAME.fullmatch(name))}

    def changed(self, stated: ProviderConfig) -> "ProviderProfile":
        """A copy of this profile, with the fields that the user stated replaced."""
        given, profile = stated.model_fields_set, self
        if stated.url and self.wire_elsewhere:
            profile = replace(profile, wire=self.wire_elsewhere, needs_key=False)
        if "wire" in given:
            profile = replace(profile, wire=stated.wire, wire_elsewhere=None, cloud=None)
        if "keys" in given:
            keys = tuple(dict.fromkeys(stated.keys))
            profile = replace(profile, key_variables=keys, is_pool=len(keys) > 1)
        return replace(
            profile,
            url=stated.url or self.url,
            key_header=stated.key_header or self.key_header,
            headers={**self.headers, **stated.headers},
            prices=stated.prices or self.prices,
            quirks=frozenset(stated.quirks) if "quirks" in given else self.quirks,
        )

    def stated_url(self, settings: Settings) -> str | None:
        return _read(settings, self.url_variable) or None if self.url_variable else None

    def is_local(self, endpoint: Endpoint) -> bool:
        """Whether the model runs on the user's own server."""
        return endpoint.is_loopback or self.prices == FREE_OF_CHARGE

    def wire_in_use(self, stated_url: str | None) -> str:
        return (self.wire_elsewhere if stated_url else None) or self.wire

    def endpoints(self, settings: Settings) -> list[Endpoint]:
        """One for each key that is in use, and at least one."""
        cloud = _read_all(settings, self.cloud.variables) if self.cloud else {}
        bare = Endpoint(
            url=self._address(self.stated_url(settings), cloud.get("region", "global")),
            key=None,
            headers={**self.headers, **_read_all(settings, self.header_variables)},
            key_header=self.key_header,
            cloud=cloud,
        )
        found = []
        for variable in self.key_variables:
            if key := _read(settings, variable):
                found.append(replace(bare, key=key, key_variable=variable))
                if not self.is_pool:
                    break
        return found or [bare]

    def problem(self, endpoints: list[Endpoint], settings: Settings) -> str | None:
        """Why no request can be made, and the fix."""
        first, setting = endpoints[0], self.url_variable or "The provider's `url`"
        if self.cloud and (problem := self.cloud.problem(first)):
            return problem
        if self.subscription and not self.subscription.holder(settings):
            return f"Nobody has signed in. Run `perdure connect {self.subscription.connection}`."
        if not first.url:
            return f"{setting} is not set. Export it, or add it to {settings.env_file}."
        if not _is_web_address(first.url):
            example = self.url if self.url_variable and not self.cloud else ""
            return f"{setting} is not a web address. Write it like {example or 'https://HOST'}."
        for each in endpoints:
            if each.key and not _HEADER_VALUE.fullmatch(each.key):
                return f"{each.key_variable} holds a character that no key has. Copy the key again."
        for header, variable in self.header_variables.items():
            if header in first.headers and not _HEADER_VALUE.fullmatch(first.headers[header]):
                return f"{variable} holds a character that no id has. Copy the id again."
        is_elsewhere = self.wire_elsewhere and first.url != self.url
        if first.key or is_elsewhere or not (self.needs_key and self.key_variables):
            return None
        name = self.key_variables[0]
        return f"{name} is not set. Export it, or run `perdure config set {name}`."

    def variable_named_in(self, error: str) -> str | None:
        """The variable for a header that a provider's error asks for, or rejects."""
        headers = self.header_variables.items()
        return next((variable for name, variable in headers if name.lower() in error.lower()), None)

    def _address(self, stated: str | None, region: str) -> str:
        url = stated or self.url
        if self.cloud and not stated and "{region}" in url:
            return self.cloud.regional_urls.get(region) or url.replace("{region}", region)
        if self.root and _is_web_address(url) and not urlsplit(url).path.strip("/"):
            return url.rstrip("/") + self.root
        return url


def hosted(prefix: str, url: str, *quirks: Quirk, **fields: Any) -> ProviderProfile:
    """A Chat Completions service, which reads PREFIX_API_KEY and PREFIX_BASE_URL.

    Give it the quirk `max_tokens` if it may ignore the newer name, which would lift the output cap.
    """
    usual: dict[str, Any] = {"wire": "chat", "key_variables": (f"{prefix}_API_KEY",)}
    return ProviderProfile(
        url=url, url_variable=f"{prefix}_BASE_URL", quirks=frozenset(quirks), **usual | fields
    )


def local(prefix: str, port: int, *quirks: Quirk, **fields: Any) -> ProviderProfile:
    """A server on the user's own machine, which is free and needs no key."""
    url = f"http://localhost:{port}/v1"
    return hosted(
        prefix, url, *quirks, prices=FREE_OF_CHARGE, needs_key=False, root="/v1", **fields
    )


def _read(settings: Settings, variable: str) -> str:
    return (settings.get(variable) or "").strip()


def _read_all(settings: Settings, variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, each in variables.items() if (value := _read(settings, each))}


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
