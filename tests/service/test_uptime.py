"""A worker's record of when it could work, and the heartbeat that rests on it."""

from datetime import timedelta

import pytest

from perdure.core.clock import now
from perdure.core.ids import OWNER
from perdure.service import uptime
from perdure.service.heartbeat_url import HeartbeatSender
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import outages
from perdure.store.tables import ScheduleRow
from tests.support.receiver import Receiver, _Handler

NIGHT = timedelta(hours=8)


@pytest.fixture
def recorder(store, store_settings):
    return uptime.UptimeRecorder(Dispatch(store_settings, store, temporal=None), "")


@pytest.fixture
def monitor(store_settings, monkeypatch):
    monkeypatch.setattr(_Handler, "do_GET", _Handler.do_POST, raising=False)
    with Receiver() as receiver:
        store_settings.config_file.write_text(f"heartbeat_url: {receiver.url}/ping/a1b2?up=1")
        yield receiver


@pytest.fixture
def sender(store, store_settings, recorder):
    return HeartbeatSender(store_settings, store, recorder, "")


async def test_a_machines_sleep_is_an_outage(store, recorder, monkeypatch):
    await recorder.record()
    await recorder.record()
    assert store.read_now(outages.unannounced, "") == []

    monkeypatch.setattr(uptime, "now", lambda: now() + NIGHT)
    assert not recorder.is_current()
    await recorder.record()

    [outage] = store.read_now(outages.unannounced, "")
    assert NIGHT <= outage.length < NIGHT + timedelta(minutes=1)


async def test_a_slow_check_is_no_outage(store, recorder, monkeypatch):
    await recorder.record()
    monkeypatch.setattr(uptime, "now", lambda: now() + timedelta(seconds=8))
    await recorder.record()

    assert store.read_now(outages.unannounced, "") == []


async def test_the_monitor_hears_only_of_a_worker_that_can_work(monitor, sender, recorder):
    await sender.send_if_due()
    assert monitor.requests == []

    await recorder.record()
    await sender.send_if_due()
    await sender.send_if_due()
    assert [each.path for each in monitor.requests] == ["/ping/a1b2?up=1"]


async def test_an_overdue_schedule_stops_the_heartbeat(monitor, sender, recorder, books, caplog):
    version, due = books.start(trigger={"every": "1h"}).run.version_id, now() - NIGHT
    late = ScheduleRow(
        principal=OWNER, contract="job", version_id=version, anchor=due, next_slot=due
    )
    books.write(lambda db: db.add(late))
    await recorder.record()
    await sender.send_if_due()

    assert monitor.requests == [] and "overdue: job" in caplog.text


async def test_a_monitor_that_fails_is_logged_without_its_url(monitor, sender, recorder, caplog):
    monitor.drop()
    await recorder.record()
    await sender.send_if_due()

    assert "gets no heartbeat" in caplog.text and "a1b2" not in caplog.text
