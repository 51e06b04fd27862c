"""What an outage does to the deadlines of an open run. On both databases."""

from datetime import timedelta

import pytest

from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import OWNER
from perdure.effects import approvals, deadlines, ledger
from perdure.store import outages
from perdure.store.tables import ApprovalRow

DAY = timedelta(days=1)


def pass_a_day(books, *, was_suspended=False):
    start = now()
    outage = outages.Outage("", start, start + DAY)
    books.write(deadlines.postpone, outage, was_suspended=was_suspended)


def approve(books, effect):
    books.write(approvals.answer, OWNER, effect.approval_id, approved=True, reason=None)


def test_a_wait_for_an_answer_gets_longer_and_an_earlier_yes_does_not(books):
    job = books.start(authority={"ask": ["send"]})
    (_, pending), (_, approved) = job.ask_for(to="a"), job.ask_for(to="b")
    approve(books, approved)
    before = [books.approval(each).expires_at for each in (pending, approved)]
    pass_a_day(books)

    assert books.approval(pending).expires_at == before[0] + DAY
    assert books.approval(approved).expires_at == before[1]


def test_an_answer_is_taken_while_the_service_is_down_if_it_was_in_time_when_that_began(books):
    def expire(db, effect, days_ago):
        db.get_one(ApprovalRow, effect.approval_id).expires_at = now() - days_ago * DAY

    job = books.start(authority={"ask": ["send"]})
    (_, late), (_, in_time) = job.ask_for(to="a"), job.ask_for(to="b")
    books.write(expire, late, 3)
    books.write(expire, in_time, 1)
    stopped = now() - 2 * DAY
    books.write(outages.record_uptime, "", stopped - 2 * DAY, stopped)

    with pytest.raises(UsageError, match="has expired"):
        approve(books, late)
    approve(books, in_time)
    books.write(deadlines.postpone, outages.Outage("", stopped, now()), was_suspended=False)
    assert books.approval(in_time).expires_at > now()


def test_a_wait_for_a_ruling_gets_longer(books):
    _, claim = books.start().ask_for()
    doubt = books.write(ledger.doubt, claim, "No answer.", DAY)
    pass_a_day(books)

    assert books.effect(doubt).deadline == doubt.deadline + DAY


@pytest.mark.parametrize(("was_suspended", "added"), [(True, DAY), (False, timedelta())])
def test_a_claim_lasts_longer_only_if_its_call_slept_with_the_worker(books, was_suspended, added):
    _, claim = books.start().ask_for()
    pass_a_day(books, was_suspended=was_suspended)

    assert books.effect(claim).deadline == claim.deadline + added
