"""A process that is alive and does not respond is replaced."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time

from perdure.config.settings import Settings
from perdure.service.supervisor import child as supervisor_child
from perdure.service.supervisor import readiness
from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import ChildState, Ports, ServiceFolder
from perdure.service.temporal import server
from tests.support.waiting import eventually, wait_for

BLOCKED_WORKER = """
import asyncio, time
from perdure.config.settings import Settings
from perdure.service.supervisor import readiness

async def work():
    async with readiness.worker_presence(Settings()):
        await asyncio.sleep(0)
        time.sleep(600)

readiness.LONGEST_SILENCE = 0.2
asyncio.run(work())
"""


def test_a_child_is_kept_while_it_responds_and_through_a_sleep_and_is_then_replaced(
    tmp_path, monkeypatch
):
    clock, sign, child = [0.0], [0], ChildState()
    monkeypatch.setattr(
        supervisor_child, "time", type("Clock", (), {"monotonic": lambda: clock[0]})
    )
    kept = supervisor_child.ChildMonitor(
        child, tmp_path / "worker.log", 5, lambda _: True, lambda _: sign[0], lambda: None
    )
    kept.start(["sleep", "600"], "build", os.environ, tmp_path)
    process = child.process

    def wait(seconds, *, step=1, responds=False):
        for _ in range(seconds // step):
            clock[0] += step
            sign[0] += responds
            kept.needs_start("build")

    try:
        wait(300, responds=True)
        wait(8 * 3600, step=8 * 3600)
        wait(50)
        assert process.alive()
        process.send(signal.SIGSTOP)
        wait(20)
        wait_for(lambda: kept.needs_start("build"))
    finally:
        process.send(signal.SIGKILL)


async def test_a_server_counts_as_alive_only_if_it_answers(temporal_address):
    assert await server.answers(Ports(int(temporal_address.rpartition(":")[2]), 0), 60)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        assert not await server.answers(Ports(frozen.getsockname()[1], 0), 0.1)


async def test_a_gateway_renews_its_mark(monkeypatch):
    monkeypatch.setattr(readiness, "_RENEWAL", 0.01)
    settings = Settings()
    mark = ServiceFolder(settings.home).gateway_ready_file(Process.of(os.getpid()))
    with readiness.gateway_presence(settings) as announce, readiness.gateway_renewal(settings):
        announce(None)
        first = readiness.renewed_at(mark)
        await eventually(lambda: readiness.renewed_at(mark) > first)


def test_a_blocked_worker_that_has_no_supervisor_ends_and_says_where_it_was():
    env = os.environ | {"PERDURE_AUTOSTART": "false"}
    command = [sys.executable, "-c", BLOCKED_WORKER]
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    assert ended.returncode == 1 and "in work" in ended.stderr


async def test_a_new_worker_removes_what_processes_before_a_reboot_left():
    folder = ServiceFolder(Settings().home)
    folder.create()
    names = ("workers/7-before.json", "workers/7-before.sock", "gateways/8-before.json")
    left = [folder.path / name for name in (*names, "state.9.tmp")]
    of_a_neighbour = [folder.workers / f"7-other.{kind}" for kind in ("sock", "json")]
    for file in (*left, *of_a_neighbour):
        file.touch()
    for file in (*left, of_a_neighbour[0]):
        os.utime(file, (0, time.time() - 7 * 24 * 3600))

    async with readiness.worker_presence(Settings()):
        await asyncio.sleep(0)

    assert not any(file.exists() for file in left)
    assert all(file.exists() for file in of_a_neighbour)
