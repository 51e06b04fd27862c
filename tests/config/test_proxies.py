"""Proxy variables as desktops and people write them."""

import pytest

from perdure.config.proxies import Proxies, ProxyError
from perdure.config.settings import Settings

EVERYTHING = {"HTTP_PROXY": "p:1", "https_proxy": "p:1", "ALL_PROXY": "p:1"}


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "127.8.0.2", "127.1", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]"),
        *("LOCALHOST.", "app.localhost", "localhost.localdomain"),
    ],
)
def test_loopback_has_no_proxy_even_if_the_variable_is_broken(host):
    assert Proxies({"ALL_PROXY": "ftp://?"}).for_url(f"http://{host}:11434/v1") is None


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("socks://127.0.0.1:7891/", "socks5h://127.0.0.1:7891"),
        ("SOCKS5://[::1]", "socks5h://[::1]:1080"),
        (' "Proxy.corp:3128" ', "http://proxy.corp:3128"),
        ("https://proxy.corp", "https://proxy.corp:443"),
        ("CORP\\me:p@ss/w#rd@proxy:8080", "http://CORP%5Cme:p%40ss%2Fw%23rd@proxy:8080"),
        ("http://me:p%40ss@proxy:8080/", "http://me:p%40ss@proxy:8080"),
    ],
)
def test_a_proxy_is_read_as_it_is_written(written, read):
    assert Proxies({"all_proxy": written}).for_url("wss://a.test").url == read


@pytest.mark.parametrize("written", ["socks4://p", "p:99999", "http://", "http://p/proxy.pac"])
def test_one_that_cannot_be_used_is_named_without_its_password(written):
    with pytest.raises(ProxyError, match=r"^HTTPS_PROXY is not") as caught:
        Proxies({"HTTPS_PROXY": written.replace("//", "//me:hunter2@")}).for_url("https://a.test")
    assert "hunter2" not in str(caught.value)


def test_the_scheme_wins_over_all_and_the_environment_over_the_file():
    exported = {"http_proxy": "lower:1", "HTTP_PROXY": "upper:1", "no_proxy": "a.test"}
    proxies = Proxies(
        exported, {"HTTP_PROXY": "file:1", "ALL_PROXY": "all:1", "NO_PROXY": "b.test"}
    )
    assert [proxies.for_url(f"{s}://c.test").host for s in ("http", "https")] == ["lower", "all"]
    assert not (proxies.for_url("http://a.test") or proxies.for_url("http://b.test"))


@pytest.mark.parametrize(
    ("listed", "direct", "proxied"),
    [
        ("localhost,10.0.0.0/8,::1", "10.1.2.3", "11.1.2.3"),
        ("*.local, 169.254/16", "169.254.7.7", "169.255.7.7"),
        ("*.local, 169.254/16", "nas.local", "notlocal"),
        ("192.168.*;<local>", "192.168.1.9", "192.169.1.9"),
        ("192.168.*;<local>", "nas", "[2001:db8::1]"),
        ("a.test  .Corp.test", "x.y.corp.test", "notcorp.test"),
        ("corp.test", "CORP.test.", "corp.test.evil.test"),
        ("fd00::/8", "[fd12::1]", "[fe12::1]"),
        ("[2001:db8::1]:8080", "[2001:db8::1]:8080", "[2001:db8::1]:81"),
        ("http://gpu:11434/", "gpu:11434", "gpu"),
        ("['a.test', '1.2.3.4']", "1.2.3.4", "11.2.3.4"),
        ("bücher.test,/,300.1/99,[", "xn--bcher-kva.test", "a.test"),
    ],
)
def test_exceptions_as_systems_list_them(listed, direct, proxied):
    proxies = Proxies(EVERYTHING | {"NO_PROXY": listed})
    assert proxies.for_url(f"http://{direct}") is None
    assert proxies.for_url(f"http://{proxied}")


def test_other_programs_get_forms_that_they_read():
    passed = Proxies({"ALL_PROXY": "socks://p:1/", "no_proxy": "*.local; a.test"}).variables()
    assert passed["all_proxy"] == passed["ALL_PROXY"] == "socks5h://p:1"
    assert {".local", "a.test", "127.0.0.1", "localhost"} < set(passed["NO_PROXY"].split(","))
    assert Proxies(EVERYTHING | {"NO_PROXY": "*"}).variables()["no_proxy"] == "*"
    assert Proxies({}).variables() == {}


@pytest.mark.parametrize(
    "typed", ["bob:s3cret#Pass@proxy.test:3128", "http://bob:s3cret@proxy.test/"]
)
def test_a_password_is_masked_in_the_spelling_that_commands_get(typed, tmp_path):
    environ = {"PERDURE_HOME": str(tmp_path), "HTTPS_PROXY": typed}
    given = Proxies(environ).for_url("https://example.com").url

    assert "s3cret" in given and "s3cret" not in Settings(environ).masker().text(given)
