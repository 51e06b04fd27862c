"""The store's own count of a run's time leaves out what the workflow's clock leaves out."""

from datetime import timedelta

import pytest

from perdure.core.clock import now
from perdure.schedules import lease
from perdure.store import outages, runs, time_used

HOUR = timedelta(hours=1)


def test_neither_an_outage_nor_a_wait_for_a_person_counts(books, monkeypatch):
    job, start = books.start(authority={"ask": ["send"]}), now()
    books.write(lease.take, job.id, job.contract)
    books.write(outages.record_uptime, "", start, start + HOUR)
    books.write(outages.record_uptime, "", start + 3 * HOUR, start + 20 * HOUR)

    def hours_left_at(hour):
        monkeypatch.setattr(time_used, "now", lambda: start + hour * HOUR)
        left = books.read(lambda db: time_used.seconds_left(db, runs.get(db, job.id), 10 * HOUR))
        return pytest.approx(left / 3600, abs=0.1)

    assert hours_left_at(4) == 8
    _, effect = job.ask_for()
    assert hours_left_at(9) == 8
    books.answer(effect)
    assert hours_left_at(10) == 7
