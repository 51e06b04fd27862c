"""Brings sessions across, each to the principal whose it was."""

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

_AT_THE_KEYBOARD = ("cli", "tui", "acp", "desktop", "dashboard", "local", "subagent", "tool")
_DIRECT = ("", "dm", "private", "direct")
_REWOUND = "Messages that were undone in Hermes, and were left out"
_OF_JOBS = "Sessions that were runs of jobs, and were left out"
_EMPTY = "Sessions with no message, which were left out"
_GROWN = "Sessions that went on in Hermes after they were imported, and were kept as they are"


def bring(move: ProfileImport) -> None:
    with move.trying(database.FILE):
        if file := move.source.find(database.FILE):
            with database.opened(move.source, file) as db:
                _Sessions(move, db).bring()


class _Sessions:
    def __init__(self, move: ProfileImport, db: sqlite3.Connection) -> None:
        self._move, self._db = move, db
        self._all: dict[str, JsonObject] = {}
        self._changes: Counter[str] = Counter()
        self._others: Counter[PrincipalId] = Counter()

    def bring(self) -> None:
        move = self._move
        with move.trying(database.FILE):  # Those before a damaged page can still be had.
            for row in database.rows(self._db, "SELECT * FROM sessions"):
                self._all[move.masker.text(word(row.get("id")))] = row
        started = {key: moment(row.get("started_at")) or now() for key, row in self._all.items()}
        for theirs in sorted(started, key=started.__getitem__):
            with move.trying(f"session {theirs}"):
                self._bring_one(theirs, self._all[theirs])
        for what, count in self._changes.items():
            move.gap("sessions", f"{what}: {count:,}.")
        for who, count in self._others.items():
            look = move.command("sessions list", principal=who)
            why = f"They are kept apart from yours, since they may be someone else's: `{look}`."
            move.gap(f"sessions of {who}: {count:,}", why)

    def _bring_one(self, theirs: str, row: JsonObject) -> None:
        move, line = self._move, self._line_of(row)
        if any(each.get("source") == "cron" for each in line):
            self._changes[_OF_JOBS] += 1
            return
        who, shared_in = self._whose(line)
        query = "SELECT * FROM messages WHERE session_id = ? ORDER BY rowid"
        messages = list(database.rows(self._db, query, row.get("id")))
        if move.was_imported("session", who, theirs):
            is_new = False
            if not move.was_imported("session", who, theirs, len(messages)):
                self._changes[_GROWN] += 1
        else:
            session = self._session(row, self._id(who, theirs), who, shared_in)
            if (added := self._add(session, messages)) is None:
                self._changes[_EMPTY] += 1
                return
            is_new = added
            move.remember("session", who, theirs, len(messages))
            move.remember("session", who, theirs)
        if who != move.client.principal:
            self._others[who] += 1
        move.count("session", theirs, is_new=is_new)

    def _add(self, session: SessionRow, messages: list[JsonObject]) -> bool | None:
        """Whether it is new. None if it has nothing to say."""
        move, history = self._move, HermesHistory(session.id, self._move.masker, self._changes)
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
        if move.is_plan:
            return True
        return move.client.store.write_now(session_rows.add, session, self._terms, compacted, live)

    def _session(
        self, row: JsonObject, session_id: SessionId, who: PrincipalId, shared_in: str | None
    ) -> SessionRow:
        move, parent = self._move, word(row.get("parent_session_id"))
        if who == move.client.principal:
            workspace = folder_outside(move, word(row.get("cwd"))) or move.folder
            if not move.is_plan:
                workspace.mkdir(parents=True, exist_ok=True)
        else:
            workspace = workspace_of(move, who)
        return SessionRow(
            id=session_id,
            principal=who,
            profile=move.settings.profile,
            transcript_id=transcript.id_for(session_id),
            title=one_line(move.masker.text(word(row.get("title")))),
            workspace=str(workspace),
            host="" if move.is_plan else host_name.own(move.settings),  # To name it is to write.
            branched_from=self._id(who, move.masker.text(parent)) if parent else None,
            shared_in=shared_in,
            created_at=moment(row.get("started_at")) or now(),
        )

    def _line_of(self, row: JsonObject) -> list[JsonObject]:
        """It and its ancestors. A sub-agent's session does not say for whom it worked."""
        line, seen = [row], {word(row.get("id"))}
        while (parent := word(line[-1].get("parent_session_id"))) in self._all:
            if parent in seen:
                break
            line.append(self._all[parent])
            seen.add(parent)
        return line

    def _whose(self, line: list[JsonObject]) -> tuple[PrincipalId, str | None]:
        """An account in a chat service is the principal that pairing it would make."""
        remote = [each for each in line if word(each.get("source")) not in _AT_THE_KEYBOARD]
        if not remote:
            return self._move.client.principal, None
        row = next((each for each in remote if each.get("user_id")), remote[0])
        service, chat = word(row.get("source")), word(row.get("chat_id"))
        account = word(row.get("user_id")) or chat or "unknown"
        is_shared = word(row.get("chat_type")) not in _DIRECT
        return principal_named(f"{service}:{account}"), f"{service}:{chat}" if is_shared else None

    def _id(self, who: PrincipalId, theirs: str) -> SessionId:
        """Its workflow is named after it, and two homes may share a namespace."""
        move = self._move
        store = "" if move.is_plan else move.client.store.uuid
        return SessionId(derived_id("hermes", store, who, move.settings.profile, theirs))

    @cached_property
    def _terms(self) -> tuple[str, ContractVersionRow]:
        """What its turns are recorded under: a conversation with none of Perdure's tools."""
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
