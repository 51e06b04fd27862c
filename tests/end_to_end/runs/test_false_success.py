"""Success means that the verifier passed. The model's word is not evidence."""

from tests.support.model_server import Gate, call, say
from tests.support.user import states

QUIET = {"name": "reader", "decides": "Whether to act.", "quiet": True}
NOTHING = call("finish", outcome="nothing_to_report", reason="No change.")


def test_unreadable_sources_fail_the_run_together_before_any_model_call(user):
    user.model.script("Here is a confident brief.")
    run = user.run(sources=[{"file": "gone.md"}, {"command": "echo broken >&2; exit 3"}], code=1)

    assert run["failure"]["layer"] == "source"
    assert "gone.md" in run["failure"]["message"] and "broken" in run["failure"]["message"]
    assert (run["report"], user.model.requests) == (None, [])


def test_the_model_is_told_of_an_optional_source_that_failed(user):
    user.model.script("Done.")
    user.run(sources={"file": "gone.md", "required": False})

    assert "could not be read" in user.model.requests[0].text


def test_a_source_that_is_briefly_down_is_tried_again(user, tickets):
    tickets.fail("GET /tickets", 503)
    user.model.script("Done.")
    user.run(sources={"url": f"{tickets.url}/tickets"})

    assert len(tickets.requests) == 2


def test_when_every_model_call_times_out_the_error_is_never_the_report(user):
    user.env["PERDURE_MODEL"] = "openai/silent"
    user.cli("config", "set", "models.openai/silent.timeout", "1s")
    user.model.script(say("Too late.").held(Gate()))
    run = user.run(budget={"model_calls": 5, "retries": 1}, code=1)

    assert (run["failure"]["layer"], run["report"]) == ("provider", None)
    assert len(user.model.requests) == 2


def test_yesterdays_file_does_not_pass_for_todays(user):
    (user.work / "digest.md").write_text("yesterday")
    user.model.script(call("terminal", command="true"), "I wrote it.", "I really did.")
    run = user.run(
        tools="terminal", authority={"alone": "terminal"}, verifier={"file": "digest.md"}, code=1
    )

    assert (run["failure"]["layer"], run["report"]) == ("verifier", None)
    assert (user.work / "digest.md").read_text() == "yesterday"


def test_the_evidence_goes_back_for_a_repair(user):
    user.model.script(
        call("write_file", path="a.json", content="{}"),
        "Done.",
        call("write_file", path="a.json", content='{"total": 3}'),
        "Mended.",
    )
    check = {"file": "a.json", "schema": {"required": ["total"]}}
    run = user.run(tools="write_file", verifier=[check, {"command": "grep -q 3 a.json"}])

    assert "total" in user.model.requests[2].turns[-1].texts[0]
    assert [check["passed"] for check in run["checks"]] == [False, False, True, True]
    assert run["report"] == "Mended."


def test_a_judge_is_a_separate_call_that_can_fail_the_run(user):
    user.model.script("Trust me.", judge="FAIL\nIt names no commit.")
    run = user.run(verifier={"judge": "Does it name a commit?"}, recovery={"repairs": 0}, code=1)

    assert "It names no commit." in run["failure"]["message"]
    assert [request.is_judge for request in user.model.requests] == [False, True]
    assert run["usage"]["model_calls"] == 2


def test_giving_up_fails_the_run_with_the_reason_and_tells_the_reader(user):
    user.model.script(call("finish", outcome="give_up", reason="The data is for 2019."))
    (user.work / "latest.md").write_text("the last good report")
    run = user.run(consumer=QUIET | {"deliver": "file:latest.md"}, code=1)

    assert run["failure"]["layer"] == "agent"
    assert "The data is for 2019." in (user.work / "latest.failed.md").read_text()
    assert (user.work / "latest.md").read_text() == "the last good report"


def test_a_quiet_run_meets_only_the_checks_marked_always_and_bothers_nobody(user):
    user.model.script(NOTHING)
    run = user.run(
        consumer=QUIET | {"deliver": "file:out.md"},
        verifier=[{"file": "never.md"}, {"command": "true", "always": True}],
    )

    assert (run["status"], run["report"], run["delivery"]) == ("nothing_to_report", None, [])
    assert [check["passed"] for check in run["checks"]] == [None, True]
    assert not (user.work / "out.md").exists()


def test_a_run_cannot_be_quiet_unless_its_reader_allows_it(user):
    user.model.script(NOTHING, "A report after all.")

    assert user.run()["status"] == "succeeded"


def test_a_run_that_changed_something_cannot_be_quiet(user):
    user.model.script(call("write_file", path="a", content="x"), NOTHING, "I wrote a.")
    run = user.run(tools="write_file", consumer=QUIET)

    assert (run["report"], states(run)) == ("I wrote a.", [("write_file", "done")])


def test_a_run_that_could_not_read_a_source_cannot_be_quiet(user):
    user.model.script(NOTHING, "The page is down.")
    run = user.run(sources={"file": "gone", "required": False}, consumer=QUIET)

    assert run["report"] == "The page is down."


def test_a_reply_that_was_cut_off_is_not_the_report(user):
    user.model.script(say("The first half of").stopped("length"), "The whole of it.")

    assert user.run()["report"] == "The whole of it."
