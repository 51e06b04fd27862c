"""Each run starts fresh, with what the runs before it have committed."""

import json

import pytest

from tests.support.model_server import call, say
from tests.support.user import User, states, ticket_action

QUIET = {"name": "reader", "decides": "Whether to act.", "quiet": True}
FAILS = {"verifier": {"file": "never"}, "recovery": {"repairs": 0}, "code": 1}


def brief(user):
    return user.model.requests[-1].turns[0].texts[0]


def test_state_commits_only_on_success_and_compensation_takes_it_back(user):
    def run(value, **fields):
        user.model.script(call("set_state", name="count", value=value), "Done.")
        return user.run(state={"count": 0}, **fields)

    run(1)
    assert '{"count": 0}' in brief(user)
    run(2, **FAILS)
    last = run("4")
    assert '{"count": 1}' in brief(user)
    user.cli("compensate", last["id"], "--yes")
    run(5)
    assert '{"count": 1}' in brief(user)


def test_compensating_an_old_run_leaves_a_later_runs_state_alone(user):
    fields = {"state": {"count": 0}, "steps": {"set_state": {"name": "count", "value": 5}}}
    first, _ = user.run(**fields), user.run(**fields)
    user.cli("compensate", first["id"], "--yes")
    user.apply(**fields)

    assert user.json("schedules", "show", "job")["state"] == {"count": 5}


def test_a_run_with_other_inputs_costs_a_job_none_of_its_memory(user):
    for name in "ab":
        (user.work / name).write_text(name)
    fields = {
        "trigger": {"when": "changed"},
        "inputs": {"page": {"default": "a"}},
        "sources": {"file": "{input.page}"},
    }
    user.model.script("Done.")
    ends = [user.run("--input", f"page={page}", **fields)["status"] for page in "aba"]

    assert ends == ["succeeded", "succeeded", "skipped"]


def test_a_dry_run_commits_nothing_and_a_quiet_run_commits_its_state(user):
    user.model.script(call("set_state", name="seen", value=["dry"]), "Done.")
    user.run("--dry-run", state={"seen": []})
    user.model.script(
        call("set_state", name="seen", value=["a"]), call("finish", outcome="nothing_to_report")
    )

    assert user.run(state={"seen": []}, consumer=QUIET)["status"] == "nothing_to_report"
    assert '{"seen": []}' in brief(user) and user.json("inbox") == []
    user.run(state={"seen": []}, consumer=QUIET)
    assert '{"seen": ["a"]}' in brief(user)


def test_a_run_is_told_the_last_failure_and_verdicts_and_never_an_old_transcript(user):
    user.model.script("An old report.")
    user.cli("reject", user.run()["id"], "--why", "Far too long.")
    user.model.script(call("finish", outcome="give_up", reason="The shop was shut."))
    user.run(code=1)
    user.model.script("Short.")
    user.run()

    assert "Far too long." in brief(user) and "The shop was shut." in brief(user)
    assert "An old report." not in user.model.requests[-1].text
    user.run()
    assert "The shop was shut." not in brief(user)


def test_when_changed_calls_no_model_until_a_source_differs_from_the_last_success(user):
    page = user.work / "page.txt"
    page.write_text("sold out")
    fields = {"trigger": {"when": "changed"}, "sources": {"file": "page.txt"}}
    user.model.script("Done.")

    assert [user.run(**fields)["status"] for _ in range(2)] == ["succeeded", "skipped"]
    assert len(user.model.requests) == 1
    page.write_text("available")
    user.model.script(call("finish", outcome="give_up"))
    user.run(**fields, code=1)
    user.model.script("Done.")
    user.cli("reject", user.run(**fields)["id"], "--why", "Wrong date.")
    assert user.run(**fields)["status"] == "succeeded"


def test_a_feed_gives_the_entries_that_no_successful_run_has_seen(user, tickets):
    def run(*entries, **fields):
        items = "".join(f"<item><guid>{e}</guid><title>Story {e}</title></item>" for e in entries)
        feed = f'<rss version="2.0"><channel><title>News</title>{items}</channel></rss>'
        tickets.fail("GET /feed", 200, body=feed.encode(), headers={"Content-Type": "text/xml"})
        return user.run(sources={"feed": f"{tickets.url}/feed", "skip_if": "^$"}, **fields)

    user.model.script("Done.")
    run("a")
    run("a", "b", **FAILS)
    run("a", "b", "c")

    assert [f"Story {entry}" in brief(user) for entry in "abc"] == [False, True, True]
    assert run("b", "c")["status"] == "skipped"


def test_preflight_reports_every_broken_layer_at_once(user, tickets):
    (user.work / "check.sh").write_text("true")
    (user.work / "notes.md").write_text("x")
    user.apply(
        sources=[{"file": "notes.md"}, {"command": "sh check.sh"}],
        actions={"open": ticket_action(tickets)},
        tools="open",
    )
    (user.work / "check.sh").write_text("touch ran")
    (user.work / "notes.md").unlink()
    user.cli("grants", "revoke", "open")
    run = user.trigger(code=1)

    assert run["failure"]["layer"] == "contract" and states(run) == [("open", "denied")]
    for said in ("[contract]", "check.sh changed", "[source]", "notes.md", "[authority]"):
        assert said in run["failure"]["message"]
    assert not (user.work / "ran").exists() and user.model.requests == []


@pytest.mark.parametrize("period", ["per_day", "per_month"])
@pytest.mark.parametrize("cap", [{"tokens": 4000}, {"usd": 0.009}])
def test_a_period_cap_holds_across_runs_and_spares_other_contracts(user, period, cap):
    user.model.script(say("Done.").with_usage(1800, 100))
    budget = {"model_calls": 5, period: cap}
    ends = [user.run(budget=budget, code=None) for _ in range(3)]

    assert [run["status"] for run in ends] == ["succeeded", "succeeded", "failed"]
    assert f"budget.{period}" in ends[-1]["failure"]["message"] and len(user.model.requests) == 2
    user.run(name="another", budget=budget)


def test_the_homes_cap_counts_every_contract(quick_home, model):
    user = User(quick_home, quick_home.work, model)
    user.cli("config", "set", "budget.per_day.tokens", "4000")
    model.script(say("Done.").with_usage(1800, 100))
    user.run(name="a")
    user.run(name="b")

    assert "in config.yaml" in user.run(name="c", code=1)["failure"]["message"]


def test_what_a_watcher_has_seen_outlasts_an_edit_and_its_proof(user):
    (page := user.work / "page.txt").write_text("sold out")
    fields = {"trigger": {"every": "1h", "when": "changed"}, "sources": {"file": "page.txt"}}
    user.model.script("Done.")
    user.apply(**fields)
    user.trigger()

    assert user.run(outcome="Reworded.", **fields)["status"] == "succeeded"
    assert user.trigger()["status"] == "skipped"
    user.cli("apply", "job.yaml")
    assert user.trigger()["status"] == "skipped"
    page.write_text("available")
    assert user.trigger()["status"] == "succeeded"


def test_a_change_that_only_a_run_with_other_inputs_saw_is_still_news(user):
    (page := user.work / "page.txt").write_text("sold out")
    user.apply(
        trigger={"every": "1h", "when": "changed"},
        sources={"file": "page.txt"},
        inputs={"size": {"default": "M"}},
    )
    user.model.script("Done.")
    user.trigger()
    page.write_text("available")
    user.cli("run", "job.yaml", "--input", "size=L")

    assert user.trigger()["status"] == "succeeded"


def test_a_rejected_or_undone_report_is_no_source_and_its_users_are_named(user):
    def research(report):
        user.model.script(report)
        return user.run(name="research")["id"]

    def write(code=0):
        user.model.script("Written.")
        return user.run(name="writer", sources={"contract": "research"}, code=code)

    older, newer = research("Older findings."), research("Wrong findings.")
    first = write()["id"][:8]
    assert f"{first} (writer)" in user.cli("reject", newer, "--why", "Wrong.").out
    second = write()["id"][:8]
    assert "Older findings." in brief(user) and "Wrong findings." not in brief(user)

    said = user.cli("compensate", older, "--yes").out
    assert second in said and first not in said
    assert "rejected or undone" in write(code=1)["reason"]


def test_the_proof_of_a_watchers_edit_alerts_only_if_there_is_news(user):
    (page := user.work / "page.txt").write_text("sold out")
    fields = {
        "trigger": {"every": "1h", "when": "changed"},
        "sources": {"file": "page.txt"},
        "inputs": {"size": {"default": "M"}},
        "consumer": {"name": "reader", "decides": "To buy.", "deliver": "file:out/{run}.md"},
    }

    def alerts():
        return len(list(user.work.glob("out/*")))

    user.model.script("Done.")
    user.apply(**fields)
    user.trigger()
    user.apply("follower", trigger={"after": "job"}, steps={"read_file": {"path": "."}})

    said = user.cli("run", user.contract(outcome="Reworded.", **fields))
    assert "goes to nobody" in said.out + said.err and "send nobody" in brief(user)
    user.cli("apply", "job.yaml")
    assert alerts() == 1 and len(user.json("inbox")) == 1
    assert user.json("runs", "list", "--contract", "follower") == []

    user.run("--input", "size=L", outcome="Reworded.", **fields)
    assert alerts() == 2
    page.write_text("available")
    user.run(outcome="Reworded again.", **fields)
    assert alerts() == 3


def test_only_a_selected_change_calls_the_model_which_is_told_the_difference(user):
    def run(updated, state, **fields):
        door = {"updated": updated, "door": {"state": state, "room": "hall"}}
        (user.work / "door.json").write_text(json.dumps(door))
        user.model.script("Done.")
        source = {"name": "door", "file": "door.json", "select": "door", "skip_if": "updated"}
        return user.run(trigger={"when": "changed"}, sources=source, **fields)["status"]

    assert run(1, "open") == "succeeded" and "has changed" not in brief(user)
    assert run(2, "open") == "skipped" and len(user.model.requests) == 1
    assert run(3, "ajar", **FAILS) == "failed"
    assert run(4, "shut") == "succeeded"
    assert '- state: "open"\n+ state: "shut"' in brief(user) and "hall" in brief(user)


def test_a_report_counts_as_used_by_a_run_that_selects_from_it(user):
    (user.work / "count.json").write_text('{"count": 3}')
    first = user.run(name="count", steps={"read_file": {"path": "count.json"}})
    source = {"name": "n", "contract": "count", "select": "count"}
    second = user.run(sources=source, steps={"write_file": {"path": "n", "content": "{source.n}"}})

    assert (user.work / "n").read_text() == "3"
    rejected = user.json("reject", first["id"], "--why", "Wrong.")
    assert [each["run"] for each in rejected["used_by"]] == [second["id"]]
