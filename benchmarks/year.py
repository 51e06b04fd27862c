"""A year of a watcher and a digest. `python -m benchmarks.year [TICKS [MINUTES]]`

It is extrapolated from real ticks, which many watchers on real Temporal Schedules make in minutes.
The store's year is then played with copies of their rows, and the real expiry.

1. Up to 30 watchers tick every five seconds, as many as the machine keeps up with. What a tick
leaves in `temporal.db` is the growth from the first fifth to the last, with the slots' histories
deleted each time. That figure is rough, since histories are being made while it is measured.

2. Copies of real rows fill the store, day by day: two reports on each of 365 days, and 1,439 idle
ticks on each of the last 21. The real expiry runs after each of those days.

3. The whole `status` command is timed on that store and on the first day's, in turn, nine times,
with the service down.

No history reaches its seven days. That the server then deletes it and reuses its pages was checked
by hand, with a retention of ten seconds.
"""

import asyncio
import sqlite3
import sys
import time
from contextlib import closing
from datetime import datetime, timedelta
from statistics import median
from unittest import mock

from sqlmodel import SQLModel, func, select

from benchmarks.rig import contract, rig, wait_until
from perdure import service
from perdure.client.home import overview
from perdure.core.clock import now
from perdure.core.ids import OWNER, random_id
from perdure.maintenance import expiry
from perdure.service.supervisor import logs
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import history_expiry
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import runs
from perdure.store.database import Store
from perdure.store.tables import RunRow
from tests.support.model_server import call
from tests.support.origin import origin
from tests.support.user import User

WATCHERS, ROUNDS, DIGESTS = 30, 5, 5
TICKS_A_DAY, DAYS, DAYS_OF_TICKS = 1440, 365, 21
PAGE = "The door is shut, and all is well.\n" * 600
REPORT = "The news of the day. " * 200


def used(path):
    """The bytes of a SQLite file, and those of its pages that are not free."""
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True, timeout=30)) as db:
        size, pages, free = (
            db.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_size", "page_count", "freelist_count")
        )
    return size * pages, size * (pages - free)


def count(store, *where):
    return store.read_now(lambda db: db.exec(select(func.count(RunRow.id)).where(*where)).one())


async def delete_idle_histories(settings, store):
    """What each worker does every minute, without its five minutes' grace."""
    temporal = await service.connect(settings)
    before = now()
    await history_expiry.expire(Dispatch(settings, store, temporal), timedelta(0))
    left = f"WorkflowType = 'Slot' AND CloseTime < '{before.isoformat()}'"
    while (await temporal.count_workflows(left)).count:
        await asyncio.sleep(1)


def reply(request):
    if "digest" in request.text and not request.tool_results:
        return call("write_file", path="digest.md", content=f"{REPORT} {random_id()}")
    return REPORT


def run_digests(owner, files):
    """Returns one's id, and what each adds to Temporal's database and to the undo data."""
    before = used(files["temporal"])[1]
    for _ in range(DIGESTS):
        run_id = owner.trigger("digest")["id"]
    undo = overview.disk_use(owner.home.settings).parts["undo"]
    return run_id, (used(files["temporal"])[1] - before) / DIGESTS, undo / DIGESTS


def run_ticks(owner, store, files, names, ticks, deadline):
    """Returns what a slot leaves in Temporal once its history is deleted, and the file's rest."""
    print(f"{'Idle ticks':>10}{'temporal.db':>13}{'in use':>9}{'store.db':>10}  (MB)")
    marks, active, idle = [], 1, 0
    while idle < ticks and (len(marks) < 2 or time.monotonic() < deadline):
        goal = ticks * (len(marks) + 1) / ROUNDS
        while True:
            active = keep_busy(owner, store, names, active)
            if count(store, runs.is_skipped_by_sources()) >= goal or time.monotonic() > deadline:
                break
        asyncio.run(delete_idle_histories(owner.home.settings, store))
        slots, (size, in_use) = count(store, RunRow.cause == "schedule"), used(files["temporal"])
        marks.append((slots, in_use))
        idle, rows = count(store, runs.is_skipped_by_sources()), used(files["store"])[0]
        print(f"{idle:10,}{size / 1e6:13.1f}{in_use / 1e6:9.1f}{rows / 1e6:10.1f}", flush=True)
    per_tick = (in_use - marks[0][1]) / max(1, slots - marks[0][0])
    print(f"{idle:,} of {slots:,} slots were idle ticks, by up to {len(names)} watchers.")
    return per_tick, size - slots * per_tick


def keep_busy(owner, store, names, active):
    """For one interval. Then starts another watcher if all ticks are prompt, or pauses one."""
    time.sleep(5)
    recent = select(RunRow.slot, RunRow.created_at).where(
        RunRow.created_at > now() - timedelta(seconds=5)
    )
    ticks = store.read_now(lambda db: db.exec(recent.where(RunRow.cause == "schedule")).all())
    late = max(((began - slot).total_seconds() for slot, began in ticks), default=5)
    if late < 1.5 and active < len(names):
        owner.cli("schedules", "resume", names[active], code=None)
        return active + 1
    if late > 3 and active > 1:
        # A busy server may refuse the request, and is then asked again.
        return active - (owner.cli("schedules", "pause", names[active - 1], code=None).code == 0)
    return active


def rows_of(db, run_id):
    """By table: the run's row, and those that belong to it or to its transcript."""
    found, own = {}, {"runs": "id"}
    for table in SQLModel.metadata.sorted_tables:
        column = own.get(table.name, "run_id")
        if column in table.c:
            where = table.c[column] == run_id
        elif "transcript_id" in table.c:
            where = table.c.transcript_id.in_([row["id"] for row in found.get("transcripts", [])])
        else:
            continue
        found[table.name] = [
            row._asdict() for row in db.connection().execute(table.select().where(where))
        ]
    return {name: rows for name, rows in found.items() if rows}


def add_copies(db, rows, moments):
    ids = {row["id"] for each in rows.values() for row in each if isinstance(row.get("id"), str)}
    copies = [({old: random_id() for old in ids}, moment) for moment in moments]
    for name, originals in rows.items():
        made = [copy(row, new_ids, moment) for new_ids, moment in copies for row in originals]
        db.connection().execute(SQLModel.metadata.tables[name].insert(), made)


def copy(row, new_ids, moment):
    times = {name: moment for name, value in row.items() if isinstance(value, datetime)}
    kept = {k: v for k, v in row.items() if not (k == "id" and isinstance(v, int))}
    return {k: new_ids.get(v, v) if isinstance(v, str) else v for k, v in kept.items()} | times


def play_year(home, store, files, tick, news, digest):
    """Each day has a digest and a change. Only the last weeks have ticks: older ones are gone."""
    tick, news, digest = (store.read_now(rows_of, each) for each in (tick, news, digest))
    age, end = home.settings.config().retention.idle_ticks, now()
    for day in range(-DAYS, 0):
        start = end + timedelta(days=day)
        store.write_now(add_copies, digest, [start])
        store.write_now(add_copies, news, [start])
        if day >= -DAYS_OF_TICKS:
            minutes = [start + timedelta(minutes=each) for each in range(1, TICKS_A_DAY)]
            store.write_now(add_copies, tick, minutes)
            with mock.patch.object(expiry, "now", return_value=minutes[-1]):
                asyncio.run(expiry.remove_idle_ticks(store, age))
        if day in (-22, -15, -8, -1):
            print(f"Day {DAYS + day + 1}: store.db has {used(files['store'])[0] / 1e6:.1f} MB.")


def status_ratio(home, first_day):
    """Of the whole command, on the two homes in turn."""

    def seconds(path):
        home.env["PERDURE_HOME"], began = str(path), time.perf_counter()
        home.cli("status")
        return time.perf_counter() - began

    pairs = [(seconds(first_day), seconds(home.path)) for _ in range(9)]
    young, old = (median(each) for each in zip(*pairs, strict=True))
    ratio = median(later / first for first, later in pairs)
    print(f"status: {young:.2f} s on the first day, {old:.2f} s after a year. Ratio {ratio:.2f}.")


def main(ticks=5000, minutes=120):
    deadline = time.monotonic() + 60 * minutes
    with rig() as (home, model), origin() as site:
        site.files["/"], model.respond = ("text/plain", PAGE.encode()), reply
        files = {"store": home.path / "store.db", "temporal": ServiceFolder(home.path).database}
        owner = User(home, home.work, model)
        owner.name = OWNER
        page = {"url": f"http://127.0.0.1:{site.port}/"}
        daily = {"outcome": "The digest is written.", "trigger": {"cron": "0 9 * * *"}}
        writes = {"tools": "write_file", "authority": {"alone": "write_file"}}
        owner.apply("digest", sources=page, **daily, **writes)
        digest, history, undo = run_digests(owner, files)

        watching = {"sources": page, "trigger": {"every": "5s", "when": "changed"}}
        names = [f"watcher-{number}" for number in range(WATCHERS)]
        owner.apply(names[0], **watching)
        with closing(Store.open(home.settings)) as store:
            wait_until(lambda: count(store, runs.is_skipped_by_sources()))
            (first_day := home.work / "first-day").mkdir()
            with closing(sqlite3.connect(files["store"])) as db:
                db.execute("VACUUM INTO ?", [str(first_day / "store.db")])
            others = [contract(home, name, enabled=False, **watching) for name in names[1:]]
            owner.cli("apply", *others, "--unproven")
            per_tick, slack = run_ticks(owner, store, files, names, ticks, deadline)
        home.cli("down")

        # The year is played on the first day's store, which has one watcher.
        for file in home.path.glob("store.db*"):
            file.unlink()
        files["store"].write_bytes((first_day / "store.db").read_bytes())
        with closing(Store.open(home.settings)) as store:
            tick, news = (
                store.read_now(lambda db, it=it: db.exec(select(RunRow.id).where(*it)).first())
                for it in (
                    [runs.is_skipped_by_sources()],
                    [RunRow.contract == names[0], RunRow.status == "succeeded"],
                )
            )
            play_year(home, store, files, tick, news, digest)
        status_ratio(home, first_day)

        kept = home.settings.config().retention
        parts = {
            "store.db": used(files["store"])[0],
            "temporal.db": slack + kept.histories.days * (TICKS_A_DAY * per_tick + 2 * history),
            "undo data": kept.undo.days * undo,
            "logs, at their limit": 4 * 2 * logs.LARGEST_LOG,
        }
    print(f"Temporal keeps {per_tick / 1e3:.1f} KB of a tick, and {history / 1e3:.0f} KB of a run.")
    for name, size in (parts | {"The home after a year": sum(parts.values())}).items():
        print(f"{name:24}{size / 1e6:7.1f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
