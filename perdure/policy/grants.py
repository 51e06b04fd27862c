"""Which tools a principal's contracts may use at all. The newest grant or revocation decides."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from sqlmodel import Session

from perdure.core.clock import now
from perdure.core.ids import GrantId, PrincipalId, SessionId, random_id
from perdure.store import effects
from perdure.store.database import take_turns
from perdure.store.tables import EffectRow, GrantRow, RunRow
from perdure.tools.shell.destructive import is_git_subcommand


class NotGranted(Exception):
    """The message says why, and how to grant the tool again."""


def require(db: Session, principal: PrincipalId, contract: str, tool: str) -> effects.GrantDecision:
    grant = effects.latest_grant(db, principal, contract, tool)
    if grant is None:
        why = f"{tool} was never granted"
    elif grant.revoked:
        why = f"The grant for {tool} was revoked at {grant.created_at:%Y-%m-%d %H:%M} UTC"
    elif has_expired(grant):
        why = f"The grant for {tool} expired at {grant.expires_at:%Y-%m-%d %H:%M} UTC"
    else:
        if tool == "execute_code" and effects.latest_grant(db, principal, contract, "terminal"):
            require(db, principal, contract, "terminal")  # Code can run any command.
        return grant
    raise NotGranted(f"{why}. To allow it: perdure grants add {tool} --contract {contract}")


def standing_approval(
    db: Session, run: RunRow, effect: EffectRow, subjects: Sequence[str]
) -> GrantRow | None:
    """One of the standing approvals that together cover all the subjects, if they do."""
    if not subjects:
        return None
    covering = {
        grant.covers: grant
        for grant in in_force(db, run.principal)
        if (grant.contract, grant.tool) == (run.contract, effect.tool)
        and grant.session_id in (None, run.session_id)
    }
    if "git" in covering:
        covering |= {each: covering["git"] for each in subjects if is_git_subcommand(each)}
    return covering[subjects[0]] if covering.keys() >= set(subjects) else None


def hold(db: Session, principal: PrincipalId) -> None:
    """Keeps the grants as they are until the transaction ends: no claim follows a revocation."""
    take_turns(db, f"grants of {principal}", shared=True)


def has_expired(grant: GrantRow | effects.GrantDecision) -> bool:
    return grant.expires_at is not None and grant.expires_at <= now()


def record(
    db: Session,
    principal: PrincipalId,
    contract: str | None,
    tool: str,
    *,
    revoked: bool = False,
    expires_at: datetime | None = None,
    covers: str | None = None,
    session_id: SessionId | None = None,
) -> GrantRow:
    take_turns(db, f"grants of {principal}")
    grant = GrantRow(
        id=GrantId(random_id()),
        principal=principal,
        contract=contract,
        tool=tool,
        revoked=revoked,
        expires_at=expires_at,
        covers=covers,
        session_id=session_id,
    )
    db.add(grant)
    db.flush()
    return grant


def grant_new_tools(
    db: Session,
    principal: PrincipalId,
    contract: str,
    tools: Iterable[str],
    sets: Mapping[str, list[str]] | None = None,
) -> None:
    """Grants the tools that were never granted. It never lifts a revocation or renews an expiry.

    A tool that joins a toolset inherits the set's revocation or expiry.
    """
    take_turns(db, f"grants of {principal}")
    known = effects.tools_ever_granted(db, principal, contract)
    for tool in dict.fromkeys(tools):
        if tool not in known:
            its = known.intersection((sets or {}).get(tool, ()))
            earlier = (effects.latest_grant(db, principal, contract, name) for name in its)
            latest = max(filter(None, earlier), key=lambda each: each.created_at, default=None)
            revoked, expires_at = (latest.revoked, latest.expires_at) if latest else (False, None)
            record(db, principal, contract, tool, revoked=revoked, expires_at=expires_at)


def in_force(db: Session, principal: PrincipalId) -> list[GrantRow]:
    """Returns the grants, revocations and standing approvals that no newer one has replaced."""
    current: list[GrantRow] = []
    decided: set[tuple[str, str | None]] = set()
    for grant in reversed(effects.grants(db, principal)):
        if not decided & {(grant.tool, grant.contract), (grant.tool, None)}:
            current.append(grant)
        if grant.covers is None:
            decided.add((grant.tool, grant.contract))
    return sorted(current, key=lambda grant: (grant.contract or "", grant.tool))
