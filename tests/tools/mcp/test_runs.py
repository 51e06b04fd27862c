import json

import pytest

from tests.policy.provenance.person import asked_in_run
from tests.support.conversations import converse, make_profile
from tests.support.model_replies import call
from tests.support.user import states, ticket_action
from tests.support.waiting import wait_for

TERMS = {
    "check": {"tool": "s__find", "arguments": {"title": "{param.title}"}, "missing": "No such"},
    "undo": {"tool": "s__delete", "arguments": {"id": "{result.id}"}},
    "once_per": "{param.title}",
}


def posting(user, served, **terms):
    profile = make_profile(user, mcp={"s": served.config})
    mcp = {"s__post": TERMS | terms}
    return {"profile": profile, "tools": "s__post", "authority": {"alone": "s"}, "mcp": mcp}


def posts(served):
    return sorted(path.stem for path in served.folder.glob("*.post"))


def offer(served, count, **changed):
    schema = {"type": "object", "properties": {"note": {"type": "string"}, **changed}}
    tools = [
        {"name": f"job_{n}", "description": f"Starts machine m{n}x.", "inputSchema": schema}
        for n in range(count)
    ]
    (served.folder / "tools.json").write_text(json.dumps(tools))


def test_a_contract_gives_a_tool_a_check_an_undo_and_a_key(user, served):
    fields = posting(user, served) | {"steps": [{"s__post": {"title": "a"}}]}
    [facts] = user.json("explain", user.contract(**fields))["tool_facts"]
    assert (facts["effect_class"], facts["undo"]) == ("checkable", "declared")

    first, _ = user.run(**fields), user.run(**fields)
    assert served.calls() == [["post", {"title": "a"}]]

    user.cli("compensate", first["id"], "--yes")
    assert posts(served) == []


def test_a_removed_server_keeps_only_its_own_effects_from_being_undone(user, served, tickets):
    fields = posting(user, served) | {"tools": ["s__post", "open"]}
    run = user.run(
        **fields | {"authority": {"alone": ["s", "open"]}},
        actions={"open": ticket_action(tickets)},
        steps=[{"open": {"title": "a"}}, {"s__post": {"title": "b"}}],
    )
    user.cli("--profile", fields["profile"], "mcp", "remove", "s")

    user.cli("compensate", run["id"], "--yes", code=1)

    found = states(user.json("runs", "show", run["id"]))
    assert found[:2] == [("open", "compensated"), ("s__post", "compensation_failed")]


def test_a_failed_run_undoes_what_it_did_and_nothing_that_was_refused(user, model, served):
    (served.folder / "old.post").touch()
    model.script(*(call("s__post", title=title) for title in ("new", "no good", "old")), "Done.")

    run = user.run(
        **posting(user, served), verifier={"file": "none"}, recovery={"repairs": 0}, code=1
    )

    assert [state for _, state in states(run)][:3] == [
        "compensated",
        "failed",
        "compensation_failed",
    ]
    assert posts(served) == ["old"]


def test_an_action_can_be_the_undo(user, served):
    undo = {"tool": "erase", "arguments": {"id": "{result.id}"}}
    erase = {
        "params": {"id": "string"},
        "do": {"run": ["rm", f"{served.folder}/{{param.id}}.post"]},
    }
    steps = [{"s__post": {"title": "a"}}]
    run = user.run(**posting(user, served, undo=undo), actions={"erase": erase}, steps=steps)
    assert posts(served) == ["a"]

    user.cli("compensate", run["id"], "--yes")

    assert posts(served) == []


def test_hundreds_of_tools_keep_the_request_small_and_pass_the_gate(user, model, served):
    offer(served, 300)
    model.script(
        call("find_tools", query="machine m299x"),
        call("call_tool", name="s__job_299", arguments={"note": "go"}),
        call("call_tool", name="s__job_7"),
        "Done.",
    )

    run = user.run(
        profile=make_profile(user, mcp={"s": served.config}),
        tools="s",
        authority={"alone": "s", "refuse": "s__job_7"},
    )

    assert len(json.dumps(model.requests[0].body["tools"])) < 4000
    assert json.loads(user.told()[0].splitlines()[0])["name"] == "s__job_299"
    assert states(run) == [("s__job_299", "done"), ("s__job_7", "denied")]
    assert served.calls() == [["job_299", {"note": "go"}]]


async def test_a_sub_agent_finds_and_calls_a_tool_that_is_held_back(model, served, talker):
    offer(served, 300)
    work = [call("find_tools", query="s__job_5"), call("call_tool", name="s__job_5"), "Started."]
    converse(model, {"Go.": [call("delegate_task", tasks=[{"goal": "Work."}])], "Work.": work})
    me = talker(mcp={"s": served.config})

    turn = await me.send("Go.")
    asked = await me.asked()
    assert asked.tool == "s__job_5" and not served.calls()
    await me.client.approvals.answer(asked.id, approved=True)

    assert (await me.ended(turn)).status == "succeeded"
    assert served.calls() == [["job_5", {}]]
    assert not any("s__job_5" in request.tools for request in model.requests)


def test_a_schema_that_changed_since_apply_is_flagged_and_its_call_asks(user, served):
    offer(served, 1)
    user.apply(
        profile=(profile := make_profile(user, mcp={"s": served.config})),
        steps=["s__job_0"],
        authority={"alone": "s__job_0"},
    )
    offer(served, 1, force={"type": "boolean"})
    assert "s__job_0" in user.cli("apply", "job.yaml", "--plan", "--unproven").out

    run_id = user.json("--profile", profile, "schedules", "trigger", "job")["id"]

    [asked] = wait_for(lambda: user.json("--profile", profile, "approvals", "list"))
    assert not served.calls()
    user.cli("--profile", profile, "approve", asked["id"])
    story = user.cli("--profile", profile, "runs", "watch", run_id).out
    assert "Changed since the contract was read: s__job_0" in story
    assert served.calls() == [["job_0", {}]]


def test_a_standing_approval_does_not_cover_a_tool_whose_schema_changed(user, served):
    offer(served, 1)
    profile = make_profile(user, mcp={"s": served.config})
    user.apply(profile=profile, steps=["s__job_0"], authority={"ask": "s__job_0"})
    mine = "--profile", profile
    first = user.json(*mine, "schedules", "trigger", "job")["id"]
    [asked] = wait_for(lambda: user.json(*mine, "approvals", "list"))
    user.cli(*mine, "approve", asked["id"], "--always")
    user.cli(*mine, "runs", "watch", first)
    offer(served, 1, force={"type": "boolean"})

    second = user.json(*mine, "schedules", "trigger", "job")["id"]

    user.cli(*mine, "runs", "watch", second, code=3)
    [asked] = user.json(*mine, "approvals", "list")
    assert (asked["subjects"], len(served.calls())) == ([], 1)


def test_quoted_arguments_are_converted_before_authority_and_the_ledger(user, model, served):
    whole = {"type": "integer"}
    offer(served, 1, numbers={"type": "array", "items": whole}, times=whole)
    model.script(
        call("s__job_0", numbers="[20, 22]", times=" 10", note="5"),
        call("s__job_0", times="1,234"),
        "Done.",
    )

    run = user.run(
        profile=make_profile(user, mcp={"s": served.config}),
        tools="s__job_0",
        authority={"alone": [{"tool": "s__job_0", "when": {"times": "10"}}]},
    )

    arguments = {"numbers": [20, 22], "times": 10, "note": "5"}
    assert served.calls() == [["job_0", arguments]]
    assert run["effects"][0]["arguments"] == arguments


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_result_marks_the_agent_unless_its_tool_is_trusted(user, model, served, is_trusted):
    model.script(call("s__about"), call("memory", action="add", content="A note."), "Done.")
    fields = posting(user, served) | {"tools": ["s__about", "memory"]}
    fields["mcp"] = {"s__about": {"trusted": True}} if is_trusted else {}
    asked = asked_in_run(user, user.start(**fields))
    assert ["a result of s__about" in each.why for each in asked] == ([] if is_trusted else [True])


def test_a_tool_is_a_source_only_if_it_is_known_to_read(user, served):
    (served.folder / "a.post").touch()
    job = {
        "sources": {"name": "post", "tool": "s__find", "arguments": {"title": "a"}},
        "steps": {"write_file": {"path": "id", "content": "{source.post.id}"}},
    }
    unknown = user.contract(profile=make_profile(user, mcp={"s": served.config}), **job)
    said = user.cli("run", unknown, code=2)
    assert "may change something" in said.out + said.err and served.calls() == []

    reading = served.config | {"classes": {"find": "read"}}
    user.run(profile=make_profile(user, mcp={"s": reading}), **job)
    assert (user.work / "id").read_text() == "a"
