"""`status` and the lists, on a store whose service is down."""

from contextlib import closing
from datetime import timedelta

import pytest

from perdure.cli.render import output
from perdure.client.home import overview
from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import Layer
from perdure.core.ids import OWNER, random_id
from perdure.core.states import RunCause, RunStatus
from perdure.store import outages, runs
from perdure.store.database import Store
from perdure.store.tables import AttemptRow, ContractVersionRow, RunRow, ScheduleRow
from tests.support.user import REQUIRED, User

HOUR = timedelta(hours=1)


def add_job(db, name, **fields):
    body = Contract.model_validate(REQUIRED | {"name": name, "trigger": {"every": "1h"}}).dump()
    runs.keep_version(db, ContractVersionRow(id=name, path="", workspace="", body=body, pins={}))
    anchor = now().replace(microsecond=0)
    facts = {"version_id": name, "anchor": anchor, "next_slot": anchor + HOUR} | fields
    db.add(ScheduleRow(principal=OWNER, contract=name, **facts))


def add_run(db, name, hours_ago, status, **fields):
    then = now() - hours_ago * HOUR
    facts = dict.fromkeys(("slot", "created_at", "admitted_at", "ended_at"), then) | fields
    facts |= {"status": status, "outcome": status, "cause": RunCause.SCHEDULE}
    db.add(run := RunRow(id=random_id(), principal=OWNER, contract=name, version_id=name, **facts))
    db.flush()
    return run


def fill(db):
    for name in ("door", "digest", "hourly", *(f"job-{number}" for number in range(26))):
        add_job(db, name)
    add_job(db, "publish-the-weekly-newsletter-to-all-subscribers", paused="owner paused it.")
    news = add_run(db, "door", 72, RunStatus.SUCCEEDED, in_inbox=True, reader="ann")
    for hours_ago in range(3, 63):
        add_run(db, "door", hours_ago, RunStatus.SKIPPED, reason="No source has changed.")
    for days_ago, micro_usd in ((0, 420_000), (32, 9_000_000)):
        facts = {"input_tokens": 1, "output_tokens": 1, "micro_usd": micro_usd, "charged": True}
        then = now() - timedelta(days_ago)
        db.add(AttemptRow(id=random_id(), run_id=news.id, purpose="p", created_at=then, **facts))
    failure = {"failure_layer": Layer.VERIFIER, "reason": "digest.md was not written."}
    add_run(db, "digest", 5, RunStatus.FAILED, **failure)
    for hours_ago in (6, 7):
        add_run(db, "hourly", hours_ago, RunStatus.MISSED, admitted_at=None, reason="Too late.")
    outages.record_uptime(db, "", now() - 99 * HOUR, now() - 8.5 * HOUR)
    outages.record_uptime(db, "", now() - 5 * HOUR, now())


@pytest.fixture
def owner(home, model, monkeypatch):
    monkeypatch.setattr(output.out, "_width", 80)
    with closing(Store.open(home.settings)) as store:
        store.write_now(fill)
    user = User(home, home.work, model)
    user.name = OWNER
    return user


def test_the_months_spend_of_the_jobs_adds_up_to_the_total(owner):
    def spend(db):
        run = add_run(db, "job-1", 0, RunStatus.SUCCEEDED)
        facts = {"input_tokens": 1, "output_tokens": 1, "micro_usd": 15_000, "charged": True}
        db.add(AttemptRow(id=random_id(), run_id=run.id, purpose="p", **facts))

    with closing(Store.open(owner.home.settings)) as store:
        store.write_now(spend)

    assert {"$0.420", "$0.015", "$0.435"} <= {*owner.cli("status").out.split()}


def test_status_shows_each_job_what_waits_and_the_disk_while_the_service_is_down(owner):
    shown = owner.cli("status").out
    words = " ".join(shown.split())

    assert max(map(len, shown.splitlines())) <= 80
    assert words.startswith("The service is stopped.") and "No job starts while" in words
    assert "Down for 3h, until" in words and "Missed slots: hourly 2." in words
    assert "door succeeded 3d ago" in words and "$0.42 No news since. Last checked 3h ago." in words
    assert "It failed its check: digest.md was not written." in words
    assert "6h ago it missed its slot: Too late." in words and "owner paused it." in words
    assert "Waiting 1 result for ann, 1 unread." in words and "Disk " in words

    found = owner.json("status")
    [door] = [job for job in found["jobs"] if job["contract"] == "door"]
    assert (len(found["jobs"]), found["running"], found["month_usd"]) == (30, False, 0.42)
    assert door["last_result"]["status"] == "succeeded" and door["found_no_news"] and door["next"]
    assert found["disk"]["parts"]["store"] >= (owner.home.path / "store.db").stat().st_size
    assert owner.json("status", name="ann")["jobs"] == []
    assert owner.json("status", name="ann")["disk"] is None


def test_the_list_of_runs_folds_idle_ticks_and_its_json_has_each_run(owner):
    shown = owner.cli("runs", "list").out

    assert "60 slots since" in shown and shown.count("door") == 2
    assert owner.cli("runs", "list", "--status", "skipped").out.count("door") == 50
    assert len(owner.json("runs", "list", "--limit", 99)) == 64
    folded = [run["folded"] for run in owner.json("runs", "list", "--fold")]
    assert [each and each["count"] for each in folded] == [60, None, 2, None]


def test_the_overviews_queries_run_on_both_databases(store, store_settings):
    store.write_now(fill)
    found = overview.of_home(store_settings, OWNER)

    assert (len(found.jobs), found.month_usd) == (30, 0.42)
    assert [each.who for each in found.pending] == ["ann"]
    assert [each.missed for each in found.outages] == [{"hourly": 2}]


def test_a_missed_slot_hides_no_result_and_a_dead_feed_is_not_called_no_news(store, store_settings):
    def add(db):
        for name in ("edit", "watch"):
            add_job(db, name)
        add_run(db, "edit", 3, RunStatus.SUCCEEDED, ended_at=now())
        add_run(db, "edit", 2, RunStatus.MISSED, admitted_at=None, in_inbox=True)
        add_run(db, "watch", 1, RunStatus.SKIPPED, reason="Incomplete: 1 of 2 sources are down.")

    store.write_now(add)
    edit, watch = overview.of_home(store_settings, OWNER).jobs

    assert (edit.last_result.status, edit.unrun_slot) == (RunStatus.SUCCEEDED, None)
    assert not watch.found_no_news and "1 of 2 sources" in watch.unrun_slot.summary
