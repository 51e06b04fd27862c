"""How long a model that fails is tried."""

from contextlib import closing
from dataclasses import replace

import pytest

from perdure.activities.model.retries import RetryContext, decide
from perdure.config.limits import Budget
from perdure.config.settings import Settings
from perdure.providers.base import ErrorClass, ProviderError
from perdure.store import events, runs
from perdure.store.database import Store
from perdure.store.tables import AttemptRow
from tests.support.model_server import attempts, error
from tests.support.ports import reserved_port
from tests.support.waiting import wait_for

JOB = RetryContext(
    Budget(time="30m"), retries_stated=False, is_urgent=False, address_in_doubt=False
)
STATED = replace(JOB, retries_stated=True)
URGENT = replace(JOB, is_urgent=True)
BY_HAND = replace(JOB, address_in_doubt=True)
TEN_MINUTES = [1, 2, 4, 8, 16, 32, *[60] * 8]


def failure(status=None, **options):
    return ProviderError(ErrorClass.RETRY, "No.", status=status, **options)


def waits(context, *errors):
    """The last error repeats until the model is given up."""
    failed = []
    for n in range(100):
        each = errors[min(n, len(errors) - 1)]
        failed.append(AttemptRow(input_tokens=100 * each.maybe_billed, output_tokens=0))
        if (delay := decide(each, failed, context).delay) is None:
            break
        failed[-1].retry_delay = delay
    return [each.retry_delay for each in failed[:-1]]


@pytest.mark.parametrize(
    ("context", "errors", "expected"),
    [
        (JOB, [failure(429)], TEN_MINUTES),
        (JOB, [failure(529)], TEN_MINUTES),
        (JOB, [failure()], TEN_MINUTES),
        (JOB, [failure(429, retry_after=60)], [60] * 10),
        (JOB, [failure(429, retry_after=1200)], [1200]),
        (JOB, [failure(504, maybe_billed=True)], [1, 2, 4]),
        (JOB, [*[failure(503)] * 4, failure(maybe_billed=True)], [1, 2, 4, 8, 1, 2, 4]),
        (replace(JOB, budget=Budget(time="1m")), [failure(503)], [1, 2, 4, 8, 16]),
        (BY_HAND, [failure()], [1, 2, 4]),
        (BY_HAND, [failure(503)], TEN_MINUTES),
        (STATED, [failure(429)], [1, 2, 4]),
        (STATED, [failure(429, retry_after=100)], [100] * 3),
        (URGENT, [failure(503)], [1, 2, 4]),
        (URGENT, [failure(429, retry_after=60)], [60]),
        (URGENT, [failure(429, retry_after=300)], []),
    ],
)
def test_the_waits_between_tries(context, errors, expected):
    assert waits(context, *errors) == expected


def notes(user, run_id):
    with closing(Store.open(Settings(user.env))) as store:
        found = store.read_now(events.after, run_id, 0)
    return [each.data["text"] for each in found if each.kind == events.EventKind.NOTE]


def test_a_job_goes_on_past_the_default_retries_and_can_be_cancelled_while_it_waits(user):
    user.model.script(error(429, "Slow down."))
    run_id = user.start()
    waiting = "Trying again in 8 s. The run waits up to 10 minutes for the rate limit to pass."
    wait_for(lambda: len(user.model.requests) == 4)
    wait_for(lambda: notes(user, run_id)[-1].endswith(waiting))
    user.cli("runs", "cancel", run_id, code=None)

    assert user.wait(run_id, code=1)["status"] == "cancelled"


def test_stating_the_default_retries_is_a_change_that_keeps_proofs_valid(user):
    user.model.script(attempts(error(503), "Done.", error(503), "Done."))
    user.apply()
    unstated = notes(user, user.trigger()["id"])
    change = user.apply(budget={"model_calls": 20, "retries": 3})
    stated = notes(user, user.trigger()["id"])

    assert unstated[0].endswith("for the provider to recover.")
    assert stated[0].endswith("Trying again in 1 s.")
    assert "budget.retries is stated: false" in str(change)
    with closing(Store.open(Settings(user.env))) as store:
        before, after = (store.read_now(runs.with_version, r["id"])[1] for r in user.runs())
    assert (before.body, before.behaviour) == (after.body, after.behaviour)


def test_a_run_by_hand_does_not_wait_for_a_server_that_never_answered(user):
    user.env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{reserved_port()}/v1"
    run_id = user.start()
    [first, *_] = wait_for(lambda: notes(user, run_id))
    user.cli("runs", "cancel", run_id, code=None)

    assert "Could not connect" in first and first.endswith("Trying again in 1 s.")


async def test_a_chat_is_told_of_a_long_wait_and_does_not_sit_through_it(model, talker):
    model.respond = error(429, retry_after=600)
    turn = await talker().say("Hello.")

    assert "The next try could be in 600 s." in turn.reason and len(model.requests) == 1


def test_time_that_runs_out_during_a_wait_names_the_error(user):
    user.model.script(error(429, "Slow down.", retry_after=3))
    run = user.run(budget={"time": "3s"}, code=1)

    assert run["failure"]["layer"] == "budget" and run["reason"].endswith("Slow down.")
