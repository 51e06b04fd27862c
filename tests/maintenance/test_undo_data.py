"""What each worker does hourly, with no setting."""

import asyncio
import os
import time
from datetime import timedelta

import pytest

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.core.ids import derived_id
from perdure.maintenance import retention, undo_data
from perdure.tools.workspace.changes import storage
from tests.support.commands import killed_worker, sleepers
from tests.support.waiting import eventually, wait_for
from tests.support.workbench import Workbench

DAY = 24 * 3600


def put(path, days_old=0, size=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"x" * size)
    os.utime(path, (then := time.time() - days_old * DAY, then))
    return path


def trashed(home, days_ago):
    return put(home / "trash" / "run" / str(time.time_ns() - days_ago * DAY * 10**9) / "file")


async def test_trash_and_tmp_go_after_30_days_and_no_pruning_takes_them_sooner(
    store, store_settings
):
    home = store_settings.home
    young, old = trashed(home, 29), trashed(home, 31)
    used, unused = (put(home / "tmp" / derived_id(name) / "tmp" / "a") for name in "ab")
    os.utime(unused.parent.parent, (0, time.time() - 31 * DAY))

    task = asyncio.create_task(retention.keep_pruning(store_settings, store))
    await eventually(lambda: not (old.exists() or unused.exists()))
    task.cancel()
    await retention.prune(store_settings, store, timedelta(0))

    assert young.exists() and used.exists()


def test_the_oldest_saved_files_go_when_there_are_too_many(store, store_settings):
    store_settings.config_file.write_text("retention: {undo_size: 2KB}")
    saved = store_settings.home / "undo" / "saved"
    files = [put(saved / f"run.{days}.zip", days, size=1000) for days in (20, 10, 1)]

    undo_data.maintain(store_settings, store)

    assert [file.exists() for file in files] == [False, True, True]


async def test_the_data_of_a_run_that_the_store_does_not_know_goes_only_by_pruning(
    store, store_settings
):
    home = store_settings.home
    old, young = put(home / "undo/saved/a.1.zip", 9), put(home / "undo/saved/b.1.zip", 1)
    checkpoints = put(home / "checkpoints" / "another-stores.db", 9)

    undo_data.maintain(store_settings, store)
    assert old.exists() and checkpoints.exists()

    await retention.prune(store_settings, store, timedelta(days=5))
    assert young.exists() and not old.exists() and not checkpoints.exists()


def test_the_journal_of_a_killed_worker_is_sealed(store, store_settings, tmp_path):
    (folder := tmp_path.resolve() / "bench").mkdir()
    bench = Workbench(folder)
    bench.change(home=store_settings.home, run_id="run")
    bench.put("notes", "before")
    with killed_worker(bench, command="echo after > notes; sleep 600"):
        wait_for(lambda: sleepers(bench.root))
        [log] = bench.home.glob("undo/journals/*/log")
        undo_data.maintain(store_settings, store)
        assert log.exists()

    def is_sealed():
        os.utime(log, (0, time.time() - 3600))
        undo_data.maintain(store_settings, store)
        return not log.exists()

    wait_for(is_sealed)
    [record] = storage.read_records(store_settings, "run", "*")
    with record.saved.open(record.changes[0]) as content:
        assert content.read() == b"before"
    record.saved.close()


@pytest.mark.parametrize("value", ["lots", "-5GB", "0", "10", "1.5", "true", "[1]", ".inf"])
def test_a_bad_size_is_explained(tmp_path, value):
    settings = Settings({"PERDURE_HOME": str(tmp_path)})
    settings.config_file.write_text(f"retention: {{undo_size: {value}}}")

    with pytest.raises(PerdureError, match="Write it like `500MB` or `10GB`"):
        settings.config()
