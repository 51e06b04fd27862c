"""The `mail` source: the mail that no successful run has seen. It changes nothing on the server."""

import asyncio
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import quote

from sqlmodel import Session, and_, col, func, select

from perdure.channels.base import Undelivered
from perdure.connections.connection import Connection
from perdure.contracts.sources import MailSource
from perdure.contracts.templates import render, with_inputs
from perdure.core import audit
from perdure.core.clock import now
from perdure.core.durations import format_duration
from perdure.core.messages import JsonObject
from perdure.core.states import RunStatus
from perdure.integrations.email import accounts
from perdure.integrations.email.items import LARGEST_MAIL, item_of, section_of
from perdure.integrations.email.login import MailAccount
from perdure.integrations.email.servers import ImapFolder
from perdure.integrations.email.tokens import token_for
from perdure.sources import registered
from perdure.sources.base import SourceContent, SourceError, SourceHistory, digest, plain_values
from perdure.sources.reader import label
from perdure.store import schedules
from perdure.store.tables import RunRow, SourceSnapshotRow
from perdure.tools.base import ToolEnvironment
from perdure.tools.sensitive.inventory import run_masker

MOST_WAITING = 5000
MOST_REMEMBERED = 2000

_DAY = 24 * 3600
_LONGEST_LOOK_BACK = timedelta(days=35)


@dataclass
class _Position:
    """How far the job has read. It is the source's memory, so only a successful run moves it."""

    folder: str
    """A digest of the account and the folder."""
    validity: int = 0
    newest: int = 0
    """Of the UIDs up to this one, only those in `waiting` are still to be read."""
    waiting: list[int] = field(default_factory=list)
    since: int = 0
    """No mail that is still to be read arrived before this time, in seconds since 1970."""
    seen: dict[str, int] = field(default_factory=dict)
    """When each mail arrived that was read and is not older than `since`, by its id.

    With `since`, it finds the position again after the server has given out new UIDs.
    """


async def read(
    source: MailSource, tool_env: ToolEnvironment, run_id: str, history: SourceHistory
) -> SourceContent:
    settings, values = tool_env.settings, plain_values(tool_env, run_id)
    name, mailbox = await asyncio.to_thread(accounts.find, source, settings, tool_env.principal)
    variable, folder_name = accounts.password_variable(name), render(source.mail, values)
    account = MailAccount(mailbox, settings.get(variable) or "", f"mail.{name}", variable)
    if mailbox.connection:
        tokens = partial(token_for, Connection.of(tool_env, mailbox.connection))
        account = replace(account, tokens=tokens)
    key = digest(f"{mailbox.address.lower()} {folder_name}")[:16]
    criteria = _criteria(source, tool_env, run_id)
    await audit.address(f"imap://{mailbox.imap.host}/{quote(folder_name, errors='replace')}")
    try:
        async with (
            asyncio.timeout(source.timeout.total_seconds()),
            ImapFolder(account, folder_name) as folder,
        ):
            position = _Position(**history.memory) if history.memory else None
            if position is None or position.folder != key:
                began = await _beginning(source, tool_env)
                position = await _start(folder, key, criteria, began, source.limit)
            elif position.validity != folder.validity:
                await _find_again(folder, position, criteria)
            items = await _take(folder, position, criteria, source.limit, tool_env)
    except Undelivered as error:
        raise SourceError(error.message, error.passing) from None
    except TimeoutError:
        cause = f"The mail was not read in {format_duration(source.timeout)}."
        raise SourceError(f"{cause} Raise `timeout`, or lower `limit`.", passing=True) from None
    sections = list(map(section_of, items))
    if position.waiting:
        sections.append(f"[Newer mails left for later runs: {len(position.waiting):,}.]")
    fingerprint = digest(repr([item["id"] for item in items])) if items else None
    return SourceContent("\n\n".join(sections), fingerprint, asdict(position), items, only_new=True)


def _criteria(source: MailSource, tool_env: ToolEnvironment, run_id: str) -> list[object]:
    criteria: list[object] = ["UNDELETED", *(["UNSEEN"] if source.unread else [])]
    for part, template in source.search.items():
        words = render(template, plain_values(tool_env, run_id))
        criteria += [part.upper(), " ".join(words.replace("\0", "").split())]
    return criteria


async def _beginning(source: MailSource, tool_env: ToolEnvironment) -> int:
    """When the job first tried this folder, so that runs which fail or are skipped lose nothing.

    If it has read the folder before, as with another `search`, it is the last time that it did.
    """

    mask = run_masker(tool_env).text
    folder_label = label(source, lambda text: mask(with_inputs(text, tool_env.inputs)))

    def find(db: Session, contract: str) -> datetime | None:
        was_read = and_(
            RunRow.outcome == RunStatus.SUCCEEDED, col(SourceSnapshotRow.error).is_(None)
        )
        last_read, first_tried = db.exec(
            select(func.max(RunRow.created_at).filter(was_read), func.min(RunRow.created_at))
            .join(SourceSnapshotRow, col(SourceSnapshotRow.run_id) == RunRow.id)
            .where(schedules.real_runs(tool_env.principal, contract))
            .where(SourceSnapshotRow.label == folder_label)
            .where(RunRow.created_at > now() - _LONGEST_LOOK_BACK)
        ).one()
        return last_read or first_tried

    store, contract = tool_env.store, tool_env.contract
    found = await store.read(find, contract.name) if store and contract else None
    return int((found or now()).timestamp())


async def _start(
    folder: ImapFolder, key: str, criteria: list[object], began: int, limit: int
) -> _Position:
    """Starts with all that came after `began`, and at most `limit` from the day before it."""
    newest = await folder.newest()
    arrivals = await _arrivals(folder, criteria, began - _DAY, newest)
    earlier = [uid for uid, at in arrivals.items() if at <= began]
    waiting = sorted(arrivals.keys() - earlier[:-limit])
    since = min((arrivals[uid] for uid in waiting), default=began)
    return _Position(key, folder.validity, newest, waiting, since)


async def _find_again(folder: ImapFolder, position: _Position, criteria: list[object]) -> None:
    position.validity, position.newest = folder.validity, await folder.newest()
    position.waiting = list(await _arrivals(folder, criteria, position.since, position.newest))


async def _arrivals(
    folder: ImapFolder, criteria: list[object], since: int, newest: int
) -> dict[int, int]:
    # IMAP searches only by day, in the server's zone.
    found = await folder.search(
        "SINCE", datetime.fromtimestamp(since - _DAY, UTC).date(), *criteria
    )
    facts = await folder.facts([uid for uid in found if uid <= newest][-MOST_WAITING:])
    times = {uid: int(arrived.timestamp()) for uid, (_, arrived) in facts.items()}
    return {uid: at for uid, at in times.items() if at >= since}


async def _take(
    folder: ImapFolder,
    position: _Position,
    criteria: list[object],
    limit: int,
    tool_env: ToolEnvironment,
) -> list[JsonObject]:
    """Reads the oldest mails that wait, and moves the position past them."""
    # `n:*` always holds the newest mail, even if its UID is below n.
    found = await folder.search("UID", f"{position.newest + 1}:*", *criteria)
    new = [uid for uid in found if uid > position.newest][: MOST_WAITING - len(position.waiting)]
    position.newest = max([position.newest, *new])
    facts = await folder.facts([*position.waiting, *new])
    channel = getattr(tool_env.settings.config().channels, "email", None)
    own_address, zone = channel and channel.address, registered.zone_of(tool_env)
    items: list[JsonObject] = []
    for uid, (size, arrived) in list(facts.items()):
        if len(items) == limit:
            break
        del facts[uid]
        for raw in await folder.read([uid], "HEADER" if size > LARGEST_MAIL else ""):
            item = await asyncio.to_thread(
                item_of, raw, size, arrived.astimezone(zone), own_address
            )
            if item and item["id"] not in position.seen:
                position.seen[item["id"]] = int(arrived.timestamp())
                items.append(item)
    position.waiting = list(facts)
    # A day is left for a server whose clock is slow.
    pending = [int(now().timestamp()) - _DAY, *(int(at.timestamp()) for _, at in facts.values())]
    position.since = max(position.since, min(pending))
    recent = [(id, at) for id, at in position.seen.items() if at >= position.since]
    position.seen = dict(recent[-MOST_REMEMBERED:])
    return items
