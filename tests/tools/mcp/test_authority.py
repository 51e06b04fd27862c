"""What is refused or revoked by a toolset's name stays so, whatever comes to bear that name."""

import pytest

from perdure.client.sessions.chat_contract import tools_of
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from tests.support.conversations import converse, make_profile
from tests.support.model_replies import call
from tests.support.user import states

POST = [{"s__post": {"title": "a"}}]


def test_a_toolset_may_name_later_ones_and_no_plugin_takes_its_name(user, served):
    toolsets = {"risky": ["outward", "risky"], "outward": ["s"]}
    profile = make_profile(user, mcp={"s": served.config}, toolsets=toolsets)
    (folder := user.home.path / "profiles" / profile / "plugins").mkdir()
    (folder / "outward.py").write_text("def register(plugin): pass")

    authority = {"alone": "s", "refuse": "risky"}
    run = user.run(profile=profile, steps=POST, authority=authority, code=1)

    assert states(run) == [("s__post", "denied")] and served.calls() == []


@pytest.mark.parametrize(
    ("config", "told"),
    [
        ({"toolsets": {"web": ["patch"]}}, "is taken"),
        ({"toolsets": {"x": ["pacth"]}, "chat": {"authority": {"refuse": "x"}}}, "`patch`"),
    ],
)
def test_a_toolset_that_would_mean_something_else_is_refused(user, config, told):
    with pytest.raises(UsageError, match=told):
        tools_of(Settings(user.env, make_profile(user, **config)), user.name)


@pytest.mark.parametrize("name", ["s", "mcp"])
def test_a_revoked_toolset_covers_a_server_that_is_added_later(user, served, name):
    user.cli("grants", "revoke", name)
    job = {"profile": make_profile(user, mcp={"s": served.config}), "authority": {"alone": "s"}}

    assert user.run(**job, steps=POST, code=1)["failure"]["layer"] == "authority"

    user.cli("--profile", job["profile"], "grants", "add", name)
    assert states(user.run(**job, steps=POST)) == [("s__post", "done")]


def test_a_change_of_class_after_apply_is_flagged(user, served):
    profile = make_profile(user, mcp={"s": served.config})
    user.cli("apply", job := user.contract(profile=profile, steps=POST))

    user.cli("--profile", profile, "config", "set", "mcp.s.classes.post", "read")

    assert "s__post" in user.cli("apply", job, "--plan").out
    user.wait(user.json("--profile", profile, "schedules", "trigger", "job")["id"], code=3)
    assert served.calls() == []


def test_no_pattern_allows_a_path_that_climbs(user, served):
    rule = {"tool": "s__post", "when": {"title": "public/*"}}
    steps = [{"s__post": {"title": "public/../private"}}]
    profile = make_profile(user, mcp={"s": served.config})

    run = user.run(profile=profile, steps=steps, authority={"alone": [rule]}, code=3)

    assert states(run) == [("s__post", "awaiting_approval")]


def test_a_pattern_that_no_boolean_matches_is_refused(user):
    rule = {"tool": "patch", "when": {"replace_all": "True"}}
    said = user.cli("validate", user.contract(tools="patch", authority={"refuse": [rule]}), code=2)
    assert "lower case" in said.out + said.err


async def test_a_server_can_be_handed_down_by_its_name(model, talker, served):
    converse(model, {"Go.": [call("delegate_task", tasks=[{"goal": "Look.", "tools": ["s"]}])]})

    await talker(mcp={"s": served.config}).say("Go.")

    assert "s__post" in model.requests[1].tools and "terminal" not in model.requests[1].tools
