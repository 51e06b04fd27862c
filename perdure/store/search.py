"""Full-text search of a principal's sessions: FTS5 on SQLite, and a GIN index on PostgreSQL."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

import sqlalchemy as sa
from sqlmodel import Session, col

from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, ProfileId, SessionId
from perdure.core.messages import Message
from perdure.store import search_terms, sessions, transcript
from perdure.store.tables import SearchTextRow, SessionRow, TranscriptRow
from perdure.store.tables.search import TOKENS
from perdure.store.transcript import ASIDE, REPLY, TranscriptEntry

LONGEST_QUERY = 500
RANKED = 1000
"""How many of the newest matches are ranked."""

_LONGEST_MESSAGE = 64_000
"""How many characters of a message are indexed. A `tsvector` holds only 1 MB."""
_LONGEST_TOOL_TEXT = 8_000
_TOOL_WEIGHT = 0.5
_OWN_TOOL = "session_search"
_CANDIDATES = 20
"""How many partial matches are scored for each session, and for at least how many sessions."""
_PARTIAL_PER_SESSION = 3

_INDEX = sa.table(TOKENS, sa.column("rowid"), sa.column("tokens"))
_ADD = sa.insert(SearchTextRow).returning(col(SearchTextRow.id), sort_by_parameter_order=True)
_ADD_TOKENS = {
    "sqlite": sa.text(f"INSERT INTO {TOKENS} (rowid, tokens) VALUES (:id, :tokens)"),
    "postgresql": sa.text(f"INSERT INTO {TOKENS} VALUES (:id, CAST(:tokens AS tsvector))"),
}
_SINCE = sa.select(
    col(SearchTextRow.step), col(SearchTextRow.slot), col(SearchTextRow.said_at)
).where(
    col(SearchTextRow.session_id) == sa.bindparam("of"),
    col(SearchTextRow.step) >= sa.bindparam("step"),
)


@dataclass(frozen=True)
class SessionMatch:
    session: SessionId
    title: str
    step: int
    role: str
    at: datetime
    excerpt: str
    is_undone: bool


def index(db: Session, session: SessionRow, said: Iterable[TranscriptEntry]) -> None:
    """Adds entries to the index, in the transaction that ends their turn or copies them."""
    if session.is_deleted or not (texts := dict(_indexable(said))):
        return
    first, _ = min(texts)
    known = _times(db, session.id, first)
    copied = _times(db, session.branched_from, first) if not session.turn_count else {}
    rows = [
        {
            "session_id": session.id,
            "step": step,
            "slot": slot,
            "said_at": copied.get((step, slot)) or now(),
            "folded": search_terms.fold(text),
        }
        for (step, slot), text in texts.items()
        if (step, slot) not in known
    ]
    if rows:
        ids = db.connection().execute(_ADD, rows).scalars().all()
        found = (search_terms.tokens(text) for place, text in texts.items() if place not in known)
        db.connection().execute(
            _ADD_TOKENS[_dialect(db)],
            [{"id": id_, "tokens": " ".join(each)} for id_, each in zip(ids, found, strict=True)],
        )


def forget(db: Session, session: SessionRow) -> None:
    """Takes the session out of the index."""
    of_session = col(SearchTextRow.session_id) == session.id
    ids = sa.select(col(SearchTextRow.id)).where(of_session)
    db.connection().execute(sa.delete(_INDEX).where(_INDEX.c.rowid.in_(ids)))
    if db.connection().execute(sa.delete(SearchTextRow).where(of_session)).rowcount and (
        _dialect(db) == "sqlite"
    ):
        # FTS5 only notes a deletion. The words stay in its segments until those are merged.
        db.connection().execute(sa.text(f"INSERT INTO {TOKENS} ({TOKENS}) VALUES ('optimize')"))


def find(
    db: Session,
    principal: PrincipalId,
    profile: ProfileId,
    query: str,
    limit: int,
    *,
    undone: bool = False,
) -> list[SessionMatch]:
    """The messages that hold every term of the query, best first."""
    if len(query) > LONGEST_QUERY:
        raise UsageError(f"A query may have {LONGEST_QUERY} characters.", "Give a few words.")
    if not (wanted := search_terms.terms(query)):
        raise UsageError("There is nothing to search for.", "Give a word or a sign.")
    rows = db.connection().execute(_matching(db, principal, profile, wanted)).all()
    best = sorted(rows, key=lambda row: -_score(row, wanted))
    return list(islice(_matches(db, best, wanted, undone=undone), limit))


def find_closest(
    db: Session, principal: PrincipalId, profile: ProfileId, query: str, limit: int
) -> list[SessionMatch]:
    """What `find` gives, and then a few messages of each session that has some of the words."""
    hits = find(db, principal, profile, query, limit)
    if len(hits) == limit or not (wanted := search_terms.keywords(query)):
        return hits
    taken = Counter(hit.session for hit in hits)
    for hit in _matches(db, _partly_matching(db, principal, profile, wanted), wanted):
        is_new = all((h.session, h.step, h.role) != (hit.session, hit.step, hit.role) for h in hits)
        if is_new and taken[hit.session] < _PARTIAL_PER_SESSION:
            taken[hit.session] += 1
            hits.append(hit)
        if len(hits) == limit:
            break
    return hits


def recent(
    db: Session, principal: PrincipalId, profile: ProfileId, limit: int
) -> list[SessionMatch]:
    """The last message that was not undone, of each of the newest sessions."""
    hits: list[SessionMatch] = []
    for session in sessions.newest(db, principal, profile, limit):
        taken_back = db.get_one(TranscriptRow, session.transcript_id).taken_back
        last = (
            sa.select(SearchTextRow)
            .where(col(SearchTextRow.session_id) == session.id)
            .where(*(~col(SearchTextRow.step).between(first, end) for first, end in taken_back))
            .order_by(col(SearchTextRow.step).desc(), col(SearchTextRow.slot).desc())
        )
        hits += _matches(db, db.connection().execute(last.limit(1)).all(), ())
    return hits


def _matches(
    db: Session, rows: Iterable[sa.Row[Any]], wanted: Sequence[str], *, undone: bool = False
) -> Iterator[SessionMatch]:
    owners: dict[SessionId, tuple[SessionRow, TranscriptRow]] = {}
    for row in rows:
        if row.session_id not in owners:
            session = db.get_one(SessionRow, row.session_id)
            owners[session.id] = session, db.get_one(TranscriptRow, session.transcript_id)
        session, whole = owners[row.session_id]
        if (is_undone := was_undone(whole, row.step)) and not undone:
            continue
        message = transcript.message(db, whole.id, row.step, row.slot)
        excerpt = search_terms.excerpt(text_of(message), wanted)
        # A title is the start of the first message.
        title = session.title if undone or not was_undone(whole, 1) else ""
        yield SessionMatch(
            session.id, title, row.step, message.role, row.said_at, excerpt, is_undone
        )


def was_undone(whole: TranscriptRow, step: int) -> bool:
    return any(first <= step <= last for first, last in whole.taken_back)


def text_of(message: Message) -> str:
    """As much of a message and its calls as is indexed."""
    if message.role == "tool":
        return _head_and_tail(message.text, _LONGEST_TOOL_TEXT)
    calls = (
        _head_and_tail(" ".join([call.name, *_values(call.arguments)]), _LONGEST_TOOL_TEXT)
        for call in message.calls
        if call.name != _OWN_TOOL
    )
    return _head_and_tail("\n".join([message.text, *calls]).strip(), _LONGEST_MESSAGE)


def _indexable(entries: Iterable[TranscriptEntry]) -> Iterator[tuple[tuple[int, int], str]]:
    """Yields the entries to index.

    Search results are left out, or searches would find each other.
    """
    searches = set()
    for step, slot, message, mark in entries:
        searches |= {
            (step, transcript.result_slot(position))
            for position, call in enumerate(message.calls)
            if call.name == _OWN_TOOL
        }
        if mark != ASIDE and (step, slot) not in searches and (text := text_of(message)):
            yield (step, slot), text


def _partly_matching(
    db: Session, principal: PrincipalId, profile: ProfileId, wanted: Sequence[str]
) -> list[sa.Row[Any]]:
    """Ranks by the terms in a message, and those anywhere in its session. Rare ones count more.

    Rarity is counted in this principal's and profile's messages alone.
    """
    weights: dict[str, float] = {}
    of_session: defaultdict[SessionId, float] = defaultdict(float)
    of_message: defaultdict[tuple[int, SessionId], float] = defaultdict(float)
    place = col(SearchTextRow.id), col(SearchTextRow.session_id)
    for term in wanted:
        matching = _matching(db, principal, profile, [term]).with_only_columns(*place)
        if found := db.connection().execute(matching).all():
            weights[term] = math.log(1 + RANKED / len(found))
            for session_id in {session_id for _, session_id in found}:
                of_session[session_id] += weights[term]
            for row in found:
                of_message[row.id, row.session_id] += weights[term]
    likely = sorted(of_message, key=lambda at: (-of_session[at[1]] - of_message[at], -at[0]))
    by_session: defaultdict[SessionId, list[int]] = defaultdict(list)
    for id_, session_id in likely:
        by_session[session_id].append(id_)
    ids = [id_ for each in by_session.values() for id_ in each[:_CANDIDATES]][: _CANDIDATES**2]

    def rank(row: sa.Row[Any]) -> tuple[float, int]:
        own = sum(weight * _score(row, [term]) for term, weight in weights.items())
        return -of_session[row.session_id] - own, -row.id

    rows = db.connection().execute(sa.select(SearchTextRow).where(place[0].in_(ids)))
    return sorted(rows, key=rank)


def _matching(
    db: Session, principal: PrincipalId, profile: ProfileId, wanted: Sequence[str]
) -> sa.Select[Any]:
    tokens = search_terms.needed(wanted)
    if _dialect(db) == "sqlite":
        expression = " AND ".join(f'"{text}"{"*" * is_prefix}' for text, is_prefix in tokens)
        narrowed, position = sa.literal_column(TOKENS).op("MATCH")(expression), sa.func.instr
    else:
        from sqlalchemy.dialects.postgresql import TSQUERY  # Slow to import.

        expression = " & ".join(f"'{text}'{':*' * is_prefix}" for text, is_prefix in tokens)
        narrowed, position = _INDEX.c.tokens.op("@@")(sa.cast(expression, TSQUERY)), sa.func.strpos
    return (
        sa.select(SearchTextRow)
        .join_from(_INDEX, SearchTextRow, _INDEX.c.rowid == SearchTextRow.id)
        .join(SessionRow)
        .where(narrowed, *(position(SearchTextRow.folded, term) > 0 for term in wanted))
        .where(col(SessionRow.principal) == principal, col(SessionRow.profile) == profile)
        .where(~col(SessionRow.is_deleted))
        .order_by(_INDEX.c.rowid.desc())
        .limit(RANKED)
    )


def _score(row: sa.Row[Any], wanted: Sequence[str]) -> float:
    return search_terms.score(row.folded, wanted) * (_TOOL_WEIGHT if row.slot > REPLY else 1)


def _times(db: Session, of: SessionId | None, since: int) -> dict[tuple[int, int], datetime]:
    rows = db.connection().execute(_SINCE, {"of": of, "step": since})
    return {(step, slot): said_at for step, slot, said_at in rows}


def _values(value: object) -> Iterator[str]:
    """Yields the raw values in a JSON structure. Escaped quotes and newlines would not be found."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None:
        yield str(value)


def _head_and_tail(text: str, longest: int) -> str:
    tail = longest // 4
    return text if len(text) <= longest else f"{text[: longest - tail]}\n{text[-tail:]}"


def _dialect(db: Session) -> str:
    return db.get_bind().dialect.name
