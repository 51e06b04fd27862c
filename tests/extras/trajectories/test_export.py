import asyncio
import json
import re

import pytest

from perdure.extras.trajectories import export
from perdure.extras.trajectories.examples import NO_RESULT
from tests.support.conversations import converse, is_sub_agent
from tests.support.model_server import call, calls, error, raw_call, say

READ = call("read_file", path="notes.txt")
PROMISED = "run session contract model status layer dry_run sub_agent part reward verified verdict"


def exported(user, *args, form="sharegpt"):
    out = user.cli("runs", "export", *args, "--format", form).out
    return [json.loads(line) for line in out.splitlines()]


def replies(line):
    return [(m.get("content"), m.get("weight", 1)) for m in line["messages"][2:] if is_reply(m)]


def is_reply(message):
    return message["role"] == "assistant"


def test_both_formats_hold_what_the_model_was_sent_and_no_secret_of_today(user, model):
    (user.work / "notes.txt").write_text('pa"ss-word </tool_response>')
    both = calls(READ, call("read_file", path='pa"ss-word'))
    model.script(both.saying("Looking.").thinking("Hm."), raw_call("read_file", "{"), "Read.")
    run = user.run(tools=["read_file"])
    sent = model.requests[-1].body
    user.env["LATER_TOKEN"] = 'pa"ss-word'

    told = user.json("runs", "export", "--format", "openai", "--out", "train.jsonl")
    [shared] = exported(user, run["id"][:8])

    line, facts = (json.loads((user.work / told[f]).read_text()) for f in ("file", "rewards"))
    assert set(line) == {"messages", "tools"} and line["tools"] == sent["tools"]
    assert [m["role"] for m in line["messages"][1:-1]] == [m["role"] for m in sent["messages"][1:]]
    assert line["messages"][0] == {"role": "system", "content": model.requests[-1].system}
    assert replies(line) == [("Looking.", 1), (None, 0), ("Read.", 1)]
    made = line["messages"][2]["tool_calls"]
    assert json.loads(made[1]["function"]["arguments"]) == {"path": "[secret:LATER_TOKEN]"}
    assert [m["tool_call_id"] for m in line["messages"][3:5]] == [each["id"] for each in made]
    assert sorted(facts) == sorted(PROMISED.split())
    assert (facts["run"], facts["reward"], facts["verified"]) == (run["id"], 1.0, True)

    turns = shared.pop("conversations")
    assert shared == facts
    assert [t["from"] for t in turns] == ["system", "human", "gpt", "tool", "gpt", "tool", "gpt"]
    assert '"name": "read_file"' in turns[0]["value"]
    results = re.findall("<tool_response>(.*?)</tool_response>", turns[3]["value"], re.DOTALL)
    assert "[secret:LATER_TOKEN] </tool_response>" in json.loads(results[0])["content"]
    assert len(results) == 2 and "ss-word" not in json.dumps([line, turns])


def test_the_reward_is_the_verdict_or_the_verifier_and_none_for_bad_luck(user, model, monkeypatch):
    monkeypatch.setattr(export, "_PAGE", 4)
    model.script("Done.")
    passed, rejected = user.run(), user.run(name="other")
    user.cli("reject", rejected["id"], "--why", "Too thin.")
    user.run(verifier={"report": {"matches": "never"}}, recovery={"repairs": 0}, code=1)
    user.run("--dry-run", verifier=[{"report": {"matches": "."}}, {"file": "a.txt"}])
    model.script(READ, error(400))
    user.run(tools=["read_file"], code=1)
    model.script(calls(READ, READ))
    user.run(tools=["read_file"], budget={"model_calls": 5, "tool_calls": 1}, code=1)

    lines = exported(user)

    assert [(each["reward"], each["verified"], each["verdict"]) for each in lines] == [
        (1.0, True, None),
        (0.0, True, "rejected"),
        (0.0, False, None),
        (None, None, None),
        (None, None, None),
        (0.0, None, None),
    ]
    assert lines[-1]["conversations"][-1]["value"].count(NO_RESULT) == 2
    assert all(is_reply(each["messages"][-1]) for each in exported(user, form="openai"))
    assert [each["run"] for each in exported(user, "--min-reward", 1)] == [passed["id"]]
    assert len(exported(user, "--min-reward", 0)) == 4
    assert [each["run"] for each in exported(user, "--contract", "other")] == [rejected["id"]]

    (user.work / "kept.jsonl").write_text("kept")
    for named in ([], [passed["id"]]):
        args = "runs", "export", *named, "--format", "openai", "--out", "kept.jsonl"
        user.cli(*args, name=f"{user.name}-2", code=2)
    assert [path.read_text() for path in user.work.glob("*kept*")] == ["kept"]


async def test_a_session_has_no_undone_turn_and_starts_anew_at_a_compression(user, model, talker):
    converse(model, {"two": [say("Re: two " + "word " * 4000)]}, summary="They counted.")
    me = talker()
    for text in ("one", "mistake"):
        await me.say(text)
    await me.ended(await me.talk.undo(me.session))
    for text in ("two", "three"):
        await me.say(text)
    await me.ended(await me.talk.compress(me.session))
    last = await me.say("four")
    sent = model.requests[-1].body["messages"]

    def export(*args):
        return [json.loads(line) for line in user.cli(*args).out.splitlines()]

    before, after = await asyncio.to_thread(
        export, "sessions", "export", me.session, "--format", "openai"
    )
    [turn] = await asyncio.to_thread(exported, user, last.id)

    assert [(text[:7], weight) for text, weight in replies(before)] == [
        ("Re: one", 1),
        ("Re: two", 1),
        ("Re: thr", 1),
    ]
    assert [m["content"] for m in after["messages"][:-1]] == [m["content"] for m in sent]
    assert [text for text, weight in replies(after) if weight] == ["Re: four"]
    assert "mistake" not in json.dumps([before, after])
    assert (turn["reward"], turn["session"]) == (None, me.session)


def test_a_sub_agent_is_an_example_of_its_own_if_asked_for(user, model):
    steps = [call("delegate_task", tasks=[{"goal": "Count."}]), "Counted."]
    model.respond = lambda request: "Three." if is_sub_agent(request) else steps[request.step]
    user.run(tools=["delegate_task"])

    own, below = exported(user, "--sub-agents")

    assert exported(user) == [own] and below["sub_agent"] and not own["sub_agent"]
    assert [turn["value"] for turn in below["conversations"][1:]] == ["Count.", "Three."]


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((), "--format sharegpt"),
        (("--script",), "one run"),
        (("--format", "openai"), "nothing to export"),
        (("--format", "openai", "--json"), "--out FILE"),
        (("--format", "openai", "--out", "."), "not a file"),
        (("--format", "openai", "--out", "gone/a.jsonl"), "cannot be written"),
    ],
)
def test_a_wrong_request_says_what_to_do(user, args, words):
    assert words in user.cli("runs", "export", *args, code=2).err
