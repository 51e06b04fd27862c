"""Pairs the accounts that Hermes had approved, each as a guest with least authority."""

from pathlib import Path

from sqlmodel import Session

from perdure.client.access.pairing import LEAST_TOOLS
from perdure.client.base import principal_named
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, derived_id, random_id
from perdure.core.labels import one_line
from perdure.extras.hermes_import.profile_import import ProfileImport
from perdure.extras.hermes_import.source import mapping, word
from perdure.registry.built_in import built_in
from perdure.store import pairings
from perdure.store.tables.pairings import PairingRow

_FOLDERS = ("platforms/pairing", "pairing")
_ENDING = "-approved.json"


def migrate(migration: ProfileImport, *, wanted: bool) -> None:
    for folder in _FOLDERS:
        with migration.trying(folder):
            for name in migration.source.names(folder):
                if name.endswith(_ENDING):
                    with migration.trying(f"pairings on {(service := name.removesuffix(_ENDING))}"):
                        _migrate(migration, service, f"{folder}/{name}", wanted=wanted)


def workspace_of(migration: ProfileImport, who: PrincipalId) -> Path:
    """The workspace that `pairing approve` would give this principal."""
    own = f"workspaces/{derived_id(who, migration.settings.profile)}"
    if not migration.is_plan:
        migration.settings.folder("workspaces")
        migration.settings.folder(own)
    return migration.settings.home / own


def _migrate(migration: ProfileImport, service: str, file: str, *, wanted: bool) -> None:
    if not (accounts := migration.source.json(file)):
        return
    if service not in built_in("chat"):
        raise UsageError(f"Perdure has no channel for {service}.")
    if not wanted:
        raise UsageError(f"Pairings come only with --pairings. There are {len(accounts)}.")
    for account, about in accounts.items():
        with migration.trying(f"pairing {service}:{account}"):
            name = one_line(migration.masker.text(word(mapping(about).get("user_name"))))
            _pair(migration, service, account, name)
    migration.advise(f"channels add {service}", "people are paired there", in_profile=False)


def _pair(migration: ProfileImport, service: str, account: str, name: str) -> None:
    who = principal_named(f"{service}:{account}")
    is_new = not migration.was_imported("pairing", who)
    if is_new and not migration.is_plan:
        pairing = PairingRow(
            id=random_id(),
            channel=service,
            account=account.lower() if service == "email" else account,
            name=name,
            chat=account,
            principal=who,
            profile=migration.settings.profile,
            workspace=str(workspace_of(migration, who)),
            tools=list(LEAST_TOOLS),
        )
        is_new = migration.client.store.write_now(_add, pairing)
    migration.remember("pairing", who)
    migration.count("pairing", who, is_new=is_new)
    if is_new:
        why = "Each is a guest, with few tools. For your own, revoke it and pair as the owner."
        migration.gap(f"pairings on {service}", why)


def _add(db: Session, pairing: PairingRow) -> bool:
    if pairings.of_account(db, pairing.channel, pairing.account):
        return False
    db.add(pairing)
    return True
