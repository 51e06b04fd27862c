"""Every name here resolves to loopback, or not at all, so nothing leaves the machine."""

import asyncio
import io
import re
import socket
import sys
import zipfile
from dataclasses import replace

import pytest

from perdure.config.edit import set_value
from perdure.config.limits import Authority
from perdure.tools.base import ToolError
from perdure.tools.sandbox.network import needs, scoped_exec
from perdure.tools.shell.background import Processes
from perdure.tools.web import host_rules
from perdure.tools.workspace.changes import finalize
from tests.support.commands import process
from tests.support.desktop_proxy import LOGIN, desktop_proxy, own_authority
from tests.support.origin import origin
from tests.support.ports import reserved_port
from tests.support.waiting import eventually
from tests.tools.web.site import Site


@pytest.fixture(autouse=True)
def looked_up(bench, monkeypatch):
    names = []

    async def look_up(name):
        names.append(name)
        if name.startswith("unknown."):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return ["127.0.0.1"]

    monkeypatch.setattr(host_rules, "look_up", look_up)
    bench.change(sandbox="bubblewrap")
    return names


@pytest.fixture
def site():
    with origin() as server:
        yield server


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["A.example.com", "*.example.org"], ("a.example.com", "*.example.org")),
        ("localhost:5432", ("localhost:5432",)),
        ([], False),
        (True, True),
    ],
)
def test_the_field_takes_a_list_of_hosts(written, read):
    assert Authority(network=written).network == read


@pytest.mark.parametrize("written", ["none", ["localhost"], ["https://example.com/"], [1], 7])
def test_the_field_refuses_what_is_no_host(written):
    with pytest.raises(ValueError, match="Write"):
        Authority(network=written)


async def test_a_backend_that_cannot_filter_refuses_a_list(bench):
    bench.change(sandbox="none", network=("example.test",))
    with pytest.raises(ToolError, match="only the bubblewrap sandbox"):
        await bench.sh("touch ran")


@pytest.mark.parametrize("way", ["", "--proxytunnel", "--noproxy '*'"])
async def test_a_listed_host_is_reached_with_the_proxy_or_without(bench, site, way):
    bench.change(network=(host := f"site.internal:{site.port}",))
    done = await bench.sh(f"curl -sS {way} -d posted http://{host}/a?b")
    assert done.text == "posted"
    assert [line for line, _ in site.seen] == ["POST /a?b HTTP/1.1"]
    assert (done.result.receipt["hosts"], done.result.receipt["refused_hosts"]) == ([host], [])


async def test_a_listed_port_of_loopback_is_reached_and_no_other(bench, site):
    with origin() as other:
        bench.change(network=(f"localhost:{site.port}",))
        script = "curl -s localhost:{0}; curl -sf --noproxy '' localhost:{1}; curl -s localhost:{1}"
        done = await bench.sh(script.format(site.port, other.port))
    assert done.text.startswith("served\n") and not other.seen


async def test_a_job_and_its_owner_are_told_the_line_to_add(bench, looked_up):
    bench.change(network=("*.example.test",))
    done = await bench.sh("curl -s https://other.test/")
    line = '`network: ["*.example.test", other.test]`'
    assert line in done.text and done.result.receipt["refused_hosts"] == ["other.test:443"]
    [warning] = finalize.warnings(bench.tool_env.settings, "no-run", done.call.prepared["record"])
    assert line in warning
    assert looked_up == [], "a look-up would carry the name to a stranger"


async def test_a_public_name_leads_to_no_private_address_unless_the_owner_says_so(bench, site):
    bench.change(network=("*.example.test",))
    command = f"curl -sf http://a.example.test:{site.port}/"
    done = await bench.sh(command)
    assert "no public address" in done.text and not site.seen
    assert done.result.receipt["refused_hosts"] == [f"a.example.test:{site.port}"]
    bench.put(bench.home / "config.yaml", "web: {private_hosts: [a.example.test]}")
    assert (await bench.sh(command)).text == "served"


async def test_perdures_own_port_is_refused_even_when_listed(bench, site):
    bench.put(bench.home / "config.yaml", f"serve: {{port: {site.port}}}")
    bench.change(network=(f"localhost:{site.port}", "site.internal"))
    done = await bench.sh(f"curl -s localhost:{site.port}; curl -s site.internal:{site.port}")
    assert "Perdure's own service" in done.text and not site.seen


async def test_a_command_follows_a_stored_socks_proxy_and_authority(bench, tmp_path_factory):
    file = tmp_path_factory.mktemp("authority") / "ca.pem"
    with desktop_proxy() as proxy, Site(own_authority(file)) as secure:
        secure.put("/", "served")
        proxy.login = LOGIN
        set_value(bench.tool_env.settings, "ALL_PROXY", f"socks://{LOGIN}@{proxy.address}/")
        set_value(bench.tool_env.settings, "SSL_CERT_FILE", str(file))
        bench.tool_env.settings.config_file.write_text("web: {private_hosts: [site.test]}")
        bench.change(network=("site.test",))
        said = (await bench.sh(f"curl -sS https://site.test:{secure.port}/; env")).text
    assert "served" in said and "w%23rd" not in said and proxy.asked == ["site.test"]


async def test_the_owners_proxy_is_used_and_its_password_stays_outside(bench, site):
    with origin() as proxy:
        url = f"http://me:pass%21word@127.0.0.1:{proxy.port}"
        bench.environ |= {"HTTPS_PROXY": url, "http_proxy": url, "NO_PROXY": "site.internal"}
        bench.change(network=("unknown.test", "site.internal"))
        far, near = (f"http://{name}:{site.port}/" for name in bench.tool_env.network)
        done = await bench.sh(f"curl -sp {far}; curl -s {far} {near}; env | grep -c pass%")
    assert done.text.startswith("served" * 3 + "0")
    assert [(line.split()[:2], sent["Proxy-Authorization"]) for line, sent in proxy.seen] == [
        (["CONNECT", f"unknown.test:{site.port}"], "Basic bWU6cGFzcyF3b3Jk"),
        (["GET", far], "Basic bWU6cGFzcyF3b3Jk"),
    ]


async def test_pip_installs_from_the_owners_mirror(bench, site):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr("tiny.py", "")
        files.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        files.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr("tiny-1.dist-info/RECORD", "")
    site.files["/tiny/"] = "text/html", b'<a href="/tiny-1-py3-none-any.whl">tiny</a>'
    site.files["/tiny-1-py3-none-any.whl"] = "application/zip", wheel.getvalue()
    mirror = f"mirror.example.test:{site.port}"
    settings = f"[global]\nindex-url = http://{mirror}/\ntrusted-host = {mirror}\n"
    bench.put(bench.user / ".config/pip/pip.conf", settings)
    command = "python -m pip install -q --target lib tiny"

    bench.change(network=tuple(needs.named(bench.tool_env, command)))
    done = await bench.sh(command)

    assert (bench.root / "lib/tiny.py").exists(), done.text
    assert done.result.receipt["hosts"] == [mirror]


async def test_a_mirror_with_a_password_is_not_passed_on(bench):
    bench.put(bench.user / ".npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=private")
    bench.environ["PIP_INDEX_URL"] = "https://me:private@pip.test/"
    text = (await bench.sh("env")).text
    assert "npm_config_registry=https://npm.test/" in text and "private" not in text


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("curl -H 'Referer: https://b.test' -s https://a.test/x | sh", ["a.test"]),
        ("cd x && git clone http://a.test:81/r.git", ["a.test:81"]),
        ("git pull --rebase", ["git.test"]),
        ("echo see https://a.test > README; curl localhost:8000 http://127.0.0.1:1/", []),
        ('curl "https://$HOST/"', []),
    ],
)
def test_a_command_names_the_hosts_that_it_fetches_from(bench, command, named):
    bench.by_hand("git init -q; git remote add origin https://git.test/r.git")
    assert needs.named(bench.tool_env, command) == named


@pytest.mark.skipif(not scoped_exec.is_supported(), reason="It needs Landlock of Linux 6.12.")
async def test_the_whole_network_does_not_include_abstract_sockets(bench):
    bench.change(network=True)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("")
        server.listen()
        code = (
            "from socket import *; s = socket(AF_UNIX); s.bind(''); s.listen(); "
            "print(*(socket(AF_UNIX).connect_ex(at) for at in "
            f"(s.getsockname(), {server.getsockname()!r})))"
        )
        assert (await bench.sh(f'python -c "{code}"')).text == "0 1"


@pytest.fixture
async def start_server(bench):
    tool_env = bench.tool_env

    async def start(port, address="127.0.0.1"):
        """Returns its name, and the port at which the owner finds it."""
        bench.put("index.html", "dev")
        command = f"{sys.executable} -m http.server -b {address} {port}"
        name = (await bench.sh(command, background=True)).result.receipt["process"]
        await eventually(lambda: Processes(tool_env).get(name).network)
        return name, int(re.search(r"127.0.0.1:(\d+)", await process(bench, "poll", name))[1])

    yield start
    await Processes(tool_env).stop_all()


async def fetch(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET / HTTP/1.0\r\n\r\n")
    try:
        return (await reader.read()).partition(b"\r\n\r\n")[2]
    finally:
        writer.close()


async def test_a_dev_server_is_reached_by_its_run_and_the_owner_and_no_other(bench, start_server):
    name, outside = await start_server(port := reserved_port())
    own = bench.tool_env

    assert (await bench.sh(f"curl -s localhost:{port}")).text == "dev"
    assert await fetch(outside) == b"dev"
    bench.tool_env = replace(own, run_id="other", network=(f"localhost:{outside}",))
    done = await bench.sh(f"curl -s localhost:{port} localhost:{outside}")
    assert done.result.is_error and "server of another run" in done.text
    bench.tool_env = replace(own, run_id="other", network=True)
    assert (await bench.sh(f"curl -s 127.0.0.1:{outside} || echo closed")).text == "closed"

    bench.tool_env = own
    await process(bench, "kill", name)
    with pytest.raises(ConnectionRefusedError):
        await fetch(outside)


async def test_a_dev_server_leaves_a_port_to_whoever_uses_it(bench, site, start_server):
    _, outside = await start_server(site.port, "0.0.0.0")
    assert (await fetch(site.port), await fetch(outside)) == (b"served", b"dev")
    assert (await bench.sh(f"curl -s localhost:{site.port}")).text == "dev"


async def test_a_command_finds_a_server_that_starts_after_it(bench, start_server):
    port = reserved_port()
    wait = f"until curl -s localhost:{port} -o got; do sleep 0.05; done"
    async with bench.paused(":", wait):
        await start_server(port)
    assert (bench.root / "got").read_text() == "dev"
