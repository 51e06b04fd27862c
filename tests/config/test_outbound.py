"""Each kind of client follows the proxies and authorities that `config set` has stored."""

import os
import ssl
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest

from perdure.channels import Notification, Undelivered
from perdure.channels.chat.connector import Connector, NotConnected
from perdure.config import outbound
from perdure.config.edit import set_value
from perdure.config.sections.mcp import McpServer
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.core.hosts import Host
from perdure.core.masking import Masker
from perdure.core.messages import Message
from perdure.integrations.apprise import sender, services
from perdure.integrations.slack.api import BOT_TOKEN, SlackApi
from perdure.network import http
from perdure.providers.base import ModelRequest, ProviderError
from perdure.providers.connections import close_connections
from perdure.providers.models import provider_for, resolve
from perdure.service.temporal import cluster
from perdure.telemetry import export
from perdure.tools.browser.proxy import BrowserProxy
from perdure.tools.mcp import tool_cache
from perdure.tools.mcp.launch import launch_of
from perdure.tools.web.host_rules import HostRules
from perdure.tools.web.transport import CheckedTransport
from tests.support.desktop_proxy import LOGIN, desktop_proxy, own_authority
from tests.support.ports import reserved_port
from tests.support.slack_server import SlackServer
from tests.tools.web.site import Names, Site


@pytest.fixture
def proxy():
    with desktop_proxy() as server:
        yield server


@pytest.fixture
def site(tmp_path):
    """With a certificate from an authority of one's own, which is in `ca.pem`."""
    with Site(context := own_authority(tmp_path / "ca.pem")) as server:
        server.put("/", "served")
        server.context, server.named = context, f"https://site.test:{server.port}/"
        yield server


@pytest.fixture
def trusted(site, tmp_path):
    with chdir(tmp_path):
        store(SSL_CERT_FILE="ca.pem")
    return site


def store(**variables):
    for name, value in variables.items():
        set_value(Settings(), name, value)


async def get(url, **options):
    limits = {"headers": {}, "timeout": 30, "limit": 100, "follow_redirects": True}
    return (await http.send("GET", url, **limits, **options)).body


async def get_by_aiohttp(url):
    async with aiohttp.ClientSession(connector=Connector()) as session, session.get(url) as answer:
        return await answer.read()


async def ask(model, host):
    env = {name: value.replace("127.0.0.1", host) for name, value in model.env().items()}
    settings = Settings({**os.environ, **env})
    try:
        request = ModelRequest("Be brief.", [Message.user("Go.")], [], 100)
        return await provider_for(resolve(None, settings), settings).complete(request, id)
    finally:
        await close_connections()


async def test_a_model_on_loopback_is_called_directly(proxy, model, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.address}")
    monkeypatch.setenv("ALL_PROXY", f"socks://{proxy.address}/")
    model.script("Here.")
    assert (await ask(model, "127.0.0.1")).message.text == "Here." and not proxy.asked
    assert (await ask(model, "gpu.test")).message.text == "Here."
    assert set(proxy.asked) == {"gpu.test"}


@pytest.mark.parametrize(("status", "billed"), [(502, True), (407, False)])
async def test_a_proxys_failure_is_not_blamed_on_the_model(proxy, model, status, billed):
    proxy.status = status
    store(HTTP_PROXY=f"{LOGIN}@{proxy.address}")
    with pytest.raises(ProviderError) as caught:
        await ask(model, "gpu.test")
    assert f"proxy at {proxy.address} (HTTP_PROXY) failed: it answered {status}" in str(
        caught.value
    )
    assert "w#rd" not in str(caught.value) and caught.value.maybe_billed == billed


@pytest.mark.parametrize("fetch", [get, get_by_aiohttp])
@pytest.mark.parametrize("scheme", ["", "socks://", "https://"])
async def test_a_tunnel_with_a_login_and_each_way_that_it_fails(trusted, fetch, scheme):
    with desktop_proxy(trusted.context if scheme == "https://" else None) as proxy:
        proxy.login = LOGIN
        store(ALL_PROXY=f"{scheme}{LOGIN}@{proxy.address}")
        assert await fetch(f"https://{trusted.host}/") == b"served" and not proxy.asked
        assert await fetch(trusted.named) == b"served" and proxy.asked == ["site.test"]

        with pytest.raises((http.NotSent, NotConnected), match="certificate is not") as caught:
            await fetch(trusted.named.replace("site", "other"))
        assert "proxy" not in str(caught.value) and not caught.value.passing

        for address in (proxy.address, f"127.0.0.1:{reserved_port()}"):
            store(ALL_PROXY=f"{scheme}me:hunter2@{address}")
            with pytest.raises((http.NotSent, NotConnected), match=f"proxy at {address}") as caught:
                await fetch(trusted.named)
            assert "hunter2" not in str(caught.value)


async def test_a_redirect_to_loopback_leaves_the_proxy(proxy):
    store(HTTP_PROXY=proxy.address)
    with Site() as plain:
        plain.redirect("/", plain.put("/end", "served"))
        assert await get(f"http://site.test:{plain.port}/") == b"served"
    assert proxy.asked == ["site.test"]


@pytest.mark.parametrize("form", ["pem", "der", "folder"])
async def test_an_authority_is_trusted_at_once_beside_the_systems(site, tmp_path, form):
    with pytest.raises(http.NotSent, match="config set SSL_CERT_FILE"):
        await get(f"https://{site.host}/")
    before, file = outbound.ssl_context().cert_store_stats()["x509"], tmp_path / "ca.pem"
    if form == "der":
        file.write_bytes(ssl.PEM_cert_to_DER_cert(file.read_text()))
    with chdir(tmp_path):
        store(**{"SSL_CERT_DIR": "."} if form == "folder" else {"REQUESTS_CA_BUNDLE": "ca.pem"})
    assert await get(f"https://{site.host}/") == b"served"
    assert outbound.ssl_context().cert_store_stats()["x509"] > before
    file.unlink()
    with pytest.raises(http.NotSent, match=f"names {tmp_path}"):
        await get(f"https://{site.host}/")


async def test_slack_goes_through_a_proxy_unless_it_is_on_loopback(proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://{proxy.address}")
    with SlackServer() as slack:
        for host, asked in (("127.0.0.1", []), ("slack.test", ["slack.test"])):
            url = slack.config["base_url"].replace("127.0.0.1", host)
            assert (await SlackApi(url, slack.env).read("auth.test", BOT_TOKEN))["ok"]
            assert proxy.asked == asked


def test_an_mcp_server_gets_the_proxy_and_all_authorities(trusted, proxy, tmp_path):
    proxy.status = 403
    store(HTTPS_PROXY=proxy.address, HTTP_PROXY=f"{LOGIN}@{proxy.address}")
    env = launch_of("s", McpServer(command=["true"]), Settings(), None).env
    assert env["https_proxy"] == f"http://{proxy.address}" and "http_proxy" not in env
    text = Path(env["NODE_EXTRA_CA_CERTS"]).read_text()
    assert (tmp_path / "ca.pem").read_text() in text and text.count("BEGIN") > 1
    said = tool_cache.ask(launch_of("s", McpServer(url="https://site.test/mcp"), Settings(), None))
    assert f"proxy at {proxy.address}" in said


def test_a_notification_goes_through_a_proxy_unless_it_is_to_loopback(proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks://{proxy.address}/")
    letter = Notification("4f2a9c1e77", "digest", "Subject", "Report")
    with Site() as plain:
        plain.put("/")
        for host in ("127.0.0.1", "site.test"):
            sender.deliver(letter, services.load(f"json://{host}:{plain.port}/"))
        assert len(plain.seen) == 2 and proxy.asked == ["site.test"]
    monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{reserved_port()}/")
    with pytest.raises(Undelivered, match="the proxy at"):
        sender.deliver(letter, services.load("json://site.test/"))


def test_telemetry_goes_through_a_proxy_unless_it_is_to_loopback(trusted, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", proxy.address)
    trusted.put("/v1/traces")
    for url in (f"https://{trusted.host}", trusted.named):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        export._exporter(Settings(), export.wanted(Settings()), "TRACES").export([])
    assert len(trusted.seen) == 2 and proxy.asked == ["site.test"]


async def test_a_distant_temporal_cluster_is_reached_through_the_proxy(proxy, temporal_address):
    proxy.status = 403
    store(HTTPS_PROXY=proxy.address, HTTP_PROXY=proxy.address, TEMPORAL_ADDRESS=temporal_address)
    await cluster.connect(Settings())
    assert not proxy.asked
    store(TEMPORAL_ADDRESS="cluster.test:7233", TEMPORAL_API_KEY="a-key")
    with pytest.raises(PerdureError, match=f"through the proxy at {proxy.address}"):
        await cluster.connect(Settings())
    assert set(proxy.asked) == {"cluster.test"}


@pytest.mark.parametrize("scheme", ["http", "socks"])
async def test_web_pages_come_through_the_proxy_after_the_host_rules(trusted, proxy, scheme):
    store(HTTPS_PROXY=f"{scheme}://{proxy.address}")
    proxy.ports[443] = trusted.port
    reach = HostRules((Host("*"),), (), Masker([]), Names({"inner.test": ["127.0.0.1"]}))
    assert await get("https://site.test/", transport=CheckedTransport(reach)) == b"served"
    browser = BrowserProxy(reach)
    _, writer = await browser._connect("site.test", 443)
    writer.close()
    for name, port in (("inner.test", 443), ("site.test", 8080), ("nas", 443), ("127.0.0.1", 443)):
        assert await browser._connect(name, port) is None
    assert proxy.asked == ["site.test", "site.test"]


def test_a_library_sees_the_variables_only_while_it_is_called(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks://p:1/")
    store(HTTPS_PROXY="q:2", AWS_ROLE_ARN="role")
    before = dict(os.environ)
    with outbound.exported_for_libraries():
        with outbound.exported_for_libraries():
            pass
        seen = SimpleNamespace(**os.environ)
    assert (seen.ALL_PROXY, seen.https_proxy) == ("socks5h://p:1", "http://q:2")
    assert seen.AWS_ROLE_ARN == "role" and dict(os.environ) == before
