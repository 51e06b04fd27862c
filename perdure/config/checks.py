"""Makes sure that what `config set` stores takes effect, whatever folder it was typed in."""

import difflib
import re
from pathlib import Path
from typing import Any

from perdure.config import certificates, outbound, proxies
from perdure.config.schema import OVERRIDES, Config
from perdure.config.setting_names import KeyPath
from perdure.config.settings import CERTIFICATE_VARIABLES, OF_THE_SERVICE, Settings, looks_secret
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE
from perdure.core.problems import listed

_READ_AT_START = re.compile(
    r"TEMPORAL_.*|OTEL_.*|PERDURE_(DATABASE_URL|PAYLOAD_KEY|TEMPORAL_BIN|LOG_FORMAT)"
)
_ONLY_EXPORTED = re.compile(
    r"PERDURE_HOME|PATH|HOME|SHELL|TERM|TMPDIR|TZ|LANG|LANGUAGE|LC_(ALL|CTYPE|TIME|MESSAGES)"
    r"|(NO|FORCE)_COLOR|XDG_\w+_(HOME|DIR)|(DY)?LD_(LIBRARY_PATH|PRELOAD)|SSH_AUTH_SOCK"
    r"|PYTHON(PATH|HOME|UTF8|IOENCODING|HTTPSVERIFY)|SSLKEYLOGFILE"
)
"""The system and Python read these before any file of Perdure's."""
_PATH_VARIABLE = re.compile(
    r"TEMPORAL_.*_(PATH|FILE)|OTEL_EXPORTER_OTLP_.*(CERTIFICATE|CLIENT_KEY)|PERDURE_CACHE"
    r"|GOOGLE_APPLICATION_CREDENTIALS|AWS_(CONFIG|SHARED_CREDENTIALS|WEB_IDENTITY_TOKEN)_FILE"
    r"|JAVA_HOME|GOROOT|GOPATH|VIRTUAL_ENV|(CARGO|RUSTUP)_HOME"
)
_PATH_KEY = re.compile(r"skills\.folders|mcp\.[^.]+\.cwd|backends\.[^.]+\.(key|config)")
_BOOLEAN = ("true", "false", "yes", "no", "on", "off", "1", "0")
_CHOICES = {
    "PERDURE_AUTOSTART": _BOOLEAN,
    "PERDURE_COMMAND_SERVER": _BOOLEAN,
    "PERDURE_TRUST_TEMPORAL": _BOOLEAN,
    "PERDURE_LOG_FORMAT": ("text", "json"),
}
_OWN_VARIABLES = (
    *(*OVERRIDES, *_CHOICES, "PERDURE_CACHE", "PERDURE_DATABASE_URL", "PERDURE_PAYLOAD_KEY"),
    "PERDURE_CONNECTION_KEY",
    *("PERDURE_TEMPORAL_BIN", "PERDURE_UI_URL"),
)


def needs_restart(name: str) -> bool:
    return bool(_READ_AT_START.fullmatch(name)) or name in outbound.AWS_SIGN_IN


def variable_value(settings: Settings, name: str, text: str) -> str:
    """The value to store for a variable. Raises UsageError if it would have no effect."""
    if _ONLY_EXPORTED.fullmatch(name):
        raise UsageError(
            f"{name} would have no effect: it is read before Perdure's settings are.",
            "Export it in your shell, then run `perdure down` and `perdure up`.",
        )
    is_connection = proxies.VARIABLE.fullmatch(name) or name in CERTIFICATE_VARIABLES
    if is_connection or needs_restart(name) or OF_THE_SERVICE.fullmatch(name):
        _require_home(settings, name)
    if name.startswith("PERDURE_") and name not in _OWN_VARIABLES and not looks_secret(name, text):
        for meant in difflib.get_close_matches(name, _OWN_VARIABLES, 1, 0.85):
            raise UsageError(f"There is no variable {name}.", f"Did you mean `{meant}`?")
    if name in _CHOICES and (text := text.strip().lower()) not in _CHOICES[name]:
        raise UsageError(f"{name} cannot have that value.", f"Use {listed(_CHOICES[name][:2])}.")
    if name in OVERRIDES:
        Config().overridden(name, text)
    try:
        if proxies.VARIABLE.fullmatch(name) and name != "NO_PROXY":
            proxies.Proxy.parse(name, text)
        if name in CERTIFICATE_VARIABLES:
            certificates.read(name, Path(text := _absolute(text)))
    except proxies.ProxyError as error:
        raise UsageError(f"{error}.") from None
    except certificates.CertificateFileError as error:
        raise UsageError(f"{error}.", "Name a PEM or DER file, or a folder of them.") from None
    is_program_path = name == "PERDURE_TEMPORAL_BIN" and "/" in text
    return _absolute(text) if is_program_path or _PATH_VARIABLE.fullmatch(name) else text


def key_value(settings: Settings, path: KeyPath, value: Any) -> Any:
    """The value to store for a key of `config.yaml`.

    Raises UsageError if it would have no effect.
    """
    if path[0] in ("channels", "serve") or path == ("retention", "older_than"):
        _require_home(settings, f"`{path[0]}`")
    return _with_full_paths(".".join(path), value)


def _with_full_paths(key: str, value: Any) -> Any:
    match value:
        case dict():
            return {name: _with_full_paths(f"{key}.{name}", each) for name, each in value.items()}
        case list():
            return [_with_full_paths(key, each) for each in value]
        case str() if value.strip() and not value.startswith(("/", "~")):
            is_path = _PATH_KEY.fullmatch(key) or (key == "browser.program" and "/" in value)
            return _absolute(value) if is_path else value
    return value


def _absolute(text: str) -> str:
    try:
        return str(Path(text.strip()).expanduser().absolute())
    except (RuntimeError, OSError):
        raise UsageError(
            f"{text[:200]} cannot be found from here.", "Give the full path."
        ) from None


def _require_home(settings: Settings, name: str) -> None:
    if settings.profile != DEFAULT_PROFILE:
        cause = f"{name} is the same for every profile, and would have no effect in one."
        raise UsageError(cause, "Leave out --profile.")
