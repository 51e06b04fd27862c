import json
import re
from email.utils import formatdate

import pytest

from perdure.sources import feed
from perdure.sources.base import LARGEST


def item(title, guid=None, at=None, more=""):
    more += f"<guid isPermaLink='false'>{guid}</guid>" if guid else ""
    more += f"<pubDate>{formatdate(at)}</pubDate>" if at else ""
    return f"<item><title>{title}</title>{more}</item>"


def rss(*items, encoding="utf-8"):
    head = f'<?xml version="1.0" encoding="{encoding}"?>'
    return f'{head}<rss version="2.0"><channel><title>News</title>{"".join(items)}</channel></rss>'


def titles(reading):
    return re.findall(r"^## (.*)", reading.text, re.MULTILINE)


@pytest.fixture
def follow(reread, site):
    """The new titles for each of a series of successful runs."""

    async def follow(*items, headers=None):
        url = site.page(rss(*items).encode(), headers=headers)
        follow.last = await reread(follow.last, feed=url)
        return titles(follow.last)

    follow.last = None
    return follow


RSS = rss(
    """<item><title>Q&amp;A: a &lt; b</title><link>/post</link>
    <pubDate>Tue, 02 Jan 2024 11:30:00 +0100</pubDate>
    <description><![CDATA[<p>Some <b>news</b></p><script>x()</script>]]></description></item>"""
)
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><entry><id>urn:1</id>
    <title>Q&amp;A: a &lt; b</title><link href="/post"/><updated>2024-01-02T10:30:00Z</updated>
    <content type="html">&lt;p&gt;Some news&lt;/p&gt;</content></entry></feed>"""
JSON_ITEM = {
    "id": 1,
    "title": "Q&A: a < b",
    "url": "/post",
    "date_published": "2024-01-02T11:30:00+01:00",
    "content_html": "<p>Some news</p>",
}
JSON = json.dumps({"version": "https://jsonfeed.org/version/1.1", "items": [JSON_ITEM, None]})


@pytest.mark.parametrize("body", [RSS, ATOM, JSON], ids=["rss", "atom", "json"])
async def test_an_entry_has_its_title_link_date_and_summary(read, site, body):
    text = await read(feed=site.page(body.encode(), headers={"Content-Type": "text/html"}))
    assert text == f"## Q&A: a < b\nLink: {site.url}/post\nDate: 2024-01-02 10:30 UTC\nSome news"


async def test_an_entry_is_new_once_even_if_it_is_edited_or_comes_back(follow):
    assert await follow(item("A", "1")) == ["A"]
    first = follow.last.fingerprint
    assert await follow(item("B", "2"), item("A, edited", "1")) == ["B"]
    assert follow.last.fingerprint not in (first, None)
    assert await follow() == []
    assert await follow(item("A, edited again", "1")) == []
    assert (follow.last.text, follow.last.fingerprint) == ("", None)


async def test_entries_without_ids_or_with_one_id_are_told_apart(follow):
    bare = "<item><description>Only words</description></item>"
    assert await follow(item("A"), item("A"), bare, item("B", "x")) == ["A", "(no title)", "B"]
    assert await follow(item("C"), item("A"), bare, item("D", "x"), item("B", "x")) == ["C", "D"]
    assert await follow(item("E", "x")) == ["E"]
    assert await follow(item("B", "x")) == []


async def test_a_flood_is_shown_newest_first_over_several_runs(follow, site):
    items = [item(n, f"id{n}", 1e9 + n) for n in range(70)]
    assert await follow(*items, headers={"ETag": "v1"}) == [str(n) for n in range(69, 19, -1)]
    assert follow.last.text.endswith("left for later runs: 20.]")
    assert await follow(*items, headers={"ETag": "v1"}) == [str(n) for n in range(19, -1, -1)]
    assert "If-None-Match" not in site.requests[-1][1]


async def test_memory_is_bounded_and_keeps_what_is_still_in_the_feed(follow, monkeypatch):
    monkeypatch.setattr(feed, "MOST_READ", 2)
    monkeypatch.setattr(feed, "MOST_SEEN", 4)
    await follow(item("Pinned", "p"))
    for n in range(8):
        assert await follow(item(n, f"id{n}"), item("Pinned", "p"), item("Far")) == [str(n)]
    assert len(follow.last.memory["seen"]) == 4
    assert "newest 2 of 3" in follow.last.text


async def test_a_304_is_nothing_new_and_forgets_nothing(follow, reread, refusal, site):
    await follow(item("A", "1", 1e9), headers={"ETag": "v1"})
    url = site.page(status=304)
    follow.last = await reread(follow.last, feed=url)
    assert (follow.last.text, follow.last.fingerprint) == ("", None)
    assert "2001-09-09" in (await refusal(after=follow.last, feed=url, max_age="1d")).message
    assert await follow(item("A", "1", 1e9)) == []


async def test_other_inputs_are_another_feed_and_another_run_is_not(reread, site):
    url = site.page(rss(item("A", "1")).encode()) + "?q={input.q}&fresh={run}"
    first = await reread(feed=url, inputs={"q": "a"})
    assert titles(await reread(first, feed=url, inputs={"q": "a"}, run="r2")) == []
    assert titles(await reread(first, feed=url, inputs={"q": "b"})) == ["A"]


async def test_max_age_goes_by_the_newest_entry(read, refusal, site):
    fresh = item("New", more=f"<pubDate>{formatdate()}</pubDate>")
    assert await read(feed=site.page(rss(item("Old", at=1e9), fresh).encode()), max_age="1h")
    undated = site.page(rss(item("A", more="<pubDate>soon</pubDate>")).encode())
    assert "No entry has a date" in (await refusal(feed=undated, max_age="1h")).message


@pytest.mark.parametrize(
    ("title", "real", "declared", "kind"),
    [
        ("東京", "utf-8", "iso-8859-1", "text/xml; charset=iso-8859-1"),
        ("café “x”", "cp1252", "utf-8", "application/rss+xml; charset=utf-8"),
        ("Привет", "koi8-r", "koi8-r", "text/xml"),
        ("東京", "utf-16", "utf-16", "application/xml"),
        ("東京", "utf-8-sig", "nonsense", ""),
    ],
)
async def test_wrong_and_rare_encodings_are_read(reread, site, title, real, declared, kind):
    body = rss(item(title), encoding=declared).encode(real)
    assert titles(await reread(feed=site.page(body, headers={"Content-Type": kind}))) == [title]


async def test_broken_xml_gives_what_it_can(reread, site):
    body = (
        "\nWarning: x\n" + rss(item("Fish & chips&nbsp;now\x0b", "1"), item("B&#55357;", "2"))[:-12]
    )
    assert titles(await reread(feed=site.page(body.encode()))) == ["Fish & chips now", "B\ufffd"]


async def test_a_long_summary_is_cut_and_says_so(follow):
    await follow(item("A", more=f"<description>{'word ' * 1000}</description>"))
    assert follow.last.text.endswith("… [cut]")


async def test_what_is_no_feed_is_an_error_and_never_nothing_new(refusal, site, tmp_path):
    (tmp_path / "feed.xml").write_text(rss(item("A")))
    page = '<!doctype html><link rel=alternate type="application/atom+xml" href="/all.atom">'
    for body, said in [
        (page, f"`feed: {site.url}/all.atom`"),
        ("<html><p>Log in", "names no feed"),
        ("", "not an RSS"),
        ('{"error": 1}', "not an RSS"),
        (str(tmp_path / "feed.xml"), "not an RSS"),
        (rss()[:-20], "broken"),
        ("x" * (LARGEST + 1), "10 MB"),
    ]:
        assert said in (await refusal(feed=site.page(body.encode()))).message


@pytest.mark.parametrize(
    ("written", "utc"),
    [
        ("Di, 03 Mär 2026 11:30:00 +0100", "2026-03-03 10:30"),
        ("Di, 03 Mrz 2026 11:30:00 MEZ", "2026-03-03 10:30"),
        ("Dienstag, 6. Oktober 2026, 12:30 Uhr MESZ", "2026-10-06 10:30"),
        ("mar., 03 févr. 2026 10:30:00 GMT", "2026-02-03 10:30"),
        ("mar, 03 feb 2026 10:30:00 +0000", "2026-02-03 10:30"),
        ("Mar, 01 Dic 2026 07:30:00 -0300", "2026-12-01 10:30"),
        ("1 de dezembro de 2026", "2026-12-01 00:00"),
        ("3 марта 2026 13:30 +0300", "2026-03-03 10:30"),
        ("Di, 03 Xyz 2026 11:30:00 +0100", None),
    ],
)
async def test_a_date_may_be_in_another_language(read, site, written, utc):
    body = rss(item("A", more=f"<pubDate>{written}</pubDate>")).encode()
    text = await read(feed=site.page(body))
    assert re.findall(r"Date: (.*) UTC", text) == ([utc] if utc else [])
