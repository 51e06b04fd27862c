"""Two homes on disks of their own, with one PostgreSQL store and one Temporal namespace."""

import asyncio
import json
from contextlib import closing
from datetime import timedelta
from types import SimpleNamespace

import pytest
from sqlmodel import update

from perdure import service
from perdure.client import Client
from perdure.config import host_name
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.service import hosts
from perdure.store.database import Store
from perdure.store.tables.hosts import HeartbeatRow
from tests.support.model_server import call
from tests.support.user import User
from tests.support.waiting import wait_for


@pytest.fixture
def two_hosts(make_home, temporal_address, postgres, model):
    """One person, at each of them."""
    with postgres.database() as database:
        shared = {
            "PERDURE_DATABASE_URL": postgres.url(database),
            "TEMPORAL_ADDRESS": temporal_address,
            "PERDURE_AUTOSTART": "false",
            **model.env(),
        }
        homes = [make_home(**shared), make_home(**shared)]
        for home, name in zip(homes, ("north", "south"), strict=True):
            (home.settings.folder() / host_name.FILE).write_text(f"{name}\r\n")
        north, south = (User(home, home.work, model) for home in homes)
        south.name = north.name
        yield north, south
        for home in homes:
            home.close()


def start_worker(user):
    worker = user.home.start_worker()
    wait_for(lambda: service.status(user.home.settings).workers, timeout=120)
    return worker


def an_hour_passes_for(host, settings):
    back = (
        update(HeartbeatRow)
        .where(HeartbeatRow.host == host)
        .values(seen_at=now() - timedelta(hours=1))
    )
    with closing(Store.open(settings)) as store:
        store.write_now(lambda db: db.exec(back))


async def look_for_absences(user):
    dispatch = await Client(user.home.settings).dispatch()
    await hosts.notify_of_offline_hosts(dispatch, host_name.own(user.home.settings))
    dispatch.store.close()


@pytest.mark.peers
def test_work_waits_for_the_host_of_its_workspace_and_another_host_says_so(
    two_hosts, model, receiver
):
    north, south = two_hosts
    model.script(call("write_file", path="note.txt", content="Hi"), "Done.")
    deliver = ["file:report.md", f"webhook:{receiver.url}/hook"]
    north.apply(tools="files", consumer={"name": "r", "decides": "d", "deliver": deliver})
    (first := start_worker(north)).terminate()
    start_worker(south)
    assert first.wait(60) == 0

    run = south.json("schedules", "trigger", "job")["id"]
    assert "Host north has had no worker since" in south.cli("runs", "show", run).err
    listed = south.json("status")["hosts"]
    assert [(host["name"], len(host["workers"])) for host in listed] == [("north", 0), ("south", 1)]
    assert "Offline     Host north" in south.cli("status").out
    assert "Host north has had no worker" in south.cli("doctor", code=1).out

    asyncio.run(look_for_absences(south))
    assert south.json("effects", "list") == []
    an_hour_passes_for("north", south.home.settings)
    for _ in range(2):
        asyncio.run(look_for_absences(south))
    notice = json.loads(wait_for(lambda: receiver.received)[0].body)
    assert "host_offline" in str(notice) and "job waits for its host" in str(notice)
    assert not model.requests and not (north.work / "report.md").exists()

    start_worker(north)
    assert south.wait(run)["report"] == "Done."
    assert (north.work / "note.txt").read_text() == "Hi" and len(receiver.received) == 2
    south.cli("compensate", run, "--yes")
    assert not (north.work / "note.txt").exists()
    north.cli("schedules", "delete", "job")


def test_a_home_names_itself_once_and_refuses_a_name_that_no_queue_can_have():
    name = host_name.own(settings := Settings())
    assert host_name.own(settings) == name == (settings.home / "host").read_text().strip()

    (settings.home / "host").write_text("My laptop")
    with pytest.raises(UsageError, match="lower-case letters"):
        host_name.own(settings)


async def test_no_host_is_called_absent_just_after_the_database_stalled(monkeypatch):
    began, seconds, told = now(), [0], []
    beats = iter([10, 310, *range(320, 390, 10)])

    async def write(*_):
        if (at := next(beats, None)) is None:
            raise asyncio.CancelledError
        seconds.append(at)

    async def tell(*_):
        told.append(seconds[-1])

    monkeypatch.setattr(hosts, "now", lambda: began + timedelta(seconds=seconds[-1]))
    monkeypatch.setattr(hosts, "notify_of_offline_hosts", tell)
    monkeypatch.setattr(hosts.heartbeats, "SECONDS_BETWEEN_BEATS", 0)
    own = HeartbeatRow(id="1", host="a", machine="a", pid=1)
    with pytest.raises(asyncio.CancelledError):
        await hosts._keep_beating(SimpleNamespace(store=SimpleNamespace(write=write)), own)

    assert told == [380]
