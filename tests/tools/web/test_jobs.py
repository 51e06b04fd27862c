"""The web tools in contracts, conversations and drafted jobs."""

import pytest

from perdure.client.schedules.contract_draft import ContractDraft, TurnSettings, contract_from
from perdure.tools.base import ToolError
from perdure.tools.browser.tools import Navigate
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.tools.web.site import Site, place_in


def test_a_run_fetches_from_its_hosts_and_reads_on_in_a_long_text(user, site):
    url = site.put("/log", "".join(f"line {n}\n" for n in range(9000)), "text/plain")
    with Site() as other:
        user.model.script(
            call("web_fetch", url=url),
            call("read_output", name="result-1-1", offset=40_000),
            call("web_fetch", url=other.url),
            "Done.",
        )
        run = user.run(tools=["web_fetch"], sources=[{"host": site.host}])
    first, later, refused = user.told()
    assert "line 0\n" in first and "line 4500\n" not in first and "line 4500\n" in later
    assert "not a host of this contract" in refused and other.connections == 0
    assert run["effects"] == []


async def test_a_conversation_reaches_a_private_host_once_the_settings_name_it(user, talker, site):
    url = site.put("/a", "Hello", "text/plain")
    converse(user.model, {"Look": [call("web_fetch", url=url)]})
    await talker().say("Look")
    assert "no public address" in user.told()[0] and site.connections == 0
    await talker(web={"private_hosts": [site.host]}).say("Look")
    assert "Hello" in user.told()[0]


@pytest.mark.parametrize(
    ("fields", "code", "said"),
    [
        ({"tools": ["web"]}, 0, "reaches only the hosts under `sources`"),
        ({"sources": [{"host": "a.test"}]}, 0, "No tool of this contract uses"),
        ({"sources": [{"host": "a.*.test"}]}, 2, "cannot be a host"),
        (
            {"sources": [{"host": "a.test"}], "trigger": {"every": "1h", "when": "changed"}},
            2,
            "never see a change",
        ),
    ],
)
def test_validate_says_when_hosts_and_tools_do_not_fit(user, fields, code, said):
    told = user.cli("validate", user.contract(**fields), code=code)
    assert said in told.out + told.err


def test_a_drafted_job_has_no_host_that_the_session_lacked(tmp_path):
    tool_env = place_in(tmp_path, config="web: {private_hosts: ['nas:80']}")

    def sources(*hosts):
        draft = ContractDraft(
            name="a", outcome="A.", instructions="B.", tools=["web_fetch"], hosts=hosts
        )
        terms = TurnSettings(tool_env.contract, ["web_fetch"], "", "ollama/qwen3")
        return [each["host"] for each in contract_from(draft, terms, tool_env.settings)["sources"]]

    assert sources("https://A.test/x", "*.b.test", "nas:80") == ["a.test", "*.b.test", "nas:80"]
    for private in ("localhost", "nas", "10.0.0.1", "[::1]:80"):
        with pytest.raises(ToolError, match="private_hosts"):
            sources(private)
    with pytest.raises(ToolError, match="needs `hosts`"):
        sources()


def test_the_browser_says_what_it_lacks(tmp_path):
    tool_env = place_in(tmp_path, config="browser: {program: no-such-chromium}")
    assert "`browser.program` is no-such-chromium" in Navigate().unavailable(tool_env.settings)
