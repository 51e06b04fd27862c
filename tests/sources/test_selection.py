import json

import pytest
from pydantic import TypeAdapter, ValidationError

from perdure.contracts.selectors import data_or_text, select_json
from perdure.contracts.sources import Source, UrlSource
from perdure.sources import reader
from perdure.tools.sensitive.inventory import run_masker

DOOR = {"state": "open", "locked": False, "count": 0, "alarms": [], "who": {"a": 1, "b": 2}}
PAGE = """<title>Shop</title><meta name=sku content=K7><p id=clock>{clock}</p>
<div class=price>4 <b>EUR</b></div>after<ul><li><a href="/a?s={clock}">One</a><li>Two</ul>
<table><tr><td class=stock>12</td><td>other</td></tr></table>"""


@pytest.fixture
def select(reread, tool_env):
    async def select(content, expression, **more):
        text = content if isinstance(content, str) else json.dumps(content)
        (tool_env.workspace / "content").write_text(text)
        return await reread(file="content", select=expression, **more)

    return select


@pytest.mark.parametrize(
    ("expression", "value", "text"),
    [
        ("state", "open", "open"),
        ("locked", False, "false"),
        ("count", 0, "0"),
        ("alarms", [], "[]"),
        ("{s: state, x: gone}", {"s": "open", "x": None}, '{"s": "open", "x": null}'),
    ],
)
async def test_a_selected_value_keeps_its_type(select, expression, value, text):
    content = await select(DOOR, expression)
    assert (content.data, type(content.data), content.text) == (value, type(value), text)


@pytest.mark.parametrize("expression", [None, "who", "who.*"])
async def test_key_order_is_no_change(select, expression):
    first = await select({"who": {"a": 1, "b": 2}}, expression)
    assert (await select({"who": {"b": 2, "a": 1}}, expression)).fingerprint == first.fingerprint
    assert (await select({"who": {"b": 1, "a": 2}}, expression)).fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("content", "expression", "words"),
    [
        (DOOR, "status", "found nothing for `status` in the JSON. Its keys are `alarms`"),
        ({"error": "busy"}, "{s: state, l: locked}", "found nothing"),
        (DOOR, ".price", "is not JMESPath"),
        (DOOR, "sum(state)", "does not fit the data"),
        ("Service unavailable", "state", "neither valid JSON nor HTML"),
        ('{"state": "<b>cut', "b", "neither valid JSON nor HTML"),
        ("[" * 5000 + "]" * 5000, "@", "neither valid JSON nor HTML"),
        ('{"state": NaN}', "state", "neither valid JSON nor HTML"),
        (PAGE, ".cost", "found nothing for `.cost` in the HTML"),
        (PAGE, "items[0]", "The text is HTML"),
    ],
    ids=range(10),
)
async def test_finding_nothing_is_a_failure(refusal, tool_env, content, expression, words):
    text = content if isinstance(content, str) else json.dumps(content)
    (tool_env.workspace / "content").write_text(text)
    assert words in str(await refusal(file="content", select=expression))


@pytest.mark.parametrize(
    ("selector", "text"),
    [
        (".price", "4 EUR"),
        (".price, .price b", "4 EUR"),
        ("td.stock", "12"),
        ("meta[name=sku]", "K7"),
        ("title", "Shop"),
    ],
)
async def test_a_css_selector_gives_the_text_of_its_matches(select, selector, text):
    assert (await select(PAGE, selector)).text == text


async def test_a_change_outside_the_selection_is_none(select):
    first, second = [await select(PAGE.format(clock=clock), "li") for clock in (1, 2)]
    assert first.fingerprint == second.fingerprint
    assert "One" in first.text and "Two" in first.text


async def test_an_input_cannot_change_the_expression(select):
    rows = [{"name": "a", "n": 1}, {"name": "' || '", "n": 2}]
    content = await select(rows, "[?name=='{input.name}'].n", inputs={"name": "' || '"})
    assert content.data == [2]
    assert (await select(PAGE, "{input.part}", inputs={"part": ".price"})).text == "4 EUR"
    assert select_json("[?name=='{key}'].n", rows, {"key": "a"}) == [1]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"url": "https://a.example", "select": "items[0"}, "not JMESPath.*not a CSS selector"),
        ({"url": "https://a.example", "select": "lenght(items)"}, "no function `lenght`"),
        ({"url": "https://a.example", "select": "length(a, b)"}, "number of arguments"),
        ({"url": "https://a.example", "select": "a::text"}, "not a CSS selector"),
        ({"file": "a.json", "select": ".price"}, "not JMESPath"),
        ({"file": "a.html", "select": "items[0]"}, "not a CSS selector"),
        ({"feed": "https://a.example", "select": "#news"}, "not JMESPath"),
        ({"command": "x", "select": "(" * 999}, "not JMESPath"),
        ({"command": "x", "select": "a" * 1001}, "up to 1,000"),
        ({"host": "a.example", "select": "a"}, "Nothing is read"),
    ],
)
def test_a_bad_expression_is_found_early(source, words):
    with pytest.raises(ValidationError, match=words):
        TypeAdapter(Source).validate_python(source)


@pytest.mark.parametrize("text", ["007\n", "true", "[INFO] started", '{"a": 1e999}'])
def test_only_an_object_or_an_array_is_taken_as_data(text):
    assert data_or_text(text) == text


async def test_a_page_that_is_not_sent_again_keeps_its_selected_value(reread, site):
    url = site.page(json.dumps(DOOR).encode(), headers={"ETag": '"1"'})
    first = await reread(url=url, select="locked")
    site.page(status=304)
    again = await reread(first, url=url, select="locked")
    assert (again.data, again.fingerprint) == (False, first.fingerprint)


async def test_a_feed_gives_its_new_entries_as_data(reread, site):
    def feed(*entries):
        items = "".join(f"<item><guid>{id}</guid><title>{t}</title></item>" for id, t in entries)
        return site.page(f'<rss version="2.0"><channel>{items}</channel></rss>'.encode())

    first = await reread(feed=feed(("a", "Rain"), ("b", "Sun"), ("b", "Fog")))
    assert first.data[0].keys() == {"id", "title", "link", "date", "summary"}
    assert first.data[0]["id"] == "a" and len({entry["id"] for entry in first.data}) == 3
    url = feed(("a", "Rain"), ("c", "Snow"))
    second = await reread(first, feed=url, select="[0].title")
    assert second.data == "Snow" and second.fingerprint
    for after, expression in ((first, "[?title=='Hail']"), (second, "[0].title")):
        nothing_new = await reread(after, feed=url, select=expression)
        assert (nothing_new.data, nothing_new.fingerprint) == ([], None)


async def test_a_secret_in_a_page_that_is_not_sent_again_is_no_change(tool_env, site):
    source = UrlSource(url=site.page(b'{"pass":"open-sesame-42"}', headers={"ETag": '"1"'}))
    first = await reader.read(source, tool_env, "r1", reader.SourceHistory())
    site.page(status=304)
    kept = reader.SourceHistory(run_masker(tool_env).data(first.memory), None, first.fingerprint)
    assert (await reader.read(source, tool_env, "r2", kept)).fingerprint == first.fingerprint


async def test_a_plugin_may_return_data(reread, refusal, tool_env):
    (folder := tool_env.settings.profile_folder / "plugins").mkdir(parents=True)
    (folder / "rows.py").write_text(
        "def register(plugin):\n"
        "    plugin.source('rows', lambda: [{'id': 7}])\n"
        "    plugin.source('odd', lambda: [{1}])\n"
        "    plugin.source('echo', lambda memory: memory)\n"
    )
    assert (await reread(plugin="rows", select="[0].id")).data == 7
    assert "not JSON" in str(await refusal(plugin="odd"))
    assert (await reread(plugin="echo", options={"memory": "2 GB"})).text == "2 GB"
