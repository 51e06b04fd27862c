"""The addresses that a run fetched and the calls that it was refused. Field names are JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import Session

from perdure.core.ids import RunId
from perdure.core.labels import call_label
from perdure.core.states import EffectRole, EffectState
from perdure.store import events, transcript
from perdure.store.tables import EffectRow, RunRow


@dataclass(frozen=True)
class AddressView:
    address: str
    """A URL. For a connection of a command, or a browser's socket, `host:port`."""
    by: str
    """The call, source or check."""
    refused: bool
    """A rule kept it from being contacted."""
    sub_agent: bool
    run: RunId
    at: datetime


@dataclass(frozen=True)
class RefusalView:
    call: str
    reason: str
    sub_agent: bool
    run: RunId
    at: datetime


def of_run(
    db: Session, run: RunRow, ledger: Sequence[EffectRow]
) -> tuple[list[AddressView], list[RefusalView]]:
    """Oldest first. What a call's several attempts have in common is listed once."""
    run_id, own_transcript = run.id, transcript.transcript_of(run)
    addresses: dict[tuple[str, str], AddressView] = {}
    refusals: dict[tuple[str, str], RefusalView] = {}
    for event in events.audit(db, run_id):
        data = event.data
        key, at = data["key"], datetime.fromisoformat(data["at"])
        if event.kind == events.EventKind.REFUSAL:
            view = RefusalView(data["by"], data["reason"], data["sub_agent"], run_id, at)
            refusals.setdefault((key, view.reason), view)
        for url, refused in data.get("addresses", ()):
            found = AddressView(url, data["by"], refused, data["sub_agent"], run_id, at)
            addresses[key, url] = found
    for effect in (each for each in ledger if each.role is EffectRole.CALL):
        label = call_label(effect.tool, effect.arguments)
        facts = effect.transcript_id not in (None, own_transcript), run_id, effect.created_at
        if effect.state is EffectState.DENIED:
            refusals[effect.id, ""] = RefusalView(label, effect.reason or "", *facts)
        for host, refused in _hosts(effect):
            addresses[effect.id, host] = AddressView(host, label, refused, *facts)
    return (
        sorted(addresses.values(), key=lambda view: view.at),
        sorted(refusals.values(), key=lambda view: view.at),
    )


def _hosts(effect: EffectRow) -> Iterator[tuple[str, bool]]:
    """Only a command's receipt is Perdure's own. Any other is what a server or a script said."""
    if "supervised" in effect.prepared and isinstance(effect.receipt, dict):
        yield from ((host, True) for host in effect.receipt.get("refused_hosts", ()))
        yield from ((host, False) for host in effect.receipt.get("hosts", ()))
