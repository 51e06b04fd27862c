import asyncio
import os
import shutil
import signal
import socket

from perdure import service
from perdure.service import watchdog
from perdure.service.supervisor import logs, variable_socket
from perdure.service.supervisor.child import pause_after
from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import ServiceFolder
from tests.support.user import User
from tests.support.waiting import wait_for


def kill(pid):
    process = Process.of(pid)
    process.send(signal.SIGKILL)
    wait_for(lambda: not process.alive())


def test_a_killed_worker_is_restarted_without_any_command(quick_home):
    quick_home.cli("up")
    first = quick_home.worker_pid()
    kill(first)
    assert wait_for(quick_home.worker_pid) != first


async def test_a_killed_server_comes_back_on_its_port_with_every_committed_write(home):
    before = home.json("up")
    client = await service.connect(home.settings)
    for number in range(20):
        await client.start_workflow("Any", id=f"kept/{number}", task_queue="nobody")
    kill(home.server_pid())

    client = await service.connect(home.settings)
    for number in range(20):
        assert (await client.get_workflow_handle(f"kept/{number}").describe()).history_length
    after = home.json("status")
    assert after["temporal"]["address"] == before["temporal"]["address"]
    assert after["workers"] == before["workers"]


def test_the_next_command_replaces_a_killed_supervisor_and_disturbs_nothing(home):
    before = home.json("up")
    kill(home.supervisor_pid())
    assert home.json("status")["running"]

    after = home.json("up")
    assert after["supervisor_pid"] not in (None, before["supervisor_pid"])
    assert (after["temporal"], after["workers"]) == (before["temporal"], before["workers"])

    kill(home.server_pid())
    assert wait_for(home.server_pid) != before["temporal"]["pid"]


def test_a_frozen_supervisor_is_reported_and_then_replaced(quick_home, model, monkeypatch):
    user, folder = User(quick_home, quick_home.work, model), ServiceFolder(quick_home.path)
    before = quick_home.json("up")
    assert not watchdog._is_wanted(folder) and not user.json("status")["supervisor_frozen"]
    frozen = Process.of(before["supervisor_pid"])
    frozen.send(signal.SIGSTOP)
    monkeypatch.setattr(variable_socket, "ANSWER_SECONDS", 0.1)

    assert "supervisor does not respond" in user.cli("status").out
    assert f"{frozen.pid}, does not respond" in user.cli("doctor", code=1).out
    assert watchdog._is_wanted(folder)
    asyncio.run(service.share(quick_home.settings, {"A": "b"}, may_start=False))  # as a gateway
    after = user.json("up")
    assert not frozen.alive() and after["supervisor_pid"] not in (None, frozen.pid)
    assert after["workers"] == before["workers"]


def test_down_ends_what_a_killed_supervisor_left(home):
    home.cli("up")
    left = [Process.of(home.server_pid()), Process.of(home.worker_pid())]
    kill(home.supervisor_pid())
    home.cli("down")
    assert not any(process.alive() for process in left)


def test_a_server_that_has_to_move_gets_a_new_worker(home):
    port = int(home.json("up")["temporal"]["address"].rpartition(":")[2])
    old_worker = Process.of(home.worker_pid())
    kill(home.supervisor_pid())
    kill(home.server_pid())

    with wait_for(lambda: listen(port)):
        assert home.json("up")["running"]
    assert not old_worker.alive()


def listen(port):
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return None


def test_no_second_server_opens_the_file_even_if_the_first_is_forgotten(home):
    home.cli("up")
    forgotten = [Process.of(home.server_pid()), Process.of(home.worker_pid())]
    kill(home.supervisor_pid())
    (ServiceFolder(home.path).path / "state.json").unlink()
    try:
        assert "Another `temporal` process" in home.cli("up", check=1).stderr
        assert home.logs().count("Started the server") == 1
    finally:
        for process in forgotten:
            process.send(signal.SIGKILL)


def test_the_service_ends_when_its_home_is_deleted(home):
    home.cli("up")
    pids = (home.supervisor_pid(), home.server_pid(), home.worker_pid())
    processes = [Process.of(pid) for pid in pids]

    def gone():
        shutil.rmtree(home.path, ignore_errors=True)
        return not any(process.alive() for process in processes)

    wait_for(gone)


def test_a_crash_loop_backs_off_and_the_next_command_tries_at_once(quick_home, own_copy):
    worker = own_copy(quick_home) / "worker.py"
    quick_home.cli("up")
    good = worker.read_text()
    worker.write_text("raise SystemExit('broken')")
    os.kill(quick_home.worker_pid(), signal.SIGKILL)

    wait_for(lambda: "Next try in 1 s" in quick_home.logs())
    assert "Only part" in quick_home.cli("status").stdout
    assert "broken" in quick_home.cli("up", check=1).stderr

    worker.write_text(good)
    assert quick_home.json("up")["running"]


def test_the_pause_spares_a_mishap_and_grows_to_a_minute():
    assert [pause_after(n, n) for n in (0, 1, 2, 3, 4, 10_000)] == [0, 0, 0.5, 1, 2, 60]
    assert [pause_after(0, n) for n in (3, 4, 5)] == [0, 0.5, 1]


def test_a_long_log_is_rotated_while_its_writer_runs(quick_home):
    quick_home.cli("up")
    log = ServiceFolder(quick_home.path).log("worker")
    with log.open("a") as file:
        file.write("chatter\n" * (logs.LARGEST_LOG // 4))
    wait_for(lambda: logs.size(log) < logs.LARGEST_LOG)
    wait_for(lambda: "chatter" in logs.tail(log, 1000))
