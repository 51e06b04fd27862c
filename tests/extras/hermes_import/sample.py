"""A Hermes home that a test fills, and ways to look at what an import made of it."""

import json
import sqlite3
from contextlib import closing

_TABLES = """
    CREATE TABLE IF NOT EXISTS sessions (
        id TEXT PRIMARY KEY, source TEXT, user_id TEXT, chat_id TEXT, chat_type TEXT,
        parent_session_id TEXT, started_at REAL, title TEXT, cwd TEXT, added_later TEXT
    );
    CREATE TABLE IF NOT EXISTS messages (
        id INTEGER PRIMARY KEY, session_id TEXT, role TEXT, content TEXT, tool_call_id TEXT,
        tool_calls TEXT, timestamp REAL, active INTEGER DEFAULT 1, compacted INTEGER DEFAULT 0
    );
"""
STARTED = 1_700_000_000


class Hermes:
    def __init__(self, folder):
        self.folder = folder
        self._jobs = []
        self.config()

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def config(self, **settings):
        self.write("config.yaml", json.dumps({"timezone": "Europe/Berlin", **settings}))

    def job(self, name, **fields):
        job = {
            "id": f"id{len(self._jobs) + 1}",
            "name": name,
            "prompt": "Say hello.",
            "schedule": {"kind": "interval", "minutes": 90},
            "repeat": {"times": None, "completed": 3},
            "enabled": True,
            "state": "scheduled",
            "deliver": "local",
            "last_status": "ok",
        }
        self._jobs.append(job | fields)
        self.write("cron/jobs.json", json.dumps({"jobs": self._jobs}, indent=2))

    def skill(self, path, body="Do it well."):
        name = path.rpartition("/")[2]
        self.write(
            f"skills/{path}/SKILL.md", f"---\nname: {name}\ndescription: A skill.\n---\n{body}"
        )

    def database(self):
        db = sqlite3.connect(self.folder / "state.db", isolation_level=None)
        db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; {_TABLES}")
        return db

    def session(self, name, *messages, **fields):
        with closing(self.database()) as db:
            _insert(db, "sessions", {"id": name, "source": "cli", "started_at": STARTED, **fields})
            for message in messages:
                _insert(db, "messages", {"session_id": name, "timestamp": STARTED, **message})


def _insert(db, table, row):
    marks = ", ".join("?" * len(row))
    db.execute(
        f"INSERT OR IGNORE INTO {table} ({', '.join(row)}) VALUES ({marks})", [*row.values()]
    )


def asks(text, **fields):
    return {"role": "user", "content": text, **fields}


def says(text, *call_ids, **fields):
    function = {"name": "terminal", "arguments": json.dumps({"command": "ls"})}
    calls = json.dumps([{"id": each, "function": function} for each in call_ids])
    return {"role": "assistant", "content": text, "tool_calls": calls, **fields}


def result(call_id, text):
    return {"role": "tool", "content": text, "tool_call_id": call_id}


def snapshot(folder):
    return {
        path: (path.lstat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


def why(report, what):
    return " ".join(gap["why"] for gap in report["gaps"] if what in gap["what"])


def new(report):
    return [each["name"] for each in report["jobs"] + report["items"] if each["is_new"]]
