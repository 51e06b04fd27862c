"""What people are told of a run, in lists, notices and the terminal."""

import pytest

from perdure.core.errors import Layer
from tests.support.conversations import is_sub_agent
from tests.support.model_server import call, error, say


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


@pytest.mark.parametrize("report", ["All checked.", '{"checked": "all"}'])
def test_a_failed_sub_agent_is_counted_whatever_its_sender_says(user, receiver, report):
    def respond(request):
        if is_sub_agent(request):
            return error(400, "Refused.") if "shop 2" in request.text else "It is fine."
        tasks = [{"goal": f"Check shop {number}."} for number in range(3)]
        return report if request.tool_results else call("delegate_task", tasks=tasks)

    user.model.respond = respond
    consumer = {"name": "reader", "decides": "x", "deliver": f"webhook:http://{receiver.host}/"}
    run = user.run(tools="delegate_task", consumer=consumer)
    note, [item], sent = run["reason"], user.json("inbox"), receiver.received[0].json["data"]

    assert note.startswith('Incomplete: 2 of 3 sub-agents finished.\n- "Check shop 2." failed: ')
    assert run["status"] == "succeeded"
    assert run["summary"] == "job succeeded in part: 2 of 3 sub-agents finished."
    assert run["report"] == sent["text"] == item["report"]
    if report.startswith("{"):
        assert (run["report"], sent["incomplete"], item["notices"]) == (report, note, [note])
    else:
        assert (run["report"], item["notices"]) == (f"{report}\n\n{note}", [])


def test_one_feeds_news_is_enough_and_a_feed_that_is_down_is_named(user, tickets):
    def run(**entries):
        for name, titles in entries.items():
            items = "".join(f"<item><title>{title}</title></item>" for title in titles)
            feed = f'<rss version="2.0"><channel><title>News</title>{items}</channel></rss>'
            tickets.fail(f"GET /{name}", 200, body=feed.encode())
        tickets.fail("GET /c", 404)
        feeds = [{"feed": f"{tickets.url}/{name}", "required": False} for name in "abc"]
        absent = {"file": "notes.md", "required": False}
        return user.run(sources=[*feeds, absent], trigger={"when": "changed"})

    user.model.script("The news.")
    run(a="1", b="1")
    report, quiet = run(a="1", b="12")["report"], run(a="1", b="12")

    assert report.startswith("The news.\n\nIncomplete: ") and f"{tickets.url}/c failed" in report
    assert "notes.md" not in report
    assert quiet["status"] == "skipped" and f"{tickets.url}/c" in quiet["summary"]


def test_a_watcher_whose_optional_sources_are_all_down_says_so_once(user):
    (user.work / "up").touch()
    sources = [{"command": f"cat up && echo {name}", "required": False} for name in "ab"]
    user.model.script("The news.")
    user.apply(sources=sources, trigger={"every": "1h", "when": "changed"})
    user.trigger()
    (user.work / "up").unlink()
    first, second = user.trigger(), user.trigger()
    (user.work / "up").touch()
    back = user.trigger()

    told = {item["id"]: item for item in user.json("inbox")}
    assert [run["status"] for run in (first, second, back)] == ["skipped"] * 3
    assert [run["id"] in told for run in (first, second, back)] == [True, False, True]
    assert "2 of 2 sources could not be read" in str(told[first["id"]])
