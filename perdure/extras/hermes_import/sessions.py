"""Imports sessions, each for the principal that it belonged to."""

import sqlite3
from collections import Counter
from functools import cached_property

from perdure.client.base import principal_named
from perdure.client.sessions import chat_contract
from perdure.config import host_name
from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.ids import PrincipalId, SessionId, derived_id
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject
from perdure.extras.hermes_import import database, session_rows
from perdure.extras.hermes_import.contract import folder_outside
from perdure.extras.hermes_import.history import HermesHistory, moment
from perdure.extras.hermes_import.pairings import workspace_of
from perdure.extras.hermes_import.profile_import import ProfileImport
from perdure.extras.hermes_import.source import word
from perdure.store import transcript
from perdure.store.tables import ContractVersionRow, SessionRow

_LOCAL_SOURCES = ("cli", "tui", "acp", "desktop", "dashboard", "local", "subagent", "tool")
_DIRECT = ("", "dm", "private", "direct")
_REWOUND = "Messages that were undone in Hermes, and were left out"
_OF_JOBS = "Sessions that were runs of jobs, and were left out"
_EMPTY = "Sessions with no message, which were left out"
_GROWN = "Sessions that went on in Hermes after they were imported, and were kept as they are"


def migrate(migration: ProfileImport) -> None:
    with migration.trying(database.FILE):
        if file := migration.source.find(database.FILE):
            with database.opened(migration.source, file) as db:
                _Sessions(migration, db).migrate()


class _Sessions:
    def __init__(self, migration: ProfileImport, db: sqlite3.Connection) -> None:
        self._move, self._db = migration, db
        self._all: dict[str, JsonObject] = {}
        self._changes: Counter[str] = Counter()
        self._others: Counter[PrincipalId] = Counter()

    def migrate(self) -> None:
        migration = self._move
        with migration.trying(database.FILE):  # The rows before a damaged page can still be read.
            for row in database.rows(self._db, "SELECT * FROM sessions"):
                self._all[migration.masker.text(word(row.get("id")))] = row
        started = {key: moment(row.get("started_at")) or now() for key, row in self._all.items()}
        for theirs in sorted(started, key=started.__getitem__):
            with migration.trying(f"session {theirs}"):
                self._migrate_one(theirs, self._all[theirs])
        for what, count in self._changes.items():
            migration.gap("sessions", f"{what}: {count:,}.")
        for who, count in self._others.items():
            look = migration.command("sessions list", principal=who)
            why = f"They are kept apart from yours, since they may be someone else's: `{look}`."
            migration.gap(f"sessions of {who}: {count:,}", why)

    def _migrate_one(self, theirs: str, row: JsonObject) -> None:
        migration, line = self._move, self._lineage(row)
        if any(each.get("source") == "cron" for each in line):
            self._changes[_OF_JOBS] += 1
            return
        who, shared_in = self._whose(line)
        query = "SELECT * FROM messages WHERE session_id = ? ORDER BY rowid"
        messages = list(database.rows(self._db, query, row.get("id")))
        if migration.was_imported("session", who, theirs):
            is_new = False
            if not migration.was_imported("session", who, theirs, len(messages)):
                self._changes[_GROWN] += 1
        else:
            session = self._session(row, self._id(who, theirs), who, shared_in)
            if (added := self._add(session, messages)) is None:
                self._changes[_EMPTY] += 1
                return
            is_new = added
            migration.remember("session", who, theirs, len(messages))
            migration.remember("session", who, theirs)
        if who != migration.client.principal:
            self._others[who] += 1
        migration.count("session", theirs, is_new=is_new)

    def _add(self, session: SessionRow, messages: list[JsonObject]) -> bool | None:
        """Stores a session, and returns whether it is new, or None if it has no messages."""
        migration, history = self._move, HermesHistory(session.id, self._move.masker, self._changes)
        inactive = [each for each in messages if each.get("active") == 0]
        archived = [each for each in inactive if each.get("compacted")]
        self._changes += Counter({_REWOUND: len(inactive) - len(archived)})
        compacted = history.turns(archived, session.created_at)
        live = history.turns((m for m in messages if m.get("active") != 0), session.created_at)
        if not live:
            compacted, live = [], compacted
        if not live:
            return None
        session.title = session.title or one_line((compacted or live)[0].steps[0].prompts[0].text)
        session.updated_at = min(live[-1].at, now())
        if migration.is_plan:
            return True
        return migration.client.store.write_now(
            session_rows.add, session, self._terms, compacted, live
        )

    def _session(
        self, row: JsonObject, session_id: SessionId, who: PrincipalId, shared_in: str | None
    ) -> SessionRow:
        migration, parent = self._move, word(row.get("parent_session_id"))
        if who == migration.client.principal:
            workspace = folder_outside(migration, word(row.get("cwd"))) or migration.folder
            if not migration.is_plan:
                workspace.mkdir(parents=True, exist_ok=True)
        else:
            workspace = workspace_of(migration, who)
        return SessionRow(
            id=session_id,
            principal=who,
            profile=migration.settings.profile,
            transcript_id=transcript.id_for(session_id),
            title=one_line(migration.masker.text(word(row.get("title")))),
            workspace=str(workspace),
            # Finding the host's name may write a file.
            host="" if migration.is_plan else host_name.own(migration.settings),
            branched_from=self._id(who, migration.masker.text(parent)) if parent else None,
            shared_in=shared_in,
            created_at=moment(row.get("started_at")) or now(),
        )

    def _lineage(self, row: JsonObject) -> list[JsonObject]:
        """The session and its ancestors, since a sub-agent's session does not name its user."""
        line, seen = [row], {word(row.get("id"))}
        while (parent := word(line[-1].get("parent_session_id"))) in self._all:
            if parent in seen:
                break
            line.append(self._all[parent])
            seen.add(parent)
        return line

    def _whose(self, line: list[JsonObject]) -> tuple[PrincipalId, str | None]:
        """The session's principal and shared chat.

        An account maps to the principal that pairing it would make.
        """
        remote = [each for each in line if word(each.get("source")) not in _LOCAL_SOURCES]
        if not remote:
            return self._move.client.principal, None
        row = next((each for each in remote if each.get("user_id")), remote[0])
        service, chat = word(row.get("source")), word(row.get("chat_id"))
        account = word(row.get("user_id")) or chat or "unknown"
        is_shared = word(row.get("chat_type")) not in _DIRECT
        return principal_named(f"{service}:{account}"), f"{service}:{chat}" if is_shared else None

    def _id(self, who: PrincipalId, theirs: str) -> SessionId:
        """The session's id.

        It names a workflow, so it differs between homes that share a namespace.
        """
        migration = self._move
        store = "" if migration.is_plan else migration.client.store.uuid
        return SessionId(derived_id("hermes", store, who, migration.settings.profile, theirs))

    @cached_property
    def _terms(self) -> tuple[str, ContractVersionRow]:
        """The contract that imported turns are recorded under: a chat with no tools."""
        settings = self._move.settings
        contract = Contract.model_validate(
            {
                "name": "chat",
                "outcome": "The message was answered in Hermes.",
                "budget": {"model_calls": 1},
                "verifier": {"report": {}},
                "consumer": {"name": self._move.client.principal, "decides": "What to ask next."},
            }
        )
        return chat_contract.scope(settings), chat_contract.version_of(contract, settings, ".", "")
