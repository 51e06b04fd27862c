"""What goes with no setting: idle ticks and old undo data. On both databases."""

from datetime import timedelta

import pytest
from sqlmodel import select

from perdure.core.clock import now
from perdure.core.errors import PerdureError
from perdure.core.ids import OWNER, random_id
from perdure.core.states import EffectRole, EffectState, RunCause, RunStatus
from perdure.maintenance import expiry, undo_data
from perdure.store import events, idle_ticks, runs
from perdure.store.tables import (
    AttemptRow,
    ContractVersionRow,
    EffectRow,
    EventRow,
    RunRow,
    ScheduleRow,
    StoreIdentityRow,
)
from perdure.store.tables.pruned_runs import PrunedRunRow
from tests.maintenance.test_undo_data import put

WEEK = timedelta(days=7)
SKIPPED, MISSED, QUIET = RunStatus.SKIPPED, RunStatus.MISSED, RunStatus.NOTHING_TO_REPORT


@pytest.fixture
def add(store, monkeypatch):
    """Adds a closed run of an applied contract, so many days old."""
    monkeypatch.setattr(expiry, "NEWEST_RUNS_KEPT", 1)

    def write(db, days, status, contract, stop, fields):
        version = ContractVersionRow(
            id=contract, path="", workspace="", body={"stop": stop}, pins={}
        )
        runs.keep_version(db, version)
        then = now() - timedelta(days=days)
        db.merge(ScheduleRow(principal=OWNER, contract=contract, version_id=contract, anchor=then))
        ended = {"status": status, "outcome": status, "created_at": then, "ended_at": then}
        fields = {"cause": RunCause.SCHEDULE, "admitted_at": then} | ended | fields
        run = RunRow(
            id=random_id(), principal=OWNER, contract=contract, version_id=contract, **fields
        )
        db.add(run)
        db.flush()
        events.note(db, run.id, "It read a page.")
        return run.id

    def add(days, status=SKIPPED, contract="job", stop=None, **fields):
        return store.write_now(write, days, status, contract, stop or {}, fields)

    return add


def column(store, field):
    return set(store.read_now(lambda db: db.exec(select(field)).all()))


def add_effect(store, run_id, state, days=0, role=EffectRole.CALL, effect_class="opaque"):
    facts = {"principal": OWNER, "contract": "job", "tool": "t", "arguments": {}, "undo": "exact"}
    facts |= {"role": role, "state": state, "effect_class": effect_class}
    effect = EffectRow(id=random_id(), run_id=run_id, created_at=now() - timedelta(days), **facts)
    store.write_now(lambda db: db.add(effect))


def upgraded(store, days_ago):
    def change(db):
        db.exec(select(StoreIdentityRow)).one().expiry_starts_at = now() - timedelta(days_ago)

    store.write_now(change)


async def test_old_idle_ticks_go_and_all_that_a_person_or_a_rule_needs_stays(store, add):
    add(8), add(8, MISSED), add(8, admitted_at=None)
    add_effect(store, add(8, QUIET), EffectState.DONE, effect_class="read")
    add_effect(store, acted := add(8, QUIET), EffectState.DONE)
    paid, counted = add(8, QUIET, model_calls=1), add(8, QUIET, "capped", {"runs": 9})
    call = AttemptRow(id="a", run_id=paid, purpose="p", input_tokens=1, output_tokens=1)
    store.write_now(lambda db: db.add(call))
    whole = {
        *(acted, add(6), add(0, contract="capped"), add(99, contract="rare")),
        *(add(99, RunStatus.SUCCEEDED, report="News."), add(99, RunStatus.FAILED)),
        *(add(8, in_inbox=True), add(8, cause=RunCause.WEBHOOK), add(8, cause=RunCause.MANUAL)),
    }

    assert await expiry.remove_idle_ticks(store, WEEK) == 6
    assert await expiry.remove_idle_ticks(store, WEEK) == 0
    assert column(store, EventRow.run_id) == whole
    assert column(store, RunRow.id) - whole == column(store, PrunedRunRow.run_id) == {paid, counted}


async def test_after_an_upgrade_each_age_counts_from_the_upgrade(store, store_settings, add):
    add(400), add(0)
    saved = put(store_settings.home / f"undo/saved/{add(400, RunStatus.SUCCEEDED)}.1.zip", 400)

    for days_ago, runs_left, is_saved in ((0, 3, True), (8, 2, True), (31, 2, False)):
        upgraded(store, days_ago)
        await expiry.remove_idle_ticks(store, WEEK)
        undo_data.maintain(store_settings, store)
        assert (len(column(store, RunRow.id)), saved.exists()) == (runs_left, is_saved)


def test_undo_data_goes_after_30_days_and_after_90_if_the_undo_failed(store, store_settings, add):
    def saved(days, state=EffectState.DONE, undo_days_ago=None, **fields):
        run_id = add(days, RunStatus.SUCCEEDED, in_inbox=True, **fields)
        add_effect(store, run_id, state, days)
        if undo_days_ago is not None:
            add_effect(store, run_id, EffectState.FAILED, undo_days_ago, EffectRole.UNDO)
        put(store_settings.home / f"undo/records/{run_id}/call.json.gz", days)
        put(store_settings.home / f"undo/saved/{run_id}.call.zip", days)
        return run_id

    failed = EffectState.COMPENSATION_FAILED
    gone = {saved(31), saved(31, session_id="chat"), saved(200, failed, 91)}
    kept = {saved(29), saved(200, failed, 89), saved(200, EffectState.IN_DOUBT)}
    kept |= {saved(200, ended_at=None), saved(200, undo_days_ago=1)}

    undo_data.maintain(store_settings, store)

    left = [path.name.partition(".")[0] for path in store_settings.home.glob("undo/*/*")]
    assert sorted(left) == sorted([*kept, *kept])
    assert column(store, RunRow.id) == gone | kept


@pytest.mark.parametrize("key", ["idle_ticks", "histories", "undo"])
def test_an_age_under_a_day_is_refused(store_settings, key):
    store_settings.config_file.write_text(f"retention: {{{key}: 30m}}")
    with pytest.raises(PerdureError, match="less than a day"):
        store_settings.config()


def test_a_list_folds_each_contracts_idle_ticks_that_ended_alike(store, add):
    for minute, (contract, status, fields) in enumerate(
        [
            ("a", SKIPPED, {}),
            ("b", QUIET, {"micro_usd": 2}),
            ("a", SKIPPED, {}),
            ("b", QUIET, {"micro_usd": 3}),
            ("a", SKIPPED, {"admitted_at": None}),
            ("a", SKIPPED, {"admitted_at": None}),
            ("a", RunStatus.SUCCEEDED, {}),
            ("a", RunStatus.SUCCEEDED, {}),
            ("a", SKIPPED, {"cause": RunCause.MANUAL}),
            ("a", SKIPPED, {}),
        ]
    ):
        add(minute / 1440, status, contract, **fields)

    def listed(contract=None, limit=50):
        found = store.read_now(idle_ticks.newest_folded, OWNER, contract=contract, limit=limit)
        return [(each.run.contract, each.count, each.micro_usd) for each in found]

    assert listed() == [("a", 2, 0), ("b", 2, 5), ("a", 2, 0), *[("a", 1, 0)] * 4]
    assert listed(limit=1) == [("a", 2, 0)] and listed("b") == [("b", 2, 5)]
