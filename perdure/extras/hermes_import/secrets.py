"""Hermes's secrets: always masked, and stored only when they are asked for."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from perdure.config.edit import set_value
from perdure.config.setting_names import is_variable
from perdure.config.settings import is_secret
from perdure.core.errors import UsageError
from perdure.core.masking import Masker
from perdure.extras.hermes_import.profile_import import ProfileImport
from perdure.extras.hermes_import.source import HermesHome

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTHORIZATION)$", re.I)
_HERMES_SETTING = re.compile(
    r"(HERMES|TERMINAL|BROWSER|GATEWAY|MESSAGING|CONTEXT|AUXILIARY|SESSION)_.*|PATH|HOME|TZ|LANG"
    r"|.*_(HOME_(CHANNEL|ROOM|ADDRESS).*|ALLOWED_.*|ALLOW_ALL_USERS|DEBUG|ENABLED|MODE|MODEL)"
    r"|.*_(HOST|PORT|HOMESERVER|USER_ID|TIMEOUT|DIR|PATH)|EMAIL_ADDRESS"
)
_OF_PERDURE = re.compile(r"(PERDURE|TEMPORAL|OTEL)_.*")
_RENAMED = {"GOOGLE_API_KEY": "GEMINI_API_KEY", "LM_API_KEY": "LM_API_TOKEN"}
_NO_KEY = re.compile(r"\$\{|(ctrl|alt)\+|(ollama|lm-studio|not-needed|no-key-required)$")
"""Matches values that are no secret: a variable, a keyboard shortcut or a placeholder key."""
_DEEPEST = 6


def read_variables(migration: ProfileImport) -> dict[str, str]:
    found, bad = _parse(migration.source.text(".env"))
    for line in bad:
        migration.gap(f".env, near line {line}", "It is not `NAME=value`.")
    return found


def masker_for(migrations: Iterable[ProfileImport]) -> Masker:
    """Masks the secrets of every Hermes and Perdure profile, since one may hold another's key."""
    known: list[tuple[str, str]] = []
    for migration in migrations:
        # A linked file is not imported, but what it holds must still be hidden.
        linked = HermesHome(migration.source.folder, top=Path("/"))
        with suppress(UsageError, OSError):
            known += _secrets(_parse(linked.text(".env"))[0]).items()
        for read, name in ((linked.yaml, "config.yaml"), (linked.json, "auth.json")):
            with suppress(UsageError, OSError, RecursionError):
                known += _inside(read(name), 0)
        known += [pair for pair in migration.settings.dotenv().items() if is_secret(*pair)]
        known += [
            pair for pair in migration.settings.environ.items() if _SECRET_NAME.search(pair[0])
        ]
    return Masker(known)


def migrate(migration: ProfileImport) -> None:
    secrets = _secrets(migration.variables)
    if others := sorted(migration.variables.keys() - secrets.keys()):
        migration.gap(f".env: {', '.join(others)}", "They are settings of Hermes, and not secrets.")
    for old, new in _RENAMED.items():
        if old in secrets:
            secrets.setdefault(new, secrets[old])
    if not migration.with_secrets:
        if missing := sorted(name for name in secrets if not migration.settings.get(name)):
            migration.gap(f".env: {', '.join(missing)}", "Secrets come only with --secrets.")
        return
    for name, value in secrets.items():
        with migration.trying(f".env: {name}"):
            keep(migration, name, value)


def keep(migration: ProfileImport, name: str, value: str) -> None:
    """Stores a secret, or raises UsageError if it cannot be stored under this name."""
    if _OF_PERDURE.fullmatch(name) or not is_variable(name):
        raise UsageError("It would not be read as a secret here.", "Set it by hand if you need it.")
    own = _parse(migration.settings.text_of(migration.settings.env_file))[0].get(name)
    if own and own != value:
        raise UsageError("Perdure has another value for it, which was kept.")
    is_new = not own and not migration.was_imported("secret", name)
    if is_new and not migration.is_plan:
        set_value(migration.settings, name, value)
    migration.remember("secret", name)
    migration.count("secret", name, is_new=is_new)


def _parse(text: str) -> tuple[dict[str, str], list[int]]:
    """The variables, and the numbers of bad lines. Perdure's own reader would refuse the file."""
    bindings = list(parse_stream(io.StringIO(text)))
    found = {each.key: each.value for each in bindings if each.key and each.value}
    return found, [b.original.line for b in bindings if b.error or (b.key and b.value is None)]


def _secrets(variables: dict[str, str]) -> dict[str, str]:
    """The variables that are secrets.

    Masking a setting such as `docker` would garble other text.
    """
    return {
        name: value
        for name, value in variables.items()
        if _SECRET_NAME.search(name)
        or re.match(r"[\w+]+://[^/@]*:[^/@]+@", value)
        or (is_secret(name, value) and not _HERMES_SETTING.fullmatch(name))
    }


def _inside(value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """The keys and tokens in a file of settings."""
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in pairs:
        if isinstance(item, dict | list) and depth < _DEEPEST:
            yield from _inside(item, depth + 1)
        elif isinstance(item, str) and _SECRET_NAME.search(str(key)) and not _NO_KEY.match(item):
            yield re.sub(r"\W", "_", str(key)).upper(), item.removeprefix("Bearer ")
