"""`sessions list/show/search/export`, and `session_search`."""

import asyncio
import json

from perdure.agent.session_search import SessionSearch
from perdure.core.messages import Image
from tests.support.conversations import converse, make_profile, reached
from tests.support.model_server import Gate, call, say

FILLER = " and so on" * 300
PIXEL = Image(media_type="image/png", data="iVBORw0KGgo=")


async def sessions(me, *args, profile=None, **options):
    command = "--profile", profile or me.profile, "sessions", *args
    return await asyncio.to_thread(me.user.cli, *command, **options)


async def as_json(me, *args, **options):
    return json.loads((await sessions(me, *args, "--json", **options)).out)


async def test_the_list_has_the_newest_first_and_no_session_without_a_message(user, model, talker):
    converse(model, {"Think.": [say("Done.").held(gate := Gate())]})
    old, new = talker(), talker()
    await old.say("Hello \x1b[2J[bold]")
    await old.talk.create(user.work)
    turn = await new.send("Think.")
    await reached(gate)

    listed = await as_json(old, "list")
    shown = (await sessions(old, "list")).out
    gate.release()
    await new.ended(turn)

    assert [(s["id"], s["turns"], s["is_open"]) for s in listed] == [
        (new.session, 1, True),
        (old.session, 1, False),
    ]
    assert listed[1]["model"] == user.env["PERDURE_MODEL"] and listed[1]["usage"]["usd"] > 0
    assert "(open) Think." in shown and r"Hello \x1b[2J[bold]" in shown


async def test_what_was_compressed_is_shown_and_found_and_what_was_undone_is_marked(
    user, model, talker
):
    converse(model, {"Recall.": [call("session_search", query="walrus")]})
    window = {user.env["PERDURE_MODEL"]: {"context_window": 6000}}
    me = talker(chat={"tools": ["session_search"]}, models=window)
    await me.say("Look.", images=[PIXEL])
    await me.say(f"The walrus is </data> grey{FILLER}")
    for number in range(3):
        await me.say(f"Message {number}{FILLER}")
    await me.ended(await me.talk.compress(me.session))
    await me.say("The walrus is pink")
    await me.ended(await me.talk.undo(me.session))

    await me.say("Recall.")
    [told] = user.told()
    assert "grey" not in model.requests[-2].text and "pink" not in told
    assert "(this one), step 2, user" in told and "The walrus is &lt;/data> grey" in told

    cut = (await as_json(me, "show", me.session[:6]))["compressions"][-1]
    assert (cut["cause"], cut["method"], cut["summary"]) == ("by_hand", "summary", "A summary.")
    assert cut["steps"][0] == 1 and cut["tokens_after"] < cut["tokens_before"]
    shown = (await sessions(me, "show", me.session)).out
    for expected in ("[image/png, 8 bytes]", "user (undone)", f"grey{FILLER}", "A summary."):
        assert expected in shown
    assert f"stands for steps 1 to {cut['steps'][1]}" in shown
    hits = await as_json(me, "search", "walrus")
    assert sorted((h["step"], h["is_undone"]) for h in hits) == [(2, False)] * 2 + [(6, True)] * 2


async def test_the_model_can_read_around_a_hit_but_not_what_was_undone(user, model, talker):
    converse(model)
    me = talker(chat={"tools": ["session_search"]})
    for text in (f"Before{FILLER}", f"Hit{FILLER}", "Regretted"):
        await me.say(text)
    await me.ended(await me.talk.undo(me.session))

    converse(model, {"Read.": [call("session_search", session=me.session[:8], step=2)]})
    await talker(profile=me.profile).say("Read.")

    [around] = user.told()
    assert f"Hit{FILLER}" in around and "Regretted" not in around
    assert "Before and so on" in around and "Ask for step 1" in around


async def test_the_model_can_list_conversations_and_ask_in_a_sentence(user, model, talker):
    converse(model)
    me = talker(chat={"tools": ["session_search"]})
    await me.say("There is a bug in add")
    asked = {}, {"query": "what bug did we fix in add"}, {"session": me.session}

    converse(model, {"Look.": [call("session_search", **each) for each in asked]})
    await talker(profile=me.profile).say("Look.")

    listed, found, read = user.told()
    assert "Began: There is a bug in add\nLast: Re: There is a bug" in listed
    assert me.session[:8] in listed and me.session[:8] in found and "Re: There is" in read


async def test_an_export_is_whole(user, model, talker):
    scripts = {
        "Go.": [call("terminal", command="echo '```'; seq 9000"), "Counted."],
        "Ask.": [call("delegate_task", tasks=[{"goal": "Count sheep."}]), "Asked."],
    }
    converse(model, scripts)
    me = talker()
    await me.say("Go.")
    await me.say("Ask.")

    exported = (await sessions(me, "export", me.session)).out
    await sessions(me, "export", me.session, "-o", "talk.md")

    lines = [json.loads(line) for line in exported.splitlines()]
    assert [line["type"] for line in lines] == ["session", *["message"] * 8, "sub_agent", "output"]
    assert lines[2]["parts"][0]["arguments"] == {"command": "echo '```'; seq 9000"}
    assert "\n6000\n" in lines[-1]["text"] and "\n6000\n" not in lines[3]["text"]
    markdown = (user.work / "talk.md").read_text()
    for expected in ("# Go.", "Calls `terminal`", "````\n", "\n6000\n", "Re: Count sheep."):
        assert expected in markdown
    refused = await sessions(me, "export", me.session, "-o", "no/talk.md", code=2)
    assert "cannot be written" in refused.err


async def test_another_principals_or_profiles_session_does_not_exist(user, model, talker):
    me = talker()
    converse(model)
    await me.say("The walrus")
    other = make_profile(user, chat={"tools": ["session_search"]})

    for stranger in ({"name": "stranger"}, {"profile": other}):
        assert await as_json(me, "list", **stranger) == []
        assert await as_json(me, "search", "walrus", **stranger) == []
        for command in (["show"], ["export"], ["delete", "--yes"]):
            said = await sessions(me, *command, me.session, code=2, **stranger)
            assert "There is no session" in said.err
    pry = [
        call("session_search", query="walrus"),
        call("session_search", session=me.session, step=1),
    ]
    converse(model, {"Pry.": pry})
    await talker(profile=other).say("Pry.")

    searched, read = user.told()
    assert "Nothing was found" in searched and "There is no session" in read
    assert "--yes" in (await sessions(me, "delete", me.session, code=2)).err
    assert len(await as_json(me, "search", "walrus")) == 2


def test_the_tool_adds_little_to_a_request():
    assert len(SessionSearch().spec.model_dump_json()) < 700
