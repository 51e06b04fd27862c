"""Accounts in the home's settings that belong to one principal, and who may use their passwords."""

from dataclasses import dataclass
from pkgutil import resolve_name

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.registry.built_in import built_in

CONNECTION_KEY = "PERDURE_CONNECTION_KEY"


@dataclass(frozen=True)
class PersonalAccount:
    principal: str
    key: str
    """Where it is in `config.yaml`."""
    variable: str
    """What holds its password."""


def all_of(settings: Settings) -> list[PersonalAccount]:
    """An integration lists its own with a function, which it adds as a part of this kind."""
    listers = built_in("personal accounts").values()
    return [account for lister in listers for account in resolve_name(lister)(settings)]


def why_withheld(settings: Settings, principal: str, name: str) -> str | None:
    """Why a contract of this principal cannot have the secret, if so. This does blocking I/O."""
    if name == CONNECTION_KEY:
        return f"{name} opens every principal's tokens, so no contract gets it."
    try:
        accounts = all_of(settings)
    except PerdureError as error:  # A broken file must not stop the notice that says so.
        return str(error) if name.endswith("PASSWORD") else None
    # By value, since a channel may keep a copy under another name.
    value = settings.get(name)
    holders = [each for each in accounts if value and settings.get(each.variable) == value]
    named = [each for each in holders if each.variable == name] or holders
    if named and all(each.principal != principal for each in named):
        return f"{name} is the password of `{named[0].key}`, which is another principal's."
    return None
