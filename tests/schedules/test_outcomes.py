"""What people are told of a run, in lists, notices and the terminal."""

from perdure.core.errors import Layer
from tests.support.model_server import call, say


def test_a_failure_is_told_in_plain_words_in_the_terminal_the_notice_and_the_list(user):
    user.model.script(say("Done."))
    job = user.contract("digest", verifier={"file": "digest.md"}, recovery={"repairs": 0})
    sentence = "digest failed its check: digest.md was not written."

    assert user.cli("run", job, code=1).out.splitlines()[-1] == sentence
    [run] = user.runs()
    assert (run["summary"], run["failure"]["layer"]) == (sentence, "verifier")
    assert user.json("inbox")[0]["notices"][0].splitlines()[0] == sentence
    assert "failed its check" in user.cli("runs", "list").out


def test_every_layer_has_words_of_its_own():
    assert len({layer.phrase for layer in Layer}) == len(Layer)


def test_the_lists_say_what_blocks_a_schedule(user):
    user.model.script(call("write_file", path="a.txt", content="a"))
    user.apply(trigger={"every": "1h"}, tools=["write_file"], authority={"ask": ["write_file"]})
    waiting = user.trigger(code=3)
    blocked = user.trigger()
    why = f"Blocked by run {waiting['id'][:8]}, which waits for reader to approve write_file"

    assert blocked["status"] == "skipped" and blocked["reason"].startswith(why)
    [schedule] = user.json("schedules", "list")
    assert schedule["blocked"] and schedule["reason"].startswith(why)
    assert "Blocked by run" in user.cli("runs", "list").out
    user.cli("runs", "cancel", waiting["id"])
    assert not user.json("schedules", "show", "job")["blocked"]
