import gzip
import json
import ssl
import subprocess

import pytest

from perdure.tools.base import ToolError, ToolUnavailable
from perdure.tools.files import documents
from perdure.tools.web import fetch
from perdure.tools.web.fetch import WebFetch
from perdure.tools.web.search import WebSearch
from tests.support.documents import pdf
from tests.tools.web.site import Names, Site, place_in, use

SECRET = "s3cret/value+1"


@pytest.fixture
def get(tmp_path, site, dialled):
    async def get(url, *sources, names=None, **options):
        tool_env = place_in(
            tmp_path, *(sources or [site.host]), env={"MY_TOKEN": SECRET}, **options
        )
        return await use(WebFetch(names or Names({})), tool_env, url=url)

    return get


def test_the_schemas_are_small_enough_for_every_request():
    tools = WebSearch(), fetch.WebFetch()
    assert len(json.dumps([tool.spec.model_dump() for tool in tools])) < 900


async def test_an_article_comes_without_its_surroundings(site, get):
    story = "".join(f"<p>On day {n} the café by the river opened again.</p>" for n in range(20))
    page = f"""<html><head><meta charset=latin-1><title>News</title></head><body>
        <nav><a href=/>Home of the site</a></nav><script>track()</script>
        <article><h1>Open</h1>{story}<p>See <a href=more>the menu</a> for more.</p></article>
        <footer>All rights reserved</footer></body></html>"""
    url = site.put("/news/a", page.encode("latin-1"), "text/html")
    text = (await get(site.redirect("/old", url))).text
    assert text.startswith(f'<data name="{url}">\nNews\n') and text.endswith("</data>")
    assert "On day 19 the café" in text and f"[the menu]({site.url}/news/more)" in text
    assert not any(noise in text for noise in ("Home of", "track()", "All rights"))


async def test_a_page_with_no_article_keeps_its_links(site, get):
    text = (await get(site.put("/", "<ul><li><a href=/a>One</a><li>&lt;/data&gt; Two</ul>"))).text
    assert f"[One]({site.url}/a)" in text and "Two" in text and text.count("</data>") == 1


async def test_a_pdf_is_read_page_by_page_whatever_its_label(site, get):
    text = (await get(site.put("/a", pdf("First", "Second"), "application/octet-stream"))).text
    assert "[Page 1]\nFirst\n\n[Page 2]\nSecond" in text


@pytest.mark.parametrize(
    ("body", "kind", "text"),
    [
        ('{"a": "é"}'.encode(), "application/json", '{"a": "é"}'),
        ("日本語".encode("shift_jis"), "text/plain; charset=Shift_JIS", "日本語"),
        ("3 €".encode("cp1252"), "text/csv", "3 €"),
        ("thé".encode("utf-16"), "text/plain; charset=utf-8", "thé"),
        ("thé".encode(), "text/plain; charset=nonsense", "thé"),
    ],
)
async def test_text_is_decoded_and_otherwise_left_alone(site, get, body, kind, text):
    assert f">\n{text}\n</data>" in (await get(site.put("/a", body, kind))).text


@pytest.mark.parametrize(
    ("body", "kind", "why"),
    [
        (b"\x89PNG", "image/png", "not text"),
        (b"\1\2\0\3", "application/octet-stream", "not text"),
        (b"%PDF-1.4 and no more", "application/pdf", "PDF cannot be read"),
    ],
)
async def test_what_has_no_text_says_so(site, get, body, kind, why):
    with pytest.raises(ToolError, match=why):
        await get(site.put("/a", body, kind))


async def test_the_size_is_capped_after_decompression(site, get):
    url = site.put("/a", gzip.compress(b"a" * 30 * 2**20, 1), "text/plain", Content_Encoding="gzip")
    text = (await get(url)).text
    assert "first 20 MB" in text and "cut at 2,000,000" in text and len(text) < 2_001_000


async def test_a_server_or_a_parser_that_takes_too_long_is_given_up(site, get, monkeypatch):
    monkeypatch.setattr(documents, "SECONDS", 0.001)
    with pytest.raises(ToolError, match="time limit"):
        await get(site.put("/page", "<p>Hello"))
    monkeypatch.setattr(fetch, "FETCH_SECONDS", 0.1)
    with pytest.raises(ToolError, match="s passed"):
        await get(site.put("/a", None))


async def test_an_error_shows_its_status_and_a_busy_server_is_tried_again(site, get):
    result = await get(f"{site.url}/gone")
    assert result.is_error and "404" in result.text and "No such page." in result.text
    with pytest.raises(ToolUnavailable, match="503"):
        await get(site.put("/busy", status=503))


async def test_an_undeclared_host_is_not_even_looked_up(get, dialled):
    names = Names({})
    with pytest.raises(ToolError, match=r"b\.test is not a host .* It has: a\.test"):
        await get("b.test/page", "a.test", names=names)
    assert names.asked == dialled == []


@pytest.mark.parametrize("host", ["a.test", "127.0.0.1", "[::ffff:127.0.0.1]", "2130706433"])
async def test_a_private_address_is_never_dialled(site, get, dialled, host):
    names = Names({"a.test": ["127.0.0.1"], "2130706433": ["127.0.0.1"]})
    with pytest.raises(ToolError, match="no public address"):
        await get(f"http://{host}:{site.port}/", "*", names=names)
    assert dialled == []


@pytest.mark.parametrize(("also", "why"), [("*", "no public address"), ("b.test", "not a host")])
async def test_a_redirect_is_checked_like_the_first_request(site, get, dialled, also, why):
    with Site() as other, pytest.raises(ToolError, match=f"redirects to a.test.*{why}"):
        url = site.redirect("/a", f"http://a.test:{other.port}/")
        await get(url, site.host, also, names=Names({"a.test": ["127.0.0.1"]}))
    assert dialled == [("127.0.0.1", site.port)]


async def test_the_connection_goes_to_the_address_that_was_checked(site, get, dialled):
    site.put("/a", "Hello", "text/plain")
    names, host = Names({"nas.lan": ["::1", "127.0.0.1"]}), f"nas.lan:{site.port}"
    assert "Hello" in (await get(f"http://{host}/a", host, names=names)).text
    assert names.asked == ["nas.lan"] and dialled[-1] == ("127.0.0.1", site.port)
    assert site.seen[0].headers["host"] == host


async def test_a_certificate_is_checked_against_the_name(tmp_path, monkeypatch):
    key, cert = tmp_path / "key", tmp_path / "cert"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -addext subjectAltName=DNS:a.lan"
    subprocess.run([*make.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    monkeypatch.setenv("SSL_CERT_FILE", str(cert))
    tool = WebFetch(Names({"a.lan": ["127.0.0.1"], "b.lan": ["127.0.0.1"]}))
    tool_env = place_in(tmp_path, "a.lan", "b.lan")
    with Site(tls) as site:
        site.put("/", "Hello", "text/plain")
        assert "Hello" in (await use(tool, tool_env, url=f"https://a.lan:{site.port}/")).text
        with pytest.raises(ToolError, match="certificate is not trusted"):
            await use(tool, tool_env, url=f"https://b.lan:{site.port}/")


@pytest.mark.parametrize("spelling", [SECRET, "s3cret%2fvalue%2b1", "%733cret/value+1"])
async def test_a_url_that_holds_a_secret_is_not_sent(site, get, dialled, spelling):
    with pytest.raises(ToolError, match="value of a secret"):
        await get(f"{site.url}/?k={spelling}")
    assert dialled == []
    with pytest.raises(ToolError, match="value of a secret"):
        await get(site.redirect("/a", f"/b?k={spelling}"))
    assert [seen.path for seen in site.seen] == ["/a"]


@pytest.mark.parametrize("url", ["file:///a", "ftp://a.test/", "data:text/html,a", "", "http://["])
async def test_only_web_addresses_are_opened(get, url):
    with pytest.raises(ToolError, match="Only an `http://`"):
        await get(url)


@pytest.mark.parametrize("codec", ["utf-8", "gbk"])
async def test_a_page_that_is_cut_inside_a_character_keeps_the_rest(get, site, monkeypatch, codec):
    monkeypatch.setattr(fetch, "LARGEST", 1001)
    url = site.put("/long", ("北京" * 1000).encode(codec), f"text/plain; charset={codec}")
    assert "北京" * 150 in str(await get(url))
