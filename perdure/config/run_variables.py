"""How exported variables get from the command that starts a run to its worker.

Addresses are stored with the run. Keys and secrets stay in the worker's memory, under names that
only the runs which were started with them know. So two shells, one for staging and one for
production, never mix their credentials or their data.
"""

from collections.abc import ItemsView, Iterable, Iterator, Mapping

from perdure.config.settings import Settings
from perdure.core.ids import derived_id

Pinned = Mapping[str, str | None]
"""Variables as a run stores them. None stands for a provider's key, and "" for not exported."""

_SECRET = "secret."
_HINT_LENGTH = 6
"""The length of a secret's hash: enough to tell two values apart, and too little to recover one."""


def pin(
    provider: Iterable[str], secrets: Iterable[str], settings: Settings
) -> dict[str, str | None]:
    exported = settings.environ
    return {
        **{name: None if is_key(name) else exported.get(name, "") for name in provider},
        **{_SECRET + name: _hint(exported.get(name, "")) for name in secrets},
    }


def to_share(pinned: Pinned, settings: Settings) -> dict[str, str]:
    """This command's keys and secrets, by the aliases under which the worker keeps them."""
    return {alias: settings.environ.get(name, "") for name, alias in _aliases(pinned).items()}


def as_handed_over(pinned: Pinned, worker: Settings) -> Settings:
    return Settings(_HandedOver(pinned, worker), worker.profile)


class _HandedOver(Mapping[str, str]):
    """The worker's environment, with a run's variables laid over it. It follows later changes."""

    def __init__(self, pinned: Pinned, worker: Settings) -> None:
        self._pinned = pinned
        self._worker = worker
        self._alias_of = _aliases(pinned)
        self._plain = {
            k: v for k, v in pinned.items() if v is not None and not k.startswith(_SECRET)
        }

    def __getitem__(self, name: str) -> str:
        if name in self._plain:
            return self._plain[name]
        own = self._worker.environ
        if name not in self._alias_of:
            return own[name]
        if handed := own.get(self._alias_of[name]):
            return handed
        return own.get(name, "") if self._may_use_own(name) else ""

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self.items())

    def __len__(self) -> int:
        return len(self.items())

    def items(self) -> ItemsView[str, str]:
        merged = dict(self._worker.environ)
        for name in (*self._plain, *self._alias_of):
            # It goes last, so that a mask shows this name and not the alias.
            merged.pop(name, None)
            if value := self[name]:
                merged[name] = value
        return merged.items()

    def _may_use_own(self, name: str) -> bool:
        """Whether the worker's own value may be used, as in a foreground or restarted worker."""
        own = self._worker.environ
        if hint := self._pinned.get(_SECRET + name):
            return hint == _hint(own.get(name, ""))
        if self._alias_of[name] in own or name in self._worker.dotenv():
            return False
        addresses = [each for each in self._plain if _is_address(each)] if hint is None else []
        return all(own.get(each, "") == self._plain[each] for each in addresses)


def _aliases(pinned: Pinned) -> dict[str, str]:
    """Each variable's alias.

    A key's comes from its provider's address, a secret's from its hash.
    """
    provider = sorted(item for item in pinned.items() if not item[0].startswith(_SECRET))
    aliases = {}
    for name, value in pinned.items():
        if value is None:
            aliases[name] = f"PERDURE_{derived_id(*provider)[:8].upper()}_{name}"
        elif name.startswith(_SECRET):
            aliases[name.removeprefix(_SECRET)] = (
                f"PERDURE_{derived_id(name, value).upper()}_SECRET"
            )
    return aliases


def _hint(value: str) -> str:
    return value and derived_id(ascii(value))[:_HINT_LENGTH]


def is_key(name: str) -> bool:
    return name.endswith(("KEY", "TOKEN", "KEY_ID", "TOKEN_BEDROCK"))


def _is_address(name: str) -> bool:
    return name.endswith(("URL", "ENDPOINT"))
