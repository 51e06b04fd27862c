"""A watcher on a real Temporal Schedule, which finds no news."""

import asyncio
from contextlib import closing
from datetime import timedelta

from sqlmodel import select

from perdure import service
from perdure.service.temporal import history_expiry
from perdure.service.temporal.dispatch import Dispatch
from perdure.store.database import Store
from perdure.store.tables import SourceSnapshotRow
from tests.support.waiting import eventually, wait_for

WATCHING = {"every": "5s", "when": "changed"}


async def workflows(temporal, user):
    found = temporal.list_workflows(f"PerdurePrincipal = '{user.name}'")
    return [each.workflow_type async for each in found]


def test_an_idle_tick_starts_no_run_workflow_keeps_no_text_and_is_folded(user):
    (user.work / "door").write_text("shut")
    user.model.script("It is shut.")
    user.apply(trigger=WATCHING, sources={"file": "door"})
    idle = wait_for(
        lambda: [r["id"] for r in user.runs("skipped", at_least=2) if "changed" in r["reason"]][1:]
    )
    user.cli("schedules", "pause", "job")
    wait_for(lambda: not user.runs("running"))
    settings = user.home.settings

    async def look(store):
        temporal = await service.connect(settings)
        await eventually(lambda: has(temporal, "Slot", "ContractRun"))
        assert (await workflows(temporal, user)).count("ContractRun") == 1
        await eventually(lambda: expired(Dispatch(settings, store, temporal)))
        assert await has(temporal, "ContractRun")

    async def has(temporal, *kinds):
        return {*kinds} <= {*await workflows(temporal, user)}

    async def expired(dispatch):
        await history_expiry.expire(dispatch, timedelta(0))
        return not await has(dispatch.temporal, "Slot")

    with closing(Store.open(settings)) as store:
        asyncio.run(look(store))
        read = store.read_now(lambda db: db.exec(select(SourceSnapshotRow.run_id)).all())

    assert not {*idle} & {*read} and len(user.model.requests) == 1
    assert "no history" in user.cli("runs", "open", idle[0], code=2).err
    assert user.json("schedules", "show", "job")["last_result"]["report"] == "It is shut."
    assert "succeeded, then skipped" in " ".join(user.cli("schedules", "list").out.split())


def test_a_source_that_outlasts_the_janitors_sweep_is_read_once(user):
    slow = {"command": "sleep 6; echo read >> reads", "sandbox": "none", "skip_if": "^$"}
    user.apply(trigger={"every": "5s"}, sources=slow)
    wait_for(lambda: [run for run in user.runs("skipped") if "skip_if" in run["reason"]])
    user.cli("schedules", "pause", "job")
    wait_for(lambda: not user.runs("running"))

    read = [run for run in user.runs() if "skip_if" in run["reason"]]
    assert len((user.work / "reads").read_text().split()) == len(read)
