"""What the API keeps in the store, on both kinds of database."""

import pytest

from perdure.client.runs import idempotency
from perdure.core.clock import now
from perdure.core.messages import Message
from perdure.sessions import resent_history, threads
from perdure.sessions.threads import ResentHistory
from perdure.store import runs
from perdure.store.paging import Cursor
from perdure.store.tables import SessionRow
from tests.support.books import race


def test_pages_lose_no_run_of_the_same_instant(books):
    made, instant = [books.start().id for _ in range(5)], now()
    books.write(lambda db: [setattr(runs.lock(db, each), "created_at", instant) for each in made])
    listed, after = [], None
    while page := books.read(runs.newest, "owner", limit=2, after=after):
        listed += [run.id for run in page]
        after = Cursor(page[-1].created_at, page[-1].id)
    assert listed == sorted(made, reverse=True)


def test_of_two_requests_with_one_key_one_wins(store):
    def claim(principal, request):
        return lambda: store.write_now(idempotency._claim, (principal, "key"), request)

    *rivals, unrelated = race(claim("ann", "a"), claim("ann", "b"), claim("bob", "c"))
    assert ({type(each) for each in rivals}, unrelated) == (
        {type(None), idempotency.KeyReused},
        None,
    )


@pytest.mark.parametrize("stranger", [("bob", "default"), ("ann", "work")])
def test_a_history_leads_only_to_its_owners_session(store, stranger):
    owner, first = ("ann", "default"), ResentHistory([Message.user("Hi")])
    reply = Message.user("Hello.").model_copy(update={"role": "assistant"})
    second = ResentHistory([*first.messages, reply, Message.user("More")])

    def answer(db):
        session = SessionRow(
            id="s", principal="ann", profile="default", transcript_id="t", workspace=""
        )
        thread = resent_history.seed(db, session, [])
        thread.history, thread.is_answered = first.answered_with("Hello.\n"), True

    store.write_now(answer)
    thread, new_messages = store.read_now(threads.continued, owner, second)
    assert (thread.session_id, new_messages) == ("s", 1)
    assert store.read_now(threads.continued, stranger, second) is None
    store.write_now(threads.forget, "s")
    assert store.read_now(threads.continued, owner, second) is None
