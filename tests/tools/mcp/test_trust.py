"""Only a person's yes makes a tool that a server marks read-only run without asking."""

import json

import pytest

from perdure.config.settings import Settings
from tests.support.home import Home
from tests.support.terminal import on_a_terminal
from tests.tools.mcp.server_process import TOKEN


def adding(served):
    return "mcp", "add", "s", "--url", served.url, "--header", f"Authorization: Bearer {TOKEN}"


def mark(served, **is_read_only):
    tools = [
        {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": hint}}
        for name, hint in is_read_only.items()
    ]
    (served.folder / "tools.json").write_text(json.dumps(tools))


def not_asking(me):
    [server] = me.json("mcp", "list")
    return {*server["tools"]} - {*server["asking"]}


def test_with_no_terminal_nothing_is_trusted(me, served):
    said = " ".join(me.cli(*adding(served)).out.split())

    assert "ask for approval: post, find, delete, hang, die." in said
    assert "only read: about." in said and "`perdure mcp trust s --yes`" in said
    me.cli("mcp", "trust", "s")
    assert not_asking(me) == set()


def test_trust_covers_only_the_tools_that_were_marked_and_still_are(me, served):
    mark(served, **{"a.look": True, "edit": False, "peek": True})
    me.cli(*adding(served), "--trust-read-only")
    assert not_asking(me) == {"s__about", "s__a_look", "s__peek"}

    mark(served, **{"a.look": True, "edit": True, "peek": False, "new": True})
    assert not_asking(me) == {"s__about", "s__a_look"}

    me.cli("config", "set", "mcp.s.classes.edit", "opaque")
    assert "s__new" not in me.json("mcp", "trust", "s", "--yes")["asking"]
    assert Settings().config().mcp["s"].read_only == ("about", "a.look", "peek", "new")


@pytest.mark.parametrize(("answer", "trusted"), [("", ()), ("y", ("about",))])
def test_a_person_is_asked_and_the_default_is_no(tmp_path, served, answer, trusted):
    home = Home(tmp_path / "home")

    on_a_terminal(home, adding(served), ("without asking? [y/N]", answer))

    assert Settings(home.env).config().mcp["s"].read_only == trusted
