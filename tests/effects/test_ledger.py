import socket
import subprocess
import sys

import pytest

from perdure.core import machine
from perdure.core.errors import RunFailure, UsageError
from perdure.core.ids import OWNER
from perdure.core.states import EffectState as State
from perdure.core.states import RunStatus
from perdure.effects import gate, ledger, lifecycle
from perdure.store.tables import EffectRow
from perdure.tools.base import EffectClass, InvocationResult
from tests.support.books import DAY, Send

SENT = InvocationResult("Sent.", {"id": 1})


@pytest.fixture
def job(books):
    return books.start()


def given_up_on(books, effect):
    return books.write(ledger.failed, effect, "It was cut off.", may_retry=True)


def test_an_effect_is_claimed_once_and_records_what_allowed_it(books, job):
    intent = job.intent()
    claim = books.twice(gate.admit, intent, "first", {"before": "x"}, None)
    assert (claim.state, claim.token, claim.prepared) == (State.STARTED, "first", {"before": "x"})
    assert claim.grant_id and claim.approval_id is None
    assert (claim.deadline - claim.claimed_at).total_seconds() > intent.tool.timeout(intent.call)
    assert books.admit(intent, "second").token == "first"


def test_a_claim_waits_for_one_that_is_being_made(books, job):
    intent = job.intent()
    second = books.overlap(
        lambda db: gate.admit(db, intent, "first", {}, None), lambda: books.admit(intent, "second")
    )
    assert second.token == "first"


@pytest.mark.parametrize(
    ("change", "arguments", "state"),
    [
        (ledger.done, (SENT, {}), State.DONE),
        (ledger.found_done, (SENT, {}), State.DONE),
        (ledger.failed, ("No.",), State.FAILED),
        (ledger.unknown, ("No answer.",), State.STARTED),
        (ledger.doubt, ("No answer.", DAY), State.IN_DOUBT),
    ],
)
def test_a_report_made_twice_counts_once_and_allows_no_new_claim(
    books, job, change, arguments, state
):
    intent, claim = job.ask_for()
    assert books.twice(change, claim, *arguments).state is state
    again = books.admit(intent)
    assert (again.state, again.token, again.duplicate) == (state, claim.token, None)


def test_what_certainly_did_not_happen_can_be_claimed_again(books, job):
    intent, first = job.ask_for()
    assert (
        books.twice(
            ledger.failed, first, "Busy.", may_retry=True, failed_attempt=True
        ).failed_attempts
        == 1
    )
    second = books.admit(intent, "second")
    assert (second.state, second.token, second.may_retry) == (State.STARTED, "second", False)


@pytest.mark.parametrize("since", ["overtaken", "done"])
def test_bad_news_that_comes_late_changes_nothing(books, job, since):
    intent, first = job.ask_for()
    if since == "done":
        books.done(first)
    else:
        given_up_on(books, first)
        books.admit(intent)
    before = books.rows()
    given_up_on(books, first)
    books.write(ledger.unknown, first, "No answer.")
    books.write(ledger.abandon, first, "Its file changed.")
    books.write(ledger.withdraw, first)
    books.doubt(first)
    assert books.rows() == before


@pytest.mark.parametrize("report", [ledger.done, ledger.found_done])
def test_late_good_news_stops_a_retry_that_has_not_begun(books, job, report):
    intent, first = job.ask_for()
    given_up_on(books, first)
    books.write(report, first, SENT, {})
    effect = books.admit(intent)
    assert (effect.state, effect.token, effect.duplicate) == (State.DONE, first.token, None)


def test_an_overtaken_holder_that_acted_is_reported_and_the_effect_stands(books, job):
    intent, first = job.ask_for()
    given_up_on(books, first)
    second = books.admit(intent)
    books.twice(ledger.done, first, SENT, {})
    effect = given_up_on(books, second)
    assert (effect.state, effect.may_retry, effect.receipt) == (State.DONE, False, SENT.receipt)
    assert job.notes() == [f"send: {effect.duplicate}"]


def test_a_resend_takes_the_claim_over_once_and_is_no_duplicate(books, job):
    intent, first = job.ask_for(Send(EffectClass.KEYED))
    second = books.twice(gate.readmit, intent, first.token, "second")
    assert (second.token, second.claimed_at) == ("second", first.claimed_at)
    assert books.write(gate.readmit, intent, first.token, "third").token == "second"
    assert books.done(first).state is State.DONE
    assert books.done(second).duplicate is None


@pytest.mark.parametrize("report", [ledger.done, ledger.found_done])
def test_late_good_news_ends_a_doubt_and_wakes_the_run(books, job, report):
    _, claim = job.ask_for()
    books.doubt(claim)
    assert (job.run.status, job.run.decisions) == (RunStatus.WAITING, 0)
    assert books.write(report, claim, SENT, {}).state is State.DONE
    assert (job.run.status, job.run.decisions) == (RunStatus.RUNNING, 1)


@pytest.mark.parametrize(("happened", "state"), [(True, State.DONE), (False, State.FAILED)])
def test_a_ruling_wakes_the_run_and_cannot_be_reversed(books, job, happened, state):
    _, claim = job.ask_for()
    books.doubt(claim)
    effect = books.twice(ledger.rule, OWNER, claim.id[:8], happened=happened)
    assert (effect.state, effect.may_retry, effect.ruled_by) == (state, not happened, OWNER)
    assert (job.run.status, job.run.decisions) == (RunStatus.RUNNING, 1)
    with pytest.raises(UsageError, match="only one in doubt"):
        books.rule(claim, happened=not happened)


def test_a_ruling_is_not_accepted_for_a_retry_that_is_done(books, job):
    intent, claim = job.ask_for()
    books.rule(books.doubt(claim), happened=False)
    books.done(books.admit(intent))
    with pytest.raises(UsageError, match="is done"):
        books.rule(claim, happened=False)


@pytest.mark.parametrize("happened", [True, False])
def test_a_ruling_on_one_try_says_nothing_of_the_next(books, job, happened):
    intent, first = job.ask_for()
    books.rule(books.doubt(first), happened=False)
    second = books.doubt(books.admit(intent))
    with pytest.raises(ledger.TriedAgain, match="in doubt again"):
        books.write(ledger.rule, OWNER, first.id, happened=happened, as_of=first.claimed_at)
    ruled = books.write(ledger.rule, OWNER, first.id, happened=happened, as_of=second.claimed_at)
    assert ruled.ruled_happened is happened


def test_a_ruling_that_meets_the_holders_report_gives_way(books, job):
    _, claim = job.ask_for()
    books.doubt(claim)
    with pytest.raises(UsageError, match="is done"):
        books.overlap(
            lambda db: ledger.done(db, claim, SENT, {}), lambda: books.rule(claim, happened=False)
        )


@pytest.mark.parametrize("effect_class", [EffectClass.OPAQUE, EffectClass.KEYED])
@pytest.mark.parametrize("retried", [False, True])
def test_a_late_holder_never_overrides_a_ruling_but_is_reported(books, job, effect_class, retried):
    intent, first = job.ask_for(Send(effect_class))
    books.doubt(first)
    ruled = books.rule(first, happened=False)
    expected = books.admit(intent) if retried else ruled
    effect = books.done(first)
    assert (effect.state, effect.token) == (expected.state, expected.token)
    assert "happened twice" in effect.duplicate


def test_a_doubt_blocks_its_tool_for_that_contract_until_someone_rules(books, job):
    _, claim = job.ask_for()
    books.doubt(claim)
    _, blocked = books.start().ask_for()
    assert blocked.state is State.DENIED
    assert f"perdure effects resolve {claim.id[:8]}" in blocked.reason
    assert books.start(name="other").ask_for()[1].state is State.STARTED
    assert books.start(principal="guest").ask_for()[1].state is State.STARTED
    books.rule(claim, happened=True)
    assert books.start().ask_for()[1].state is State.STARTED


def test_a_sealed_run_refuses_claims_and_still_records_what_was_under_way(books, job):
    under_way, claim = job.ask_for()
    retry, failed = job.ask_for()
    given_up_on(books, failed)
    job.seal()
    for intent in (job.intent(), retry):
        with pytest.raises(RunFailure, match="It was stopped"):
            books.admit(intent)
    books.done(claim)
    assert books.admit(under_way).state is State.DONE


def test_no_claim_slips_past_a_seal_that_is_being_made(books, job):
    with pytest.raises(RunFailure):
        books.overlap(lambda db: lifecycle.seal(db, job.id, RunStatus.CANCELLED), job.ask_for)


def test_a_ruling_after_the_run_has_ended_starts_nothing(books, job):
    _, claim = job.ask_for()
    books.doubt(claim)
    job.seal()
    books.write(lifecycle.close, job.id)
    assert not books.rule(claim, happened=False).may_retry
    assert job.run.status is RunStatus.CANCELLED


def test_an_effect_follows_its_undo_which_can_be_tried_again(books, job):
    intent, claim = job.ask_for()
    books.done(claim)
    job.seal()
    books.write(ledger.failed, books.admit(job.undo(intent, "first")), "It is locked.")
    effect = books.effect(intent)
    assert (effect.state, effect.reason) == (State.COMPENSATION_FAILED, "It is locked.")

    undo = books.doubt(books.admit(job.undo(intent, "second")))
    assert "is in doubt" in books.effect(intent).reason
    books.rule(undo, happened=True)
    assert books.done(claim).state is State.COMPENSATED


def test_two_requests_never_undo_one_effect_twice(books, job):
    intent, claim = job.ask_for()
    books.done(claim)
    first, second = job.undo(intent, "first"), job.undo(intent, "second")
    undo = books.admit(first)
    with pytest.raises(gate.EffectPending):
        books.admit(second)
    books.done(undo)
    with pytest.raises(gate.EffectPending):
        books.admit(second)


def test_a_holder_counts_as_gone_only_if_it_ran_on_this_host():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        here = EffectRow(holder=f"{process.pid}@{socket.gethostname()}/{machine.space()}")
        assert not ledger.holder_is_gone(here)
        process.kill()
    assert ledger.holder_is_gone(here)
    assert not ledger.holder_is_gone(
        EffectRow(holder=f"{process.pid}@{socket.gethostname()}/other")
    )
