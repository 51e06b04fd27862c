"""The store fails between two effects."""

import resource
from contextlib import contextmanager

import psutil
import pytest

from tests.support.postgres import postgres_server
from tests.support.user import states, titles
from tests.support.waiting import wait_for


def ride_out(owner, job, tickets, outage):
    first = tickets.hold("POST /plain/tickets", after=True)
    run_id = owner.start(**job("a", "b"))
    assert first.reached.wait(60)
    with outage:
        first.release()
        wait_for(lambda: "cannot be used" in owner.home.logs())
        assert titles(tickets.open) == ["a"]

    assert states(owner.wait(run_id)) == [("open", "done")] * 2
    assert titles(tickets.open) == ["a", "b"]


def test_a_full_disk_stops_work_before_the_next_effect(quick_home, owner_of, job, tickets):
    @contextmanager
    def full():
        """Writes fail beyond 32 KB, which the store has passed and the worker's log has not."""
        worker = psutil.Process(quick_home.worker_pid())
        limits = worker.rlimit(resource.RLIMIT_FSIZE)
        worker.rlimit(resource.RLIMIT_FSIZE, (32_768, limits[1]))
        yield
        worker.rlimit(resource.RLIMIT_FSIZE, limits)

    ride_out(owner_of(quick_home), job, tickets, full())


@pytest.mark.peers
def test_a_lost_database_stops_work_before_the_next_effect(
    make_home, temporal_address, owner_of, job, tickets
):
    with postgres_server() as server:
        home = make_home(
            TEMPORAL_ADDRESS=temporal_address, PERDURE_DATABASE_URL=server.url("postgres")
        )
        ride_out(owner_of(home), job, tickets, server.stopped())
