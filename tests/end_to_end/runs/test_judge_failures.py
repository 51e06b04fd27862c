"""A judge that could not answer has not failed the work."""

import pytest

from perdure.activities.context import WorkerContext
from perdure.activities.payloads import StepRef, VerificationRound
from perdure.activities.run.verification import VerificationActivities
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import short
from perdure.store.tables import CheckResultRow
from tests.support.model_server import attempts, call, error, say
from tests.support.user import states, ticket_action

WORK = (call("write_file", path="a.txt", content="x"), "Written.")
JUDGE = {"judge": "Is it good?"}
JOB = {"verifier": JUDGE, "tools": "write_file", "budget": {"model_calls": 9, "retries": 0}}


def times_judged(user):
    return sum(request.is_judge for request in user.model.requests)


@pytest.mark.parametrize("first", ["Let me see.", say("").thinking("Hmm.").stopped("length")])
def test_a_judge_is_asked_again_even_with_no_retries(user, first):
    user.model.script(*WORK, judge=attempts(first, "PASS"))
    assert (user.run(**JOB)["status"], times_judged(user)) == ("succeeded", 2)


@pytest.mark.parametrize(("judge", "asked"), [("Let me see.", 2), (error(503), 1)])
def test_unchecked_work_sends_nothing_and_can_be_undone(user, tickets, judge, asked):
    user.model.script(call("open", title="a"), *WORK, judge=judge)
    run = user.run(
        **JOB | {"tools": ["open", "write_file"]},
        actions={"open": ticket_action(tickets)},
        authority={"after_verify": "open"},
        code=1,
    )

    assert (run["failure"]["layer"], times_judged(user)) == ("provider", asked)
    assert run["reason"].endswith(
        "The work is unchecked. Its staged calls were not sent. It was left in place. "
        f"To undo it: perdure compensate {short(run['id'])}"
    )
    assert (states(run), tickets.requests) == ([("open", "discarded"), ("write_file", "done")], [])
    user.cli("compensate", short(run["id"]), "--yes")
    assert not (user.work / "a.txt").exists()


def test_work_that_failed_another_check_is_not_called_unchecked(user):
    user.model.script(*WORK, judge=error(503))
    run = user.run(**JOB | {"verifier": [{"file": "b.txt"}, JUDGE]}, code=1)

    assert "unchecked" not in run["reason"] and not (user.work / "a.txt").exists()


async def test_tools_that_cannot_be_loaded_do_not_hide_the_last_failed_check(books):
    job = books.start(python="gone.py", recovery={"repairs": 0})
    failed = CheckResultRow(
        run_id=job.id, round=0, position=0, label="file", passed=False, evidence="No."
    )
    books.write(lambda db: db.add(failed))
    new_worker = VerificationActivities(
        WorkerContext(books.tool_env.settings, books.store, dispatch=None)
    )

    with pytest.raises(RunFailure) as caught:
        await new_worker.repair(VerificationRound(StepRef(job.id, job.id, 1), 0))
    assert (caught.value.layer, caught.value.message) == (Layer.VERIFIER, "file: No.")
