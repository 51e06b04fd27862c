"""The undo data of store format 1 still undoes, also once it has been trimmed.

`checkpoints.json` has what the tools of that release stored for each case. A test makes the same
changes by hand, and gives the files the times that they had then.
"""

import hashlib
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest

from perdure.config.settings import Settings
from perdure.maintenance import backup, undo_data
from perdure.store.database import Store
from perdure.tools.base import Invocation, InvocationResult, ToolError
from perdure.tools.files.read_write import WriteFile
from perdure.tools.shell.terminal import Terminal
from perdure.tools.workspace.changes import checkpoints
from tests.support.workbench import Done, Workbench
from tests.upgrades import stored

CASES = json.loads(Path(__file__).with_name("checkpoints.json").read_text())
SCHEMA = """
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE latest (one INTEGER PRIMARY KEY, digest TEXT NOT NULL);
CREATE TABLE taken (digest TEXT PRIMARY KEY, at REAL NOT NULL);
"""


@pytest.fixture
def bench(tmp_path):
    bench = Workbench(tmp_path.resolve())
    bench.change(run_id="run")
    return bench


def state(bench):
    """Without git's own files, and with a large file's size for its content."""

    def held(path):
        if path.is_symlink():
            return path.readlink()
        size = path.stat().st_size
        return path.is_file() and (size if size > 10**6 else path.read_text())

    paths = (path for path in bench.root.rglob("*") if ".git" not in path.parent.parts)
    return {str(path.relative_to(bench.root)): (path.lstat().st_mode, held(path)) for path in paths}


def replay(bench, name, *, seen_to_end=True):
    """Returns the state before the call, and the call."""
    case = CASES[name]
    bench.by_hand(case["setup"])
    before = state(bench)
    bench.by_hand(f"umask 022; {case['command']}")
    for path, modified in case["times"].items():
        os.utime(bench.root / path, ns=(modified, modified))
    (folder := bench.home / "checkpoints" / "files").mkdir(parents=True)
    for digest, text in case["copies"].items():
        (folder / digest).write_text(text)
    receipt = case["receipt"] if seen_to_end else None
    if case["blobs"]:
        file = folder.with_name(f"{hashlib.sha256(bytes(bench.root)).hexdigest()[:32]}.db")
        with closing(sqlite3.connect(file)) as db, db:
            db.executescript(SCHEMA)
            blobs = [(digest, text.encode()) for digest, text in case["blobs"].items()]
            db.executemany("INSERT INTO blobs VALUES (?, ?)", blobs)
        assert b"PRIVATE KEY" in file.read_bytes()
        span = case["prepared"]["before"], receipt and receipt["after"]
        checkpoints.trim(file, bench.tool_env, {span})
        assert b"PRIVATE KEY" not in file.read_bytes()
    call = Invocation(bench.tool_env, case["arguments"], prepared=case["prepared"])
    return before, Done(
        Terminal() if case["blobs"] else WriteFile(), call, InvocationResult("", receipt)
    )


def trashed(bench, path):
    return [each.read_text() for each in bench.home.glob(f"trash/run/*/{path}")]


@pytest.mark.parametrize(
    "name", ["edits", "deletions", "large move", "new repository", "write_file"]
)
async def test_it_is_undone_and_can_be_again(bench, name):
    before, done = replay(bench, name)
    for _ in range(2):
        await done.undo()
        assert state(bench) == before


@pytest.mark.parametrize("name", ["edits", "write_file"])
async def test_a_later_edit_stays(bench, name):
    _, done = replay(bench, name)
    edited = bench.put("docs/a", "a person's")

    with pytest.raises(ToolError, match="Left docs/a"):
        await done.undo()
    assert edited.read_text() == "a person's" and trashed(bench, "*/docs/a") == ["one\n"]


async def test_a_moved_large_file_that_was_edited_since_is_not_lost(bench):
    _, done = replay(bench, "large move")
    bench.by_hand("echo more >> archive/video.mp4")

    with pytest.raises(ToolError, match=r"Left archive/video\.mp4"):
        await done.undo()
    assert (bench.root / "archive/video.mp4").exists() and (bench.root / "docs/a").exists()


async def test_a_deleted_file_that_no_checkpoint_held_is_named(bench):
    _, done = replay(bench, "large deletion")

    with pytest.raises(ToolError, match=r"Restored docs/a\. Left video\.mp4 \(its earlier content"):
        await done.undo()


async def test_a_commit_stays_and_is_named(bench):
    _, done = replay(bench, "commit")

    with pytest.raises(ToolError, match="the version of Perdure that ran it kept none"):
        await done.undo()
    assert (bench.root / "docs/a").read_text() == "one\n"
    assert bench.by_hand("git log --format=%s").split() == ["second", "first"]


async def test_a_new_repository_that_somebody_has_committed_to_stays(bench):
    _, done = replay(bench, "new repository")
    bench.by_hand("cd app; git commit -qm mine --allow-empty")

    with pytest.raises(ToolError, match=r"Left .*app/\.git"):
        await done.undo()
    assert bench.by_hand("git -C app log --format=%s").split() == ["mine", "first"]


async def test_a_moved_repository_moves_back(bench):
    before, done = replay(bench, "moved repository")
    await done.undo()

    assert state(bench) == before and bench.by_hand("git -C app log --format=%s") == "first\n"


async def test_with_no_second_checkpoint_a_new_repository_may_be_a_persons(bench):
    _, done = replay(bench, "new repository", seen_to_end=False)
    after = state(bench)

    with pytest.raises(ToolError, match=r"app/\.git \(who changed it is not known"):
        await done.undo()
    assert state(bench) == after


async def test_with_no_second_checkpoint_nothing_changes_and_earlier_versions_are_offered(bench):
    _, done = replay(bench, "edits", seen_to_end=False)
    after = state(bench)

    with pytest.raises(ToolError, match=r"Left docs/a \(who changed it is not known\)"):
        await done.undo()
    assert state(bench) == after and trashed(bench, "earlier-versions/docs/a") == ["one\n"]


def test_what_no_undo_needs_leaves_new_backups_and_then_the_home(tmp_path):
    stored.every_format()[0].lay_out(tmp_path, telegram="http://127.0.0.1")
    settings = Settings({"PERDURE_HOME": str(tmp_path / "home")})
    [file] = tmp_path.glob("home/checkpoints/*.db")
    (unused := file.with_name("files") / ("0" * 64)).write_text("of a pruned run")
    untouched = (tmp_path / "work/edit.yaml").read_bytes()
    assert untouched in file.read_bytes()

    with closing(Store.open(settings)) as store:
        backup.write(settings, store, tmp_path / "backup.zip", secrets=False)
        assert untouched in file.read_bytes()
        undo_data.maintain(settings, store)

    with ZipFile(tmp_path / "backup.zip") as archive:
        saved = archive.read(f"home/checkpoints/{file.name}")
        copies = [name for name in archive.namelist() if name.startswith("home/checkpoints/files/")]
    for kept in (saved, file.read_bytes()):
        assert b"before" in kept and untouched not in kept
    assert len(copies) == 2 and not unused.exists()  # The folder, and the copy of notes.txt.
