"""Who can reach the embedded server. Each test calls only a server that it started."""

import http.client
import os
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest

from perdure.config.settings import Settings
from perdure.relay import callers
from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import cluster
from perdure.tools.contract_commands import hidden_home
from perdure.tools.sandbox import bubblewrap
from tests.support.home import temporal_server
from tests.support.waiting import wait_for
from tests.support.workbench import Workbench

pytestmark = pytest.mark.xdist_group("relay")

API = "/api/v1/namespaces"
CALLER = """\
import os, socket, sys
grpc, ui, host, uid = sys.argv[1:]

def answer(port, request):
    with socket.socket() as connection:
        connection.connect((b"127.0.0.1", int(port)))
        connection.sendall(request)
        try:
            return connection.recv(100)
        except ConnectionError:
            return b""

os.setuid(int(uid))
print(bool(answer(grpc, b"PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n")), end=" ")
request = f"GET /api/v1/namespaces HTTP/1.1\\r\\nHost: {host}\\r\\n\\r\\n"
print(int(answer(ui, request.encode())[9:12]))
"""


@pytest.fixture(scope="module")
def folder(_temporal_fetched, tmp_path_factory):
    root = tmp_path_factory.mktemp("temporal")
    with temporal_server(root):
        wait_for(
            lambda: status_of(ServiceFolder(root), {}) == 200
        )  # The UI connects a moment later.
        yield ServiceFolder(root)


def secret_host(folder):
    return urlsplit((folder.path / "ui-address").read_text().strip()).netloc


def call_from(folder, prefix=(), host="127.0.0.1", uid=None):
    """Whether the gRPC port answers another program, and the status that the Web UI gives it."""
    ports, uid = folder.read_state().ports, os.getuid() if uid is None else uid
    words = [sys.executable, "-IS", "-c", CALLER, ports.grpc, ports.ui, host, uid]
    return subprocess.check_output([*prefix, *map(str, words)], text=True).strip()


def status_of(folder, headers, method="GET", path=API):
    ui = http.client.HTTPConnection("127.0.0.1", folder.read_state().ports.ui)
    with closing(ui):
        ui.request(method, path, headers=headers)
        return ui.getresponse().status


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def listening(process):
    """On this machine's network, which is the only one that psutil looks at."""
    sockets = (each for member in family(process) for each in member.net_connections())
    return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}


def test_only_the_two_ports_of_status_are_on_the_machines_network(folder):
    state = folder.read_state()

    assert listening(state.server.process) == {
        ("127.0.0.1", state.ports.grpc),
        ("127.0.0.1", state.ports.ui),
    }
    assert cluster.is_trusted(Settings({"PERDURE_HOME": str(folder.home)}))


def test_the_owners_own_program_reaches_both(folder):
    assert call_from(folder) == "True 200"


@pytest.mark.parametrize("isolation", [["--unshare-user"], ["--unshare-pid"], ["--unshare-all"]])
def test_a_sandboxed_command_with_the_network_reaches_neither(folder, isolation):
    shared = ["--share-net"] if "--unshare-all" in isolation else []
    bwrap = [bubblewrap.program(Settings()), *isolation, *shared, "--dev-bind", "/", "/"]

    assert call_from(folder, bwrap) == "False 403"
    assert call_from(folder, bwrap, host=f"{'0' * 32}.localhost") == "False 403"
    # As a sandboxed browser does, whose owner has read the address in the home.
    assert call_from(folder, bwrap, host=secret_host(folder)) == "False 200"


def test_a_contracts_command_with_its_owners_rights_reaches_neither(folder, tmp_path):
    hidden = hidden_home.argv_for(Workbench(tmp_path).tool_env, [], protects=False)
    assert call_from(folder, hidden) == "False 403"


@pytest.mark.skipif(os.getuid() != 0, reason="Only root can become another user.")
def test_another_user_reaches_neither_even_with_the_secret_address(folder):
    assert call_from(folder, uid=65534) == "False 403"
    assert call_from(folder, host=secret_host(folder), uid=65534) == "False 403"


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example:80"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty"},
    ],
    ids=str,
)
def test_a_web_page_cannot_call_the_web_ui(folder, headers):
    assert status_of(folder, headers) == 403


def test_a_link_on_another_site_opens_and_a_form_there_does_not(folder):
    from_elsewhere = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    own = {"Host": "localhost:9", "Origin": "http://localhost:9", "Sec-Fetch-Site": "same-origin"}

    assert status_of(folder, from_elsewhere, path="/namespaces/default/workflows") == 200
    assert status_of(folder, from_elsewhere, "POST") == 403
    assert status_of(folder, own) == 200


def test_a_second_request_does_not_pass_on_the_strength_of_the_first(folder):
    request = f"GET {API} HTTP/1.1\r\nConnection: keep-alive\r\nHost: {{}}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", folder.read_state().ports.ui)) as connection:
        connection.sendall((request.format("localhost") + request.format("site.example")).encode())
        with connection.makefile("rb") as answers:
            assert answers.read().count(b"HTTP/1.1 200") == 1


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_the_owner_is_recognised_over_either_ip_version_and_without_proc(address):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection((address, listener.getsockname()[1]))
        with client, listener.accept()[0] as accepted:
            ends = accepted.getpeername(), accepted.getsockname()
            assert callers.identify(accepted) is callers.PeerKind.OWNER
            assert callers.is_owners_by_psutil(*ends)
            client.close()
            assert callers.identify(accepted) is not callers.PeerKind.OWNER
            assert not callers.is_owners_by_psutil(*ends)


def failing(tmp_path, *programs):
    """A PATH on which these fail, as they do where user namespaces are forbidden."""
    for name in programs:
        (tmp_path / name).symlink_to("/bin/false")
    return f"{tmp_path}{os.pathsep}{os.environ['PATH']}"


def test_without_bubblewrap_it_is_isolated_too_and_ends_with_its_relay(
    _temporal_fetched, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", failing(tmp_path, "bwrap"))
    with temporal_server(tmp_path / "t"):
        relay = ServiceFolder(tmp_path / "t").read_state().server.process
        assert len(listening(relay)) == 2
        started = [Process.of(each.pid) for each in family(relay)]

    wait_for(lambda: not any(each.alive() for each in started))


def test_with_no_namespace_pages_are_kept_out_and_doctor_says_who_is_not(make_home, tmp_path):
    home = make_home(PATH=failing(tmp_path, "bwrap", "unshare"))
    home.cli("up")
    folder = ServiceFolder(home.path)

    wait_for(lambda: call_from(folder) == "True 200")
    assert status_of(folder, {"Host": "rebound.example"}) == 403
    state = folder.read_state()
    for address in listening(state.server.process):
        if address.port != 10080:  # Browsers refuse it.
            assert not answers_a_page(address)
    assert not cluster.is_trusted(home.settings)
    checks = home.json("doctor", check=False)["checks"]
    [found] = [each for each in checks if each["check"] == "temporal access"]
    assert found["status"] == "advice" and "Other users" in found["detail"]


def answers_a_page(address):
    with closing(http.client.HTTPConnection(*address)) as connection:
        try:
            connection.request("GET", API, headers={"Host": "rebound.example"})
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
