"""A worker is killed in the middle of supervised commands. What they changed is still undone."""

import asyncio

import pytest
import pytest_asyncio

from tests.support.model_server import call
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("cut-off")

COMMAND = call(
    "terminal",
    command="[ -e old.txt ] || exec touch second.txt; rm old.txt; echo x > new.txt; sleep 300",
    timeout=300,
)
CASES = {
    "cancelled": {},
    "network": {"authority": {"network": True}},
    "unruled": {"authority": {"wait": "1s"}},
    "kept": {"recovery": {"on_failure": "keep"}},
    "ruled": {"recovery": {"on_failure": "keep"}},
    "retried": {},
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def jobs(rig):
    jobs = {}
    for name, sections in CASES.items():
        authority = {"sandbox": "auto", **sections.get("authority", {})}
        jobs[name] = rig.job(COMMAND, "Done.", name=name, **sections | {"authority": authority})
        (jobs[name].folder / "old.txt").write_text("old")
    await asyncio.gather(*(job.start() for job in jobs.values()))
    await eventually(lambda: all((job.folder / "new.txt").exists() for job in jobs.values()), 120)
    rig.worker.kill()
    rig.start_worker().wait_until_ready()
    return jobs


def is_as_before(job):
    return {path.name: path.read_text() for path in job.folder.glob("*.txt")} == {"old.txt": "old"}


async def in_doubt(job):
    assert (await job.at_rest()).status == "waiting"
    [doubt] = await job.doubts()
    assert job.asked == [0] and not (job.folder / "second.txt").exists()
    return doubt


async def test_a_cancellation_undoes_it_with_no_ruling(rig, jobs):
    await in_doubt(job := jobs["cancelled"])
    [planned] = (await rig.client.effects.plan(job.id)).undo
    assert {(s.action, s.name) for s in planned.steps} == {
        ("restore", "old.txt"),
        ("remove", "new.txt"),
    }
    await rig.client.runs.cancel(job.id)

    assert [each.state for each in (await job.closed()).effects] == ["compensated"]
    assert is_as_before(job)


async def test_a_rollback_undoes_it_when_nobody_rules(jobs):
    run = await jobs["unruled"].closed()

    assert run.status == "failed" and is_as_before(jobs["unruled"])
    assert "stays blocked" not in run.reason


async def test_what_it_did_over_the_network_stays_in_doubt(rig, jobs):
    doubt = await in_doubt(job := jobs["network"])
    report = await rig.client.effects.compensate(job.id)

    assert is_as_before(job) and len(report.undone) == 1 and await job.doubts()
    assert "outside the workspace is not known" in report.cannot_undo[-1].note
    assert (await rig.client.effects.plan(job.id)).undo == ()
    ruled = await rig.client.effects.resolve(doubt.id, happened=True, as_of=None)
    assert ruled.state == "compensated"


@pytest.mark.parametrize("name", ["kept", "ruled"])
async def test_compensate_undoes_it_after_the_run_has_ended(rig, jobs, name):
    doubt = await in_doubt(job := jobs[name])
    await rig.client.runs.cancel(job.id)
    assert (await job.closed()).changed_files.total == 2
    if name == "ruled":
        await rig.client.effects.resolve(doubt.id, happened=False, as_of=None)
    assert not is_as_before(job)

    assert len((await rig.client.effects.compensate(job.id)).undone) == 1 and is_as_before(job)


async def test_both_tries_are_undone_after_a_ruling_that_it_did_not_happen(rig, jobs):
    doubt = await in_doubt(job := jobs["retried"])
    await rig.client.effects.resolve(doubt.id, happened=False, as_of=None)
    assert (await job.closed()).status == "succeeded" and (job.folder / "second.txt").exists()

    await rig.client.effects.compensate(job.id)
    assert is_as_before(job)
