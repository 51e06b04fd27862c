import json

import pytest

from perdure.tools.base import ToolError, ToolUnavailable
from perdure.tools.web.search import WebSearch
from tests.tools.web.site import place_in, use

FOUND = {"url": "https://a.test/tea", "title": "Tea &amp; cake"}
SNIPPET = "All about <strong>tea</strong>."
SHOWN = "Tea & cake\nhttps://a.test/tea\nAll about tea.\n</data>"


@pytest.fixture
def search(tmp_path, site, dialled):
    async def search(engine, answer, query="thé & cake", status=200):
        path = "/res/v1/web/search" if engine == "brave" else "/search"
        site.put(path, json.dumps(answer), "application/json", status)
        env = {f"{name}_BASE_URL": f"{site.url}/" for name in ("SEARXNG", "BRAVE", "TAVILY")}
        env |= {"BRAVE_API_KEY": "brave-key", "TAVILY_API_KEY": "tvly-key"}
        tool_env = place_in(tmp_path, env=env, config=f"web: {{search: {engine}}}")
        return (await use(WebSearch(), tool_env, query=query, count=1)).text

    return search


async def test_searxng(site, search):
    results = [FOUND | {"content": SNIPPET, "publishedDate": None}, {"url": "https://b.test"}]
    assert (await search("searxng", {"results": results})).endswith(SHOWN)
    assert site.seen[0].path == "/search?q=th%C3%A9+%26+cake&format=json"


async def test_brave(site, search):
    answer = {"type": "search", "web": {"results": [FOUND | {"description": SNIPPET}]}}
    assert (await search("brave", answer)).endswith(SHOWN)
    assert site.seen[0].path == "/res/v1/web/search?q=th%C3%A9+%26+cake&count=1"
    assert site.seen[0].headers["x-subscription-token"] == "brave-key"
    assert await search("brave", {"type": "search"}) == "Nothing was found."


async def test_tavily(site, search):
    assert (await search("tavily", {"results": [FOUND | {"content": SNIPPET}]})).endswith(SHOWN)
    assert json.loads(site.posts()[0]) == {"query": "thé & cake", "max_results": 1}
    assert site.seen[0].headers["authorization"] == "Bearer tvly-key"


@pytest.mark.parametrize(
    ("engine", "status", "why"),
    [
        ("searxng", 403, "search.formats"),
        ("brave", 401, "Check BRAVE_API_KEY"),
        ("tavily", 432, "its limit"),
        ("tavily", 429, "429"),
        ("searxng", 200, "did not answer as SearXNG does"),
    ],
)
async def test_a_failure_names_its_fix(search, engine, status, why):
    with pytest.raises(ToolError, match=why) as raised:
        await search(engine, [], status=status)
    assert isinstance(raised.value, ToolUnavailable) is (status == 429)


async def test_a_query_that_holds_a_secret_is_not_sent(search, dialled):
    with pytest.raises(ToolError, match="value of a secret"):
        await search("searxng", {}, query="what is tvly-key")
    assert dialled == []


def test_it_is_unavailable_until_a_service_is_set_up(tmp_path):
    def why(**options):
        return WebSearch().unavailable(place_in(tmp_path, **options).settings)

    assert all(word in why() for word in ("SEARXNG_BASE_URL", "TAVILY_API_KEY", "config set"))
    assert why(env={"TAVILY_API_KEY": "k"}) is None
    assert "BRAVE_API_KEY" in why(env={"TAVILY_API_KEY": "k"}, config="web: {search: brave}")
