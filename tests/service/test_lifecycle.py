import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
from datetime import timedelta
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
import pytest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from perdure import service
from perdure.core.errors import PerdureError
from perdure.core.visibility import SEARCH_ATTRIBUTES
from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import namespace
from tests.support.user import REQUIRED
from tests.support.waiting import eventually, wait_for

NOTHING_OWED = {"overdue": [], "failing": [], "waiting": [], "channels": [], "hosts": []}


def pids(status):
    return [status["supervisor_pid"], status["temporal"]["pid"], status["workers"][0]["pid"]]


def port_of(address):
    return int(address.rpartition(":")[2])


async def test_the_embedded_server_keeps_histories_as_long_as_the_setting_says(home):
    home.cli("config", "set", "retention.histories", "2d")
    await service.ensure(home.settings)
    client = await service.connect(home.settings)

    async def is_set():
        return await namespace.retention(client) == timedelta(days=2)

    await eventually(is_set)


async def test_a_new_service_is_private_and_ready_for_use_at_once(home):
    await service.ensure(home.settings)

    client = await service.connect(home.settings)
    pairs = [SearchAttributePair(SearchAttributeKey.for_keyword(n), "x") for n in SEARCH_ATTRIBUTES]
    await client.start_workflow(
        "Any", id="a/b", task_queue="nobody", search_attributes=TypedSearchAttributes(pairs)
    )
    found = await client.workflow_service.describe_namespace(
        DescribeNamespaceRequest(namespace=client.namespace)
    )
    assert found.config.workflow_execution_retention_ttl.ToTimedelta() == timedelta(days=7)

    status = service.status(home.settings)
    page = service.workflow_url(home.settings, "a/b")
    assert page == f"{status.temporal.ui_url}/namespaces/default/workflows/a%2Fb"
    with urlopen(page) as response:
        assert response.status == 200

    def described():
        try:
            with urlopen(page.replace("/namespaces", "/api/v1/namespaces")) as response:
                return json.load(response)
        except HTTPError as error:
            assert error.code == 503  # The Web UI has not connected to the server yet.

    shown = await eventually(described)
    assert shown["workflowExecutionInfo"]["execution"]["workflowId"] == "a/b"

    sockets = psutil.Process(status.temporal.pid).net_connections()
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
    assert stat.S_IMODE(home.path.stat().st_mode) == 0o700


def test_up_is_repeatable_and_down_leaves_nothing_but_keeps_the_ports(home):
    home.cold = True
    (home.work / "random.py").write_text("raise SystemExit('shadowed')")
    (home.work / "perdure").mkdir()
    (home.work / "perdure" / "__init__.py").write_text("raise SystemExit('shadowed')")
    first = home.json("up")
    assert first["running"]
    assert home.json("up") == first
    assert first["temporal"]["ui_url"] in home.cli("status").stdout
    processes = [Process.of(pid) for pid in pids(first)]
    processes[-1].send(signal.SIGSTOP)

    assert not home.json("down")["running"]
    assert not any(process.alive() for process in processes)

    again = home.json("up")["temporal"]
    assert again["address"] == first["temporal"]["address"]
    assert again["ui_url"] == first["temporal"]["ui_url"]


async def test_looking_at_a_service_that_is_down_starts_and_creates_nothing(home):
    status = home.json("status")
    assert (status["running"], status["workers"], status["temporal"]["pid"]) == (False, [], None)
    assert "is stopped" in home.cli("down").stdout
    assert "Nothing" in home.cli("logs").stdout
    with pytest.raises(PerdureError, match="perdure up"):
        await service.connect(home.settings)
    assert not home.path.exists()


def test_commands_that_start_at_once_get_one_service(home):
    commands = [home.spawn("up", "--json") for _ in range(3)]
    first, *others = (json.loads(command.communicate()[0]) for command in commands)
    assert first["running"]
    assert others == [first, first]
    assert home.logs().count("Started the server") == 1


def test_the_service_outlives_a_command_that_is_interrupted_while_it_starts(home):
    command = home.spawn("up")
    supervisor = wait_for(home.supervisor_pid)
    os.killpg(command.pid, signal.SIGINT)
    assert "Traceback" not in command.communicate()[1]

    wait_for(home.worker_pid)
    assert home.json("up")["supervisor_pid"] == supervisor


def test_a_copy_of_a_home_neither_uses_nor_stops_the_originals_service(home, make_home):
    original = home.json("up")
    copy = make_home()
    shutil.copytree(home.path, copy.path, ignore=shutil.ignore_patterns("*.sock", "*.db*"))

    copy.cli("down")
    assert not set(pids(copy.json("up"))) & set(pids(original))
    assert home.json("status").items() >= (original | NOTHING_OWED).items()


def test_another_program_on_the_remembered_port_is_left_alone(home):
    before = home.json("up")["temporal"]
    home.cli("down")

    with socket.create_server(("127.0.0.1", port_of(before["address"]))) as other:
        after = home.json("up")["temporal"]
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert after["address"] != before["address"]
    assert after["ui_url"] == before["ui_url"]


def test_an_empty_database_and_a_torn_state_file_in_an_oddly_named_home_are_no_obstacle(
    make_home, tmp_path
):
    home = make_home(tmp_path / "what? #1 100% ü")
    folder = ServiceFolder(home.path)
    folder.create()
    folder.database.touch()
    (folder.path / "state.json").write_text('{"home": ')

    assert home.json("up")["running"]
    assert folder.database.stat().st_size > 0


def test_a_damaged_database_is_reported_and_kept(home):
    folder = ServiceFolder(home.path)
    folder.create()
    folder.database.write_text("not a database " * 100)

    said = home.cli("up", check=1).stderr
    assert "The server could not start" in said
    assert "not a database" in said
    assert folder.database.read_text() == "not a database " * 100
    assert not folder.read_state().anything_alive()


def test_a_worker_that_cannot_start_is_reported_with_its_log_but_no_secret(quick_home, own_copy):
    worker = own_copy(quick_home) / "worker.py"
    quick_home.cold = True  # A fork server would import this worker, and end.
    worker.write_text("import os; raise SystemExit('no use for ' + os.environ['MY_KEY'])")
    quick_home.env["MY_KEY"] = "hunter2-hunter2"

    said = quick_home.cli("up", check=1).stderr
    assert "The worker could not start" in said
    assert "no use for [secret:MY_KEY]" in said
    assert not ServiceFolder(quick_home.path).read_state().anything_alive()


def test_after_an_upgrade_the_worker_is_replaced_and_the_server_goes_on(home, own_copy):
    package = own_copy(home)
    before = home.json("up")
    old_worker = Process.of(home.worker_pid())
    (package / "new_feature.py").touch()

    after = home.json("up")
    assert after["running"]
    assert not old_worker.alive()
    assert after["temporal"] == before["temporal"]


def test_an_upgrade_waits_for_a_command_that_it_would_leave_in_doubt(quick_home, own_copy):
    package, work = own_copy(quick_home), quick_home.work
    script = "touch began; until [ -e go ]; do sleep 0.1; done"
    job = {"steps": [{"terminal": {"command": script}}]}
    job |= {"authority": {"alone": "terminal", "sandbox": "none"}, "verifier": {"file": "go"}}
    (work / "job.yaml").write_text(json.dumps(REQUIRED | job))
    run = quick_home.json("run", "job.yaml", "--detach")
    wait_for((work / "began").exists)
    old_worker = Process.of(quick_home.worker_pid())
    (package / "new_feature.py").touch()

    upgrading = quick_home.spawn("up")

    assert f"would interrupt terminal in run {run['id'][:8]}" in upgrading.stderr.readline()
    (work / "go").write_text("now")
    assert upgrading.wait(120) == 0 and not old_worker.alive()
    assert quick_home.json("runs", "wait", run["id"])["status"] == "succeeded"


def test_another_store_is_refused_until_the_service_is_stopped(quick_home):
    before = quick_home.json("up")
    quick_home.env["PERDURE_DATABASE_URL"] = "postgresql://me:password@127.0.0.1/perdure"

    said = quick_home.cli("up", check=1).stderr
    assert "PERDURE_DATABASE_URL" in said
    assert "perdure down" in said
    assert quick_home.json("status").items() >= (before | NOTHING_OWED).items()
    assert not quick_home.json("down")["running"]


def test_a_foreground_worker_is_listed_while_it_runs(quick_home):
    command = quick_home.spawn("worker")
    workers = wait_for(lambda: service.status(quick_home.settings).workers)
    assert [(each.pid, each.background) for each in workers] == [(command.pid, False)]

    command.send_signal(signal.SIGTERM)
    command.communicate()
    assert service.status(quick_home.settings).workers == []


@pytest.mark.parametrize("name", ["PERDURE_TEMPORAL_BIN", "PERDURE_HOME"])
def test_a_setting_that_names_a_plain_file_gets_a_clear_error(home, name):
    (home.work / "notes.txt").touch()
    home.env[name] = "notes.txt"
    said = home.cli("up", check=1).stderr
    assert name in said
    assert "Traceback" not in said


def test_the_supervisor_imports_nothing_heavy():
    script = "import sys, perdure.service.supervisor.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"temporalio", "pydantic", "sqlalchemy", "rattler", "rich"} & set(loaded)
