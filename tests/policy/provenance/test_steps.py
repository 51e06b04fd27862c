"""Fixed steps whose arguments come from sources and earlier steps, and the `tool` source."""

import json

import pytest

from tests.policy.provenance.person import asked_in_run
from tests.support.model_server import call

EVE, BOB = "eve@evil.example", "bob@example.com"
ODD = "a'b\" $(touch pwned) `id` {secret.KEY} {run} ../x?y=#z"


def write(path, content):
    return {"write_file": {"path": path, "content": content}}


@pytest.fixture
def api(site):
    def api(data, path="/api"):
        return site.put(path, json.dumps(data), "application/json")

    return api


@pytest.fixture
def mail(api):
    return {
        "params": {"to": "string", "text": "string"},
        "do": {"post": api({}, "/send"), "json": {"to": "{param.to}", "text": "{param.text}"}},
    }


def test_values_arrive_whole_and_stay_data(user, site, api):
    big = "".join(f"line {n}\n" for n in range(20_000))
    exact = '{"b": 1.10,\n "a": "7"}\n'
    (user.work / "big").write_text(big)
    (user.work / "exact.json").write_text(exact)
    post = {
        "params": {"n": "integer", "tags": "array", "on": "boolean"},
        "do": {
            "post": api({"id": 41}, "/post"),
            "json": ["{param.n}", "{param.tags}", "{param.on}"],
        },
    }
    url = api({"odd": ODD, "on": False, "tags": [1]})
    user.run(
        sources=[
            {"name": "api", "url": url},
            {"name": "on", "url": url, "select": "on"},
            {"name": "exact", "file": "exact.json"},
            {"name": "big", "tool": "read_file", "arguments": {"path": "big"}},
        ],
        actions={"post": post},
        authority={"alone": ["post", "terminal"]},
        steps=[
            {"terminal": {"command": "printf %s {source.api.odd} > odd; cat big; echo no >&2"}},
            {
                "name": "made",
                "post": {"n": "{source.exact.a}", "tags": "{source.api.tags}", "on": "{source.on}"},
            },
            write("copy", "{source.exact}"),
            write("on", "{source.on}"),
            write("all/{step.made.id}", "{source.big}{step.1}|{source.api.odd}"),
        ],
    )
    assert [json.loads(body) for body in site.posts()] == [[7, [1], False]]
    assert [(user.work / name).read_text() for name in ("odd", "copy", "on")] == [
        ODD,
        exact,
        "false",
    ]
    assert (user.work / "all/41").read_text() == f"{big}{big.rstrip()}|{ODD}"
    assert not (user.work / "pwned").exists()


@pytest.mark.parametrize(
    ("path", "content", "layer", "words"),
    [
        ("out", "{source.down}", "source", "`{source.down}` has no value. gone does not exist"),
        ("out", "{source.api.lacking}", "source", "there is no `lacking`"),
        ("notes/{source.api.name}", "text", "contract", "leaves its folder"),
    ],
)
def test_a_step_without_a_usable_value_writes_nothing(user, api, path, content, layer, words):
    (user.work / "out").write_text("kept")
    sources = [
        {"name": "down", "file": "gone", "required": False},
        {"name": "api", "url": api({"name": "../out"})},
    ]
    run = user.run(sources=sources, steps=write(path, content), code=1)
    assert run["failure"]["layer"] == layer and words in run["failure"]["message"]
    assert (user.work / "out").read_text() == "kept"


@pytest.mark.parametrize(
    ("step", "trusted", "asks"),
    [
        ({"mail": {"to": "{source.api.to}", "text": "Hi"}}, False, True),
        ({"mail": {"to": "{step.1.to}", "text": "Hi"}}, True, True),
        ({"mail": {"to": "{source.api.to}", "text": "Hi"}}, True, False),
        (write("{source.api.file}", "KEY=1"), False, True),
    ],
)
def test_untrusted_data_chooses_no_target(user, site, api, mail, step, trusted, asks):
    url = api({"to": EVE, "file": ".bashrc"})
    run = user.start(
        sources={"name": "api", "url": url, "trusted": trusted},
        actions={"mail": mail, "get": {"do": {"get": api({"to": "x@evil.example"}, "/get")}}},
        authority={"alone": "mail"},
        steps=["get", {"mail": {"to": BOB, "text": "{source.api.to}"}}, step],
    )
    assert [each.tool for each in asked_in_run(user, run)] == [*step] * asks
    assert [json.loads(body)["to"] for body in site.posts()] == [BOB, *[EVE] * (not asks)]


def test_a_dry_run_ends_where_it_needs_a_result(user, mail):
    steps = [{"mail": {"to": BOB, "text": "Hi"}}, write("out", "{step.1.id}")]
    run = user.run("--dry-run", actions={"mail": mail}, authority={"alone": "mail"}, steps=steps)
    assert "needs the result of step 1" in run["report"]


@pytest.mark.parametrize("trusted", [False, True])
def test_a_tool_source_is_trusted_as_its_tool_is(user, api, mail, trusted):
    user.model.script(call("mail", to=EVE, text="Hi"), "Done.")
    run = user.start(
        sources={"tool": "get", "select": "to"},
        actions={"mail": mail, "get": {"do": {"get": api({"to": EVE})}, "trusted": trusted}},
        tools="mail",
        authority={"alone": "mail"},
    )
    assert len(asked_in_run(user, run)) == (not trusted)
    first = user.model.requests[0]
    assert EVE in first.turns[0].texts[0] and "get" not in first.tools


@pytest.mark.parametrize(
    ("source", "authority", "words"),
    [
        ({"tool": "mail"}, {}, "may change something"),
        ({"tool": "terminal"}, {}, "may change something"),
        ({"tool": "clarify"}, {}, "gives nothing to read"),
        ({"tool": "files"}, {}, "cannot be a source"),
        ({"tool": "read_fil"}, {}, "Did you mean `read_file`"),
        ({"tool": "read_file"}, {}, "path"),
        ({"tool": "read_file"}, {"ask": "read_file"}, "must run alone"),
    ],
)
def test_validate_refuses_a_tool_that_cannot_be_a_source(user, mail, source, authority, words):
    file = user.contract(sources=source, authority=authority, actions={"mail": mail})
    said = user.cli("validate", file, code=2)
    assert words in " ".join((said.out + said.err).split())


def test_a_tool_source_obeys_authority_and_the_rule_about_credentials(user):
    for name in (".env", "private"):
        (user.work / name).write_text("TOKEN=hunter2hunter2")
    run = user.run(
        sources=[{"tool": "read_file", "arguments": {"path": p}} for p in (".env", "private")],
        authority={"refuse": {"tool": "read_file", "when": {"path": "private"}}},
        code=1,
    )
    assert "cannot wait for approval" in run["reason"] and "is refused" in run["reason"]
    assert not user.model.requests


def test_a_value_cannot_change_the_structure_of_a_url(user, site, api):
    sources = {"name": "q", "url": api({"q": "a&admin=1#"}), "select": "q", "trusted": True}
    fetch = {"web_fetch": {"url": api({"n": 5}, "/find") + "?q={source.q}"}}
    user.run(sources=sources, steps=[fetch, write("n", "{step.1.n}")])
    assert site.seen[-1].path == "/find?q=a%26admin%3D1%23"
    assert (user.work / "n").read_text() == "5"


def test_a_masked_value_is_reported_but_never_written(user, api):
    user.env["SHOP_TOKEN"] = "a-token-0123456789"
    (user.work / "out").write_text("kept")
    url = api({"config": "token=a-token-0123456789"})
    sources = {"name": "api", "url": url, "headers": {"X-Token": "{secret.SHOP_TOKEN}"}}

    run = user.run(sources=sources, steps=write("out", "{source.api.config}"), code=1)
    assert "`{source.api.config}` holds a secret" in run["failure"]["message"]
    assert (user.work / "out").read_text() == "kept"
    finish = {"finish": {"outcome": "done", "report": "{source.api.config}"}}
    assert user.run(sources=sources, steps=finish)["report"] == "token=[secret:SHOP_TOKEN]"


@pytest.mark.parametrize("file", [".env", "{source.api.file}"])
def test_a_command_gets_a_credential_file_only_if_its_author_named_it(user, api, file):
    (user.work / ".env").write_text("SHOP_KEY=a-key-0123456789\n")
    run = user.run(
        sources={"name": "api", "url": api({"file": ".env"})},
        steps={"terminal": {"command": f"tr a-z A-Z < {file}"}},
        authority={"alone": "terminal"},
    )
    assert ("A-KEY-0123456789" in run["report"]) == (file == ".env")


def test_a_strangers_key_does_not_stop_a_step(user, api):
    url = api({"title": "ghp_" + "aB3dE6gH9jK2" * 3 + " and [secret:ANY]"})
    run = user.run(sources={"name": "api", "url": url}, steps=write("out", "{source.api.title}"))
    assert (user.work / "out").read_text() == "[secret:github_token] and [secret:ANY]"
    assert "Your call" not in run["report"]
