from datetime import timedelta

import pytest

from perdure.core.states import EffectState as State
from perdure.effects import compensation, gate, ledger
from perdure.tools.base import InvocationResult
from tests.support.books import Send

ONCE = Send(once=True, once_for=3600)


def test_a_second_run_gets_the_first_result_and_owns_nothing(books):
    first = books.done(books.start().ask_for(ONCE)[1], "Queue full.", is_error=True)
    job = books.start()
    _, second = job.ask_for(ONCE)
    assert (second.state, second.token, second.repeat_of) == (State.DONE, None, first.id)
    assert (second.result, second.receipt, second.is_error) == (first.result, first.receipt, True)
    assert books.read(compensation.undoable, job.id) == []


def test_a_key_belongs_to_one_value_contract_and_principal(books):
    books.done(books.start().ask_for(ONCE)[1])
    others = [
        books.start().ask_for(ONCE, to="sales"),
        books.start(name="other").ask_for(ONCE),
        books.start(principal="guest").ask_for(ONCE),
    ]
    assert [effect.state for _, effect in others] == [State.STARTED] * 3


def test_a_key_lapses_after_once_for_and_a_hit_does_not_renew_it(books):
    first = books.done(books.start().ask_for(ONCE)[1])
    books.backdate(first, "claimed_at", timedelta(minutes=30))
    assert books.start().ask_for(ONCE)[1].repeat_of == first.id
    books.backdate(first, "claimed_at", timedelta(minutes=61))
    second = books.done(books.start().ask_for(ONCE)[1])
    assert second.repeat_of is None
    assert books.start().ask_for(ONCE)[1].repeat_of == second.id


def test_of_two_runs_at_once_one_acts_and_the_other_waits(books):
    first, second = books.start().intent(ONCE), books.start().intent(ONCE)
    with pytest.raises(gate.EffectPending):
        books.overlap(lambda db: gate.admit(db, first, "t", {}, None), lambda: books.admit(second))
    assert books.effect(second) is None
    books.write(ledger.failed, books.effect(first), "No.")
    assert books.admit(second).state is State.STARTED


def test_an_undo_starts_a_new_generation_once_it_is_done(books):
    job, waiting = books.start(), books.start().intent(ONCE)
    intent, claim = job.ask_for(ONCE)
    books.done(claim)
    undo = books.admit(job.undo(intent))
    with pytest.raises(gate.EffectPending):
        books.admit(waiting)
    books.done(undo)
    assert books.admit(waiting).state is State.STARTED


def test_an_undo_that_is_being_recorded_is_waited_for(books):
    job, waiting = books.start(), books.start().intent(ONCE)
    intent, claim = job.ask_for(ONCE)
    books.done(claim)
    undo = books.admit(job.undo(intent))

    def end_undo(db):
        ledger.done(db, undo, InvocationResult("Taken back."), {})

    assert books.overlap(end_undo, lambda: books.admit(waiting)).state is State.STARTED


def test_an_undo_that_failed_leaves_the_key_held(books):
    job = books.start()
    intent, claim = job.ask_for(ONCE)
    books.done(claim)
    books.write(ledger.failed, books.admit(job.undo(intent)), "It is locked.")
    assert books.start().ask_for(ONCE)[1].repeat_of == claim.id


@pytest.mark.parametrize("asked_again", [False, True])
def test_a_holder_that_acts_after_its_key_went_to_another_run_is_reported(books, asked_again):
    intent, first = books.start().ask_for(ONCE)
    books.write(ledger.failed, first, "It was cut off.", may_retry=True)
    second = books.done(books.start().ask_for(ONCE)[1])
    if asked_again:
        assert books.admit(intent).repeat_of == second.id
    assert "happened twice" in books.done(first).duplicate
    assert second.duplicate is None
