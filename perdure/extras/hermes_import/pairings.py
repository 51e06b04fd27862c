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


def bring(move: ProfileImport, *, wanted: bool) -> None:
    for folder in _FOLDERS:
        with move.trying(folder):
            for name in move.source.names(folder):
                if name.endswith(_ENDING):
                    with move.trying(f"pairings on {(service := name.removesuffix(_ENDING))}"):
                        _bring(move, service, f"{folder}/{name}", wanted=wanted)


def workspace_of(move: ProfileImport, who: PrincipalId) -> Path:
    """The one that `pairing approve` gives."""
    own = f"workspaces/{derived_id(who, move.settings.profile)}"
    if not move.is_plan:
        move.settings.folder("workspaces")
        move.settings.folder(own)
    return move.settings.home / own


def _bring(move: ProfileImport, service: str, file: str, *, wanted: bool) -> None:
    if not (accounts := move.source.json(file)):
        return
    if service not in built_in("chat"):
        raise UsageError(f"Perdure has no channel for {service}.")
    if not wanted:
        raise UsageError(f"Pairings come only with --pairings. There are {len(accounts)}.")
    for account, about in accounts.items():
        with move.trying(f"pairing {service}:{account}"):
            name = one_line(move.masker.text(word(mapping(about).get("user_name"))))
            _pair(move, service, account, name)
    move.advise(f"channels add {service}", "people are paired there", in_profile=False)


def _pair(move: ProfileImport, service: str, account: str, name: str) -> None:
    who = principal_named(f"{service}:{account}")
    is_new = not move.was_imported("pairing", who)
    if is_new and not move.is_plan:
        pairing = PairingRow(
            id=random_id(),
            channel=service,
            account=account.lower() if service == "email" else account,
            name=name,
            chat=account,
            principal=who,
            profile=move.settings.profile,
            workspace=str(workspace_of(move, who)),
            tools=list(LEAST_TOOLS),
        )
        is_new = move.client.store.write_now(_add, pairing)
    move.remember("pairing", who)
    move.count("pairing", who, is_new=is_new)
    if is_new:
        why = "Each is a guest, with few tools. For your own, revoke it and pair as the owner."
        move.gap(f"pairings on {service}", why)


def _add(db: Session, pairing: PairingRow) -> bool:
    if pairings.of_account(db, pairing.channel, pairing.account):
        return False
    db.add(pairing)
    return True
