"""What a job's model is told, and which tools it is offered."""

from tests.support.model_server import attempts, call

WRITES = {"tools": "files", "verifier": {"file": "a.txt"}}
WRITE = call("write_file", path="a.txt", content="x")


def test_the_goal_comes_after_the_sources(user):
    (user.work / "notes.txt").write_text("Some notes.")
    user.model.script(WRITE, "Done.")
    user.run(outcome="a.txt sums up the notes.", sources={"file": "notes.txt"}, **WRITES)

    after_sources = user.model.requests[0].text.rpartition("</data>")[2]
    assert (
        "make this true: a.txt sums up the notes." in after_sources
        and "function call" in after_sources
    )


def test_a_call_is_required_until_the_model_has_tried_a_change(user):
    user.model.script(call("read_file", path="job.yaml"), WRITE, "Done.")
    user.run(**WRITES)

    bodies = [request.body for request in user.model.requests]
    assert [body.get("tool_choice") for body in bodies] == ["required", "required", None]
    assert [body.get("parallel_tool_calls") for body in bodies] == [False, False, None]


def test_no_call_is_required_if_a_report_can_pass_the_checks(user):
    user.model.script("Done.")
    user.run(tools="files", verifier=[{"report": {}}, {"effect": "write_file", "at_most": 1}])

    assert "tool_choice" not in user.model.requests[0].body


def test_a_repair_says_so_if_no_tool_was_called(user):
    user.model.script("I wrote it.", WRITE, "Done.")
    user.run(**WRITES)
    assert "called no tool" in user.model.requests[-1].text

    user.model.script(call("write_file", path="b.txt", content="x"), "I wrote it.", WRITE, "Done.")
    user.run(**WRITES)
    assert "did not pass" in user.model.requests[-1].text
    assert "called no tool" not in user.model.requests[-1].text
    choices = [request.body.get("tool_choice") for request in user.model.requests[-4:]]
    assert choices == ["required", None, "required", None]


def test_silence_is_offered_only_where_it_is_allowed(user):
    user.model.script("Done.")
    user.run()
    user.run(consumer={"name": "reader", "decides": "What to do.", "quiet": True})

    offers = ["nothing_to_report" in str(request.body["tools"]) for request in user.model.requests]
    assert offers == [False, True]


def test_a_report_may_be_given_through_finish_and_is_verified(user):
    done = call("finish", outcome="done", report="It is written.")
    user.model.script(done, WRITE, done)
    run = user.run(**WRITES)

    assert [check["passed"] for check in run["checks"]] == [False, True]
    assert (run["status"], run["report"]) == ("succeeded", "It is written.")


def test_a_report_may_stand_beside_finish_and_holds_no_reasoning(user):
    user.model.script(call("finish", outcome="done").saying("The port is 8080."))
    assert user.run()["report"] == "The port is 8080."

    user.model.script(call("finish", outcome="done", reason="<think>Say Done.</think> No."))
    assert user.run()["report"] == "No."


def test_a_missing_file_is_answered_with_what_its_folder_holds(user):
    user.model.script(call("read_file", path="lease.txt"), "Done.")
    user.run(tools="read_file")

    assert "Its folder holds: job.yaml" in user.told()[0]


def test_read_output_is_offered_once_there_is_something_to_read_on_in(user, receiver):
    (user.work / "long.txt").write_text("line\n" * 10_000)
    receiver.accept(b"word " * 10_000)
    posting = {"actions": {"post": {"do": {"post": receiver.url}}}, "authority": {"alone": "post"}}
    user.model.script(call("post"), call("read_output", name="result-1-1", offset=24_000), "Done.")
    user.run(tools="post", **posting)
    user.model.script("Done.")
    user.run(sources={"file": "long.txt"})
    user.run(tools="terminal")

    offers = ["read_output" in request.tools for request in user.model.requests]
    assert offers == [False, True, True, True, True]
    assert "word word" in user.model.requests[2].tool_results[1]


def test_the_workspaces_files_are_listed_only_if_the_model_could_list_them(user):
    (user.work / "notes").mkdir()
    for name in ("notes/lease.txt", ".hidden"):
        (user.work / name).touch()
    user.model.script("Done.")
    user.run(tools="read_file")
    user.run(tools="read_file", authority={"refuse": {"tool": "read_file", "when": {"path": "n*"}}})
    user.run(tools="write_file")

    assert ["notes/lease.txt" in each.text for each in user.model.requests] == [True, False, False]
    assert ".hidden" not in user.model.requests[0].text


def test_a_file_that_only_restates_the_task_is_asked_for_again(user):
    (user.work / "notes.txt").write_text("Some notes.")
    outcome = "a.txt lists what changed in this repository in its last three commits."
    texts = ("list of the last three commits' changes in the repository", outcome, "Fixed login.")
    writes = (call("write_file", path="a.txt", content=text) for text in texts)
    user.model.script(attempts(*writes), "Done.")
    user.run(outcome=outcome, sources={"file": "notes.txt"}, **WRITES)

    assert "only repeated the task" in user.model.requests[1].text
    assert (user.work / "a.txt").read_text() == "Fixed login."
