import pytest

from perdure.core.clock import now
from perdure.core.ids import OWNER
from perdure.core.states import EffectState as State
from perdure.effects import gate
from perdure.policy import grants
from perdure.tools.base import EffectClass
from tests.support.books import DAY, Send


def may_send(books, **options):
    return books.start(**options).ask_for()[1].state is State.STARTED


def test_a_tool_that_was_never_granted_is_denied(books):
    tool = Send(EffectClass.READ)
    tool.spec = tool.spec.model_copy(update={"name": "look"})
    intent, effect = books.start().ask_for(tool)
    assert not books.read(gate.is_granted, intent)
    assert effect.reason.endswith("To allow it: perdure grants add look --contract job")
    books.twice(grants.grant_new_tools, OWNER, "job", ["look", "look"])
    assert books.read(gate.is_granted, intent)


def test_a_revocation_between_the_request_and_the_claim_stops_the_effect(books):
    intent = books.start().intent()
    effect = books.overlap(
        lambda db: grants.record(db, OWNER, "job", "send", revoked=True),
        lambda: books.admit(intent),
    )
    assert (effect.state, effect.token, effect.grant_id) == (State.DENIED, None, None)
    assert f"revoked at {now():%Y}" in effect.reason


def test_once_a_revocation_returns_every_claim_before_it_can_be_seen(books):
    intent = books.start().intent()

    def revoke_and_look():
        books.grant(revoked=True)
        return books.effect(intent)

    assert books.overlap(lambda db: gate.admit(db, intent, "t", {}, None), revoke_and_look)


def test_a_revocation_stops_a_resend_but_not_an_undo(books):
    job = books.start()
    (intent, claim), (sent, other) = job.ask_for(Send(EffectClass.KEYED)), job.ask_for()
    books.done(other)
    books.grant(revoked=True)
    assert books.write(gate.readmit, intent, claim.token, "second") is None
    assert books.admit(job.undo(sent)).state is State.STARTED


@pytest.mark.parametrize("scope", ["job", None])
def test_a_revocation_stands_over_later_runs_until_the_tool_is_granted_again(books, scope):
    books.grant(scope, revoked=True)
    books.grant(scope, revoked=True)
    assert not may_send(books)
    assert [grant.revoked for grant in books.read(grants.in_force, OWNER)] == [True]
    grant = books.grant(scope)
    assert books.start().ask_for()[1].grant_id == grant.id


def test_a_revocation_reaches_only_its_contract_and_its_principal(books):
    books.grant("job", revoked=True)
    assert may_send(books, name="other")
    books.grant(None, revoked=True)
    assert not may_send(books, name="other")
    assert may_send(books, principal="guest")


def test_the_newest_word_decides_whatever_its_scope(books):
    books.grant("job")
    books.grant(None, revoked=True)
    books.grant("other")
    assert (may_send(books), may_send(books, name="other")) == (False, True)
    in_force = books.read(grants.in_force, OWNER)
    assert [(each.contract, each.revoked) for each in in_force] == [(None, True), ("other", False)]


def test_running_a_contract_does_not_renew_a_grant_that_expired(books):
    books.grant(expires_at=now() + DAY)
    assert may_send(books)
    books.grant(expires_at=now() - DAY)
    _, effect = books.start().ask_for()
    assert effect.state is State.DENIED and "expired at" in effect.reason
