"""Settings by name: `models.openai/gpt-6.2-sol.price` in `config.yaml`, or `API_KEY` in `.env`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from types import UnionType
from typing import Annotated, Any, get_args, get_origin

from perdure.config import proxies
from perdure.config.env_file import parse_env
from perdure.config.integration_fields import type_of
from perdure.config.schema import OVERRIDES, Config
from perdure.config.sections.models import ModelConfig, Price
from perdure.config.settings import CERTIFICATE_VARIABLES, Settings, is_secret
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.fields import Section
from perdure.core.problems import listed, shown
from perdure.registry.built_in import built_in

KeyPath = tuple[str, ...]

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_READ_BY_PERDURE = ("PERDURE_", "TEMPORAL_", "OTEL_")


@dataclass(frozen=True)
class SettingEntry:
    key: str
    value: Any
    """The value, with secrets masked."""
    source: str
    """`environment`, `.env`, `config.yaml` or `default`."""


def is_variable(key: str) -> bool:
    return bool(_VARIABLE.fullmatch(key))


def key_path(key: str) -> KeyPath:
    """The keys that a dotted name stands for. A model's name keeps its own dots."""
    top, *rest = key.split(".")
    _require(top, Config)
    if not rest:
        return (top,)
    if top != "models":
        stated = type_of(Config.model_fields[top])
        for outer, word in pairwise([top, *rest]):
            stated = _part_of(stated, outer, word)
        return top, *rest
    # Only the last two words can be a field. A near miss counts, so that a typo is refused.
    tail = range(max(1, len(rest) - 2), len(rest))
    cut = next((i for i in tail if did_you_mean(rest[i], ModelConfig.model_fields)), len(rest))
    model, fields = ".".join(rest[:cut]), rest[cut:]
    sections: list[type[Section]] = [ModelConfig, Price]
    for word, section in zip(fields, sections, strict=False):
        _require(word, section)
    if fields[1:] and fields[0] != "price":
        raise UsageError(f"`{fields[0]}` has no parts.", f"Leave out `.{fields[1]}`.")
    return top, model, *fields


def entries(settings: Settings) -> list[SettingEntry]:
    """Every setting that is in force."""
    keys = _leaves(_stated(settings))
    of_providers = (each.listed_prefix for each in built_in("provider").values())
    prefixes = (*_READ_BY_PERDURE, *filter(None, of_providers))
    exported = (
        name
        for name in settings.environ
        if name.startswith(prefixes) or proxies.VARIABLE.fullmatch(name)
    )
    names = sorted({*settings.dotenv(), *exported, "PERDURE_HOME"})
    found = [*(_key(settings, path) for path in keys), *(_variable(settings, n) for n in names)]
    return [item for item in found if item.value is not None]


def entry(settings: Settings, key: str) -> SettingEntry:
    """One setting. Its value is None if it is not set."""
    if is_variable(key) or key in settings.dotenv():
        return _variable(settings, key)
    if proxies.VARIABLE.fullmatch(key):
        return _variable(settings, key if settings.get(key) else stored_as(key))
    return _key(settings, key_path(key))


def overridden_by(settings: Settings, key: str) -> str | None:
    """Describes what overrides the value that a file gives this key, if anything does."""
    name = next((name for name, field in OVERRIDES.items() if field == key), key)
    if exported := exported_over(settings.environ, key):
        return f"{exported} is set in the environment"
    is_own = name in parse_env(settings.text_of(settings.env_file), settings.env_file)
    return f"{name} is set in .env" if name != key and is_own else None


def exported_over(environ: Mapping[str, str], key: str) -> str | None:
    """The exported variable that overrides this key.

    Certificates and NO_PROXY are merged instead.
    """
    if key in (*CERTIFICATE_VARIABLES, "NO_PROXY"):
        return None
    name = next((name for name, field in OVERRIDES.items() if field == key), key)
    spellings = (name.lower(), name) if proxies.VARIABLE.fullmatch(name) else (name,)
    return next((each for each in spellings if environ.get(each)), None)


def stored_as(key: str) -> str:
    """The name to store a key under. Proxy variables are accepted in lower case too."""
    return key.upper() if proxies.VARIABLE.fullmatch(key) else key


def _part_of(stated: Any, key: str, word: str) -> Any:
    """The type of `word`, within a `key` of the stated type."""
    if get_origin(stated) is Annotated:
        stated = get_args(stated)[0]
    kinds = get_args(stated) if isinstance(stated, UnionType) else [stated]
    for kind in kinds:
        if get_origin(kind) is dict:
            return get_args(kind)[1]
    if sections := [k for k in kinds if isinstance(k, type) and issubclass(k, Section)]:
        _require(word, *sections)
        return next(s.model_fields[word].annotation for s in sections if word in s.model_fields)
    raise UsageError(f"`{key}` has no parts.", "A model's settings are `models.NAME.KEY`.")


def _require(word: str, *sections: type[Section]) -> None:
    known = list(dict.fromkeys(key for section in sections for key in section.model_fields))
    if word not in known:
        fix = did_you_mean(word, known) or (
            f"Use {listed(known)}, or a name in UPPER_CASE for a variable in .env."
        )
        raise UsageError(f"There is no setting {shown(word)}.", fix)


def _variable(settings: Settings, name: str) -> SettingEntry:
    if name == "PERDURE_HOME":
        source = "environment" if settings.environ.get(name) else "default"
        return SettingEntry(name, str(settings.home), source)
    value = settings.get(name)
    if value is None:
        return SettingEntry(name, None, "default")
    source = "environment" if settings.environ.get(name) else ".env"
    if name in (*CERTIFICATE_VARIABLES, "NO_PROXY") and (stored := settings.dotenv().get(name)):
        value, source = stored, ".env"
    masked = f"[secret:{name}]" if is_secret(name, value) else settings.masker().text(value)
    return SettingEntry(name, masked, source)


def _key(settings: Settings, path: KeyPath) -> SettingEntry:
    stated, in_force = (
        _stated(settings),
        settings.config().model_dump(mode="json", exclude_none=True),
    )
    value = _at(stated, path)
    source = "default" if value is None else "config.yaml"
    if value is None and path[0] != "models":
        value = _at(in_force, path)
    for name, key in OVERRIDES.items():
        is_stated_above = getattr(settings.own_config(), key) and not overridden_by(settings, key)
        if path == (key,) and settings.get(name) and not is_stated_above:
            source = _variable(settings, name).source
    return SettingEntry(".".join(path), value, source)


def _at(value: Any, path: KeyPath) -> Any:
    for step in path:
        value = (value or {}).get(step)
    return None if value == {} else value


def _stated(settings: Settings) -> dict[str, Any]:
    return settings.config().model_dump(mode="json", exclude_unset=True, exclude_none=True)


def _leaves(value: Any, path: KeyPath = ()) -> list[KeyPath]:
    if not isinstance(value, dict):
        return [path]
    return [leaf for key, item in value.items() for leaf in _leaves(item, (*path, key))]
