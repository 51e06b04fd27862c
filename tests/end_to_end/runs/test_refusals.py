"""A refusal is paid for, goes to the fallback, and does not stay in a conversation."""

from perdure.providers.base import JUDGE_OPENING
from perdure.store import transcript
from tests.end_to_end.runs.test_fallbacks import CLAUDE, spare
from tests.support.conversations import converse, make_profile
from tests.support.model_server import call, error, say
from tests.support.model_wires import REFUSAL

__all__ = ["spare"]

REFUSED = say("Half a repl").stopped("refused").with_usage(100, 5)


def test_the_fallback_answers_what_the_first_model_refused(user, spare):
    user.model.script(REFUSED)
    spare.script(say("Done.").with_usage(200, 20))
    run = user.run(profile=make_profile(user, fallbacks=CLAUDE))

    usage = run["usage"]
    assert (run["report"], len(user.model.requests)) == ("Done.", 1)
    assert (usage["input_tokens"], usage["output_tokens"], usage["unknown_tokens"]) == (300, 25, 0)
    assert "Half a repl" not in spare.requests[0].text


def test_the_fallback_judges_when_the_first_model_refuses_to(user, spare):
    user.model.respond = lambda r: REFUSED if r.system.startswith(JUDGE_OPENING) else "Done."
    spare.respond = "PASS"
    user.run(profile=make_profile(user, fallbacks=CLAUDE), verifier={"judge": "Good?"})

    assert (len(user.model.requests), len(spare.requests)) == (2, 1)


def test_a_judges_refusal_is_no_verdict_and_shows_its_reason(user):
    user.env = {**user.home.env, **user.model.env("anthropic")}
    user.model.respond = lambda r: REFUSED if r.system.startswith(JUDGE_OPENING) else "Done."
    run = user.run(verifier={"judge": "Good?"}, code=1)

    assert REFUSAL["explanation"] in run["reason"]
    assert (run["failure"]["layer"], len(user.model.requests)) == ("provider", 2)


async def test_a_refused_turn_is_not_sent_again_but_its_effects_are_told(user, model, talker):
    converse(model, {"Forbidden.": [call("write_file", path="a.txt", content="x"), REFUSED]})
    me = talker()
    await me.say("Before.")
    assert (await me.say("Forbidden.")).status == "failed"

    assert (await me.say("After.")).reply == "Re: After."
    sent = model.requests[-1].text
    assert "Before." in sent and "write_file a.txt: done" in sent
    assert "Forbidden." not in sent and "Half a repl" not in sent
    stored = await me.client.store.read(transcript.since, transcript.id_for(me.session), 0)
    assert "Forbidden." in [entry.message.text for entry in stored]


async def test_undo_after_a_refusal_takes_back_the_refused_turn(user, model, talker):
    converse(model, {"Forbidden.": [call("write_file", path="a.txt", content="x"), REFUSED]})
    me = talker()
    await me.say("Before.")
    await me.say("Forbidden.")
    await me.ended(await me.talk.undo(me.session))
    await me.say("After.")

    sent = model.requests[-1].text
    assert not (user.work / "a.txt").exists() and "Before." in sent and "a.txt" not in sent


async def test_a_refused_turn_is_left_out_when_its_fallback_fails_too(model, spare, talker):
    converse(model, {"Forbidden.": [REFUSED]})
    spare.respond = error(402)
    me = talker(fallbacks=CLAUDE)
    assert (await me.say("Forbidden.")).failure.layer == "provider"

    assert (await me.say("After.")).reply == "Re: After."
    assert "Forbidden." not in model.requests[-1].text
