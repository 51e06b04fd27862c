import pytest

from tests.support.model_server import (
    WIRES,
    Gate,
    attempts,
    call,
    calls,
    error,
    overflow,
    raw_call,
    say,
)
from tests.support.user import states
from tests.support.waiting import wait_for


@pytest.mark.parametrize("wire", WIRES)
def test_no_tool_runs_from_a_stream_that_stopped_inside_its_arguments(user, wire):
    user.env = {**user.home.env, **user.model.env(wire)}
    half = call("write_file", path="half.txt", content="x" * 200).cut_off()
    user.model.script(attempts(half, call("write_file", path="whole.txt", content="x")), "Done.")
    run = user.run(tools="write_file")

    assert states(run) == [("write_file", "done")]
    assert not (user.work / "half.txt").exists()


def test_calls_that_share_one_id_are_separate_effects(user):
    writes = [call("write_file", path=name, content=name) for name in "abc"]
    user.model.script(calls(*writes[:2]).with_call_id("0"), writes[2].with_call_id("0"), "Done.")
    user.run(tools="write_file")

    assert [(user.work / name).read_text() for name in "abc"] == ["a", "b", "c"]


def test_a_passing_error_is_retried_a_bounded_number_of_times(user):
    user.model.script(error(503, "Overloaded."))
    run = user.run(budget={"model_calls": 5, "retries": 2}, code=1)

    assert run["failure"]["layer"] == "provider" and "Overloaded." in run["failure"]["message"]
    assert (len(user.model.requests), run["usage"]["usd"]) == (3, 0)


def test_retry_after_sets_the_wait(user):
    user.model.script(attempts(error(429, retry_after=2), "Done."))

    assert "Trying again in 2 s" in user.cli("run", user.contract()).out


@pytest.mark.parametrize("reply", [error(401), error(400), overflow()])
def test_an_error_that_will_not_pass_is_not_retried(user, reply):
    user.model.script(reply)

    assert user.run(code=1)["failure"]["layer"] == "provider"
    assert len(user.model.requests) == 1


def test_the_reader_sees_a_retried_stream_once(user):
    gate = Gate()
    reply = call("read_file", path="job.yaml").saying("A sentence to show.")
    user.model.script(attempts(reply.held(gate, mid_stream=True).cut_off(), reply), "Done.")
    run_id = user.start(tools="read_file")
    wait_for(gate.reached.is_set)
    gate.release()

    assert user.cli("runs", "watch", run_id).out.count("A sentence") == 1


def test_mistakes_get_a_result_that_lets_the_model_correct_itself(user):
    user.model.script(
        call("write_fil", path="a", content="x"),
        call("write_file", file="a"),
        raw_call("write_file", "{not json"),
        call("write_file", path="a", content="x"),
        "Done.",
    )
    run = user.run(tools="write_file")

    invented, wrong, broken, _ = user.told()
    assert "Did you mean `write_file`?" in invented
    assert "`path` is required" in wrong and "JSON" in broken
    assert states(run) == [("write_file", "done")]


def test_a_tool_that_the_contract_does_not_list_does_not_exist(user):
    user.model.script(call("write_file", path="a", content="x"), "Done.")
    user.run(tools="read_file")

    assert "There is no tool" in user.told()[0] and not (user.work / "a").exists()


def test_mistakes_are_bounded(user):
    user.model.respond = lambda request: call(f"invented_{request.step}")

    assert user.run(code=1)["failure"]["layer"] == "agent"
    assert len(user.model.requests) == 5


def test_a_model_that_repeats_itself_is_warned_and_then_stopped(user):
    user.model.respond = call("read_file", path="job.yaml")
    run = user.run(tools="read_file", code=1)

    assert ["keep making this call" in told for told in user.told()] == [False, False, True, True]
    assert run["failure"]["layer"] == "agent"


def test_a_refusal_is_not_a_report(user):
    user.model.script(say("I will not.").stopped("refused"))
    run = user.run(code=1)

    assert (run["failure"]["layer"], run["report"]) == ("agent", None)
