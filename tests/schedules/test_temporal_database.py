"""The embedded server's database is lost, or an older one is put back. The store is the truth."""

import asyncio
import shutil
from contextlib import closing
from datetime import datetime, timedelta

from perdure import service
from perdure.store.database import Store
from perdure.store.tables import RunRow, ScheduleRow
from tests.support.model_server import Gate, call, say
from tests.support.user import User, states
from tests.support.waiting import wait_for

YEARLY = {"trigger": {"cron": "0 9 1 6 *"}, "steps": {"read_file": {"path": "."}}}


def paused_in_temporal(home):
    """By contract. It asks Temporal alone, since a command would put the schedules right itself."""

    async def look():
        listed = await (await service.connect(home.settings)).list_schedules()
        return {
            each.id.rpartition("-")[0]: each.schedule and each.schedule.state.paused
            async for each in listed
        }

    return asyncio.run(look())


def let_a_slot_pass(user, name):
    """As if a daily job had been applied a day and ten minutes earlier. Returns its first slot."""

    def move(db):
        schedule = db.get_one(ScheduleRow, (user.name, name))
        schedule.anchor -= timedelta(days=1, minutes=10)
        schedule.next_slot -= timedelta(days=1, minutes=10)
        return schedule.next_slot

    with closing(Store.open(user.home.settings)) as store:
        return store.write_now(move)


def test_schedules_and_open_runs_are_put_right_at_the_next_start(home, model, tmp_path):
    user, folder = User(home, home.work, model), home.path / "service"
    model.script(*(call("write_file", path=name, content="x") for name in "ab"), "Done.")
    for name in ("paused", "removed"):
        user.apply(name, **YEARLY)
    user.apply("resumed", enabled=False, **YEARLY)
    run = user.start(tools="write_file", authority={"ask": "write_file"})

    def pending(path):
        found = user.json("approvals", "list")
        return next((each["id"] for each in found if each["arguments"]["path"] == path), None)

    def replace_database(files):
        for file in folder.glob("temporal.db*"):
            file.unlink()
        for file in files:
            shutil.copy(file, folder)

    first = wait_for(lambda: pending("a"))
    user.cli("down")
    older = [shutil.copy(file, tmp_path) for file in folder.glob("temporal.db*")]
    for command, name in (("pause", "paused"), ("delete", "removed"), ("resume", "resumed")):
        user.cli("schedules", command, name)
    user.apply("new", **YEARLY | {"trigger": {"every": "1d"}})
    user.cli("approve", first)
    second = wait_for(lambda: pending("b"))
    user.cli("down")
    wanted = {"paused": True, "resumed": False, "new": False}

    replace_database(older)
    user.cli("up")
    wait_for(lambda: paused_in_temporal(home) == wanted)
    user.cli("approve", second)
    assert states(user.wait(run)) == [("write_file", "done")] * 2

    home.close()
    replace_database([])
    slot = let_a_slot_pass(user, "new")
    user.cli("up")
    wait_for(lambda: paused_in_temporal(home) == wanted)
    [caught_up] = wait_for(lambda: user.json("runs", "list", "--contract", "new"))
    assert datetime.fromisoformat(caught_up["slot"]) == slot
    assert user.wait(caught_up["id"])["status"] == "succeeded"


def test_an_open_run_keeps_the_time_that_it_has_used(home, model):
    user, held = User(home, home.work, model), Gate()
    model.script(say("Done.").held(held))
    run = user.start(budget={"time": "1h"})
    wait_for(lambda: model.requests)
    home.close()
    for file in (home.path / "service").glob("temporal.db*"):
        file.unlink()

    def work_for_two_hours_before(db):
        row = db.get_one(RunRow, run)
        # Not one: the outage starts at the worker's last sign of life, before the run's start.
        row.admitted_at = row.counted_from = row.admitted_at - timedelta(hours=2)

    with closing(Store.open(home.settings)) as store:
        store.write_now(work_for_two_hours_before)
    held.release()
    user.cli("up")

    assert "its time is up" in user.wait(run, code=1)["reason"]
