"""A format version: a home, its workspace and its workflow histories, as a release wrote them.

They are kept as text. A SQLite file is a dump, a record of changes is unpacked, and any other
binary file is in Base64. The addresses of the day are placeholders.
"""

import base64
import gzip
import hashlib
import json
import os
import re
import sqlite3
import stat
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from zipfile import ZipFile

FOLDER = Path(__file__).with_name("formats")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d")
_TRASHED_AT = re.compile(r"^(home/trash/\w+/)(\d+)")
_WORKSPACE = "@WORKSPACE@"


@dataclass(frozen=True)
class Format:
    folder: Path

    def __str__(self):
        return self.folder.name

    @property
    def facts(self):
        """What the user knew that day: ids, a token, a webhook's secret."""
        return json.loads((self.folder / "facts.json").read_text())

    @property
    def histories(self):
        return sorted(self.folder.glob("histories/*.json"))

    def lay_out(self, root, **addresses):
        """Writes `home` and `work` under `root`, as if they had been recorded a moment ago."""
        since = datetime.now(UTC) - datetime.fromisoformat(self.facts["recorded_at"])

        def later(found):
            moved = datetime.fromisoformat(found[0]) + since
            return moved.isoformat(found[0][10], "seconds")

        def place_of(name):
            shift = int(since.total_seconds() * 10**9)
            name = _TRASHED_AT.sub(lambda found: f"{found[1]}{int(found[2]) + shift}", name)
            return root / name.replace(_WORKSPACE, _vault(root)).replace("dot.", ".")

        for file in (*self.folder.glob("home/**/*"), *self.folder.glob("work/**/*")):
            if file.is_dir():
                continue
            target = place_of(str(file.relative_to(self.folder)))
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.suffix == ".base64":
                target.with_suffix("").write_bytes(base64.decodebytes(file.read_bytes()))
                continue
            text = _TIME.sub(later, file.read_text())
            for name, value in {"root": root, **addresses}.items():
                text = text.replace(placeholder(name), str(value))
            if target.suffix == ".sql":
                with closing(sqlite3.connect(target.with_suffix(".db"))) as db:
                    db.executescript(f"BEGIN;\n{text}COMMIT;")
            elif target.name.endswith(".gz.txt"):
                target.with_suffix("").write_bytes(gzip.compress(text.encode()))
            else:
                target.write_text(text)
        if self._statuses.exists():
            for name, (mode, modified) in json.loads(self._statuses.read_text()).items():
                if stat.S_ISDIR(mode):
                    (root / name).mkdir(parents=True, exist_ok=True)
                (root / name).chmod(stat.S_IMODE(mode))
                os.utime(root / name, ns=(modified, modified))

    def keep(self, root, file, scrub):
        """The reverse of `lay_out`, for one file."""
        name = str(file.relative_to(root)).replace(_vault(root), _WORKSPACE).replace("/.", "/dot.")
        if file.suffix == ".db":
            name, text = re.sub(r"\.db$", ".sql", name), scrub(dump(file))
        elif file.name.endswith(".json.gz"):
            name, text = f"{name}.txt", scrub(gzip.decompress(file.read_bytes()).decode())
        elif b"\0" in (data := file.read_bytes()):
            inside = _unpacked(file).decode("latin-1")
            assert scrub(inside) == inside, f"{name} names this machine, and is no text."
            name, text = f"{name}.base64", base64.encodebytes(data).decode()
        else:
            text = scrub(data.decode())
        (target := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)

    def keep_statuses(self, root):
        """Undo knows a run's files by their modes and exact times, which git does not keep."""
        statuses = {str(p.relative_to(root)): p.stat() for p in sorted(root.glob("work/**/*"))}
        lines = (f"{json.dumps(n)}: [{s.st_mode}, {s.st_mtime_ns}]" for n, s in statuses.items())
        self._statuses.write_text("{\n" + ",\n".join(lines) + "\n}\n")

    @property
    def _statuses(self):
        return self.folder / "statuses.json"


def every_format():
    """Oldest first."""
    return [Format(each) for each in sorted(FOLDER.iterdir(), key=lambda each: int(each.name))]


def placeholder(name):
    return f"@{name.upper()}@"


def tables(db):
    """Without those that SQLite keeps for itself, or for a full-text index."""
    listed = db.execute("PRAGMA main.table_list").fetchall()
    names = (name for _, name, kind, *_ in listed if kind in ("table", "virtual"))
    return {name: _columns(db, name) for name in sorted(names) if not name.startswith("sqlite_")}


def dump(file):
    """`iterdump` would write a full-text index by editing SQLite's own schema table."""
    lines = []
    with closing(sqlite3.connect(file)) as db:
        for name, columns in tables(db).items():
            made = (
                "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql NOT NULL ORDER BY rowid"
            )
            lines += [re.sub(r" +\n", "\n", sql) for (sql,) in db.execute(made, [name])]
            quoted = ", ".join(f'quote("{column}")' for column in columns)
            insert = f"INSERT INTO {name}{' (rowid, tokens)' * ('rowid' in columns)} VALUES"
            rows = db.execute(f"SELECT {quoted} FROM {name}")
            lines += [f"{insert} ({', '.join(row)})" for row in rows]
    return "".join(f"{line};\n" for line in lines)


def _columns(db, table):
    names = [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
    return ["rowid", *names] if table == "passage_tokens" else names


def _vault(root):
    """Worked out here and not by Perdure, so that a change to the rule cannot pass unseen."""
    return hashlib.sha256(bytes(root / "work")).hexdigest()[:32]


def _unpacked(file):
    if file.suffix == ".zip":
        with ZipFile(file) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
