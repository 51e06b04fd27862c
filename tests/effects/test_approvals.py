from dataclasses import replace

import pytest

from perdure.agent.clarify import Clarify
from perdure.core.errors import RunFailure, UsageError
from perdure.core.ids import OWNER
from perdure.core.states import ApprovalScope, ApprovalState, RunStatus
from perdure.core.states import EffectState as State
from perdure.effects import approvals, gate, ledger, lifecycle
from perdure.policy import grants
from perdure.policy.authority import AuthorityLevel, PolicyDecision
from perdure.store import effects
from perdure.store.tables import ApprovalRow
from perdure.tools.base import EffectClass
from tests.support.books import Send

NAMED = {"ask": ["send"], "approver": "ops", "escalate_to": "security"}


@pytest.fixture
def job(books):
    return books.start(authority={"ask": ["send"]})


def test_a_call_waits_until_it_is_approved_and_the_claim_uses_the_approval(books, job):
    intent = job.intent()
    effect = books.twice(gate.admit, intent, "early", {}, "+ a line")
    assert (effect.state, effect.token) == (State.AWAITING_APPROVAL, None)
    assert (job.run.status, books.approval(effect).preview) == (RunStatus.WAITING, "+ a line")

    books.twice(approvals.answer, OWNER, effect.approval_id[:8], approved=True, reason=None)
    assert (job.run.status, job.run.decisions) == (RunStatus.RUNNING, 1)
    assert books.admit(intent, "first").token == "first"
    assert books.answer(effect)[0].state is ApprovalState.USED
    assert books.admit(intent, "second").token == "first"
    assert job.ask_for()[1].state is State.AWAITING_APPROVAL


def test_a_try_that_certainly_did_nothing_needs_no_second_approval(books, job):
    intent, effect = job.ask_for()
    books.answer(effect)
    books.write(ledger.failed, books.admit(intent), "Busy.", may_retry=True)
    assert books.admit(intent).state is State.STARTED


def test_a_denial_gives_its_reason_and_is_final(books, job):
    intent, effect = job.ask_for()
    books.twice(approvals.answer, OWNER, effect.approval_id, approved=False, reason="Not today.")
    assert (job.run.status, job.run.decisions) == (RunStatus.RUNNING, 1)
    with pytest.raises(UsageError, match="was denied already"):
        books.answer(effect)
    effect = books.admit(intent)
    assert (effect.state, effect.reason) == (State.DENIED, "owner denied this call: Not today.")


def test_of_two_answers_at_once_the_first_stands(books, job):
    _, effect = job.ask_for()
    with pytest.raises(UsageError, match="was given already"):
        books.overlap(
            lambda db: approvals.answer(db, OWNER, effect.approval_id, approved=True, reason=None),
            lambda: books.answer(effect, approved=False),
        )


@pytest.mark.parametrize(
    ("first", "second", "told"),
    [
        ({"reason": "5"}, {"reason": "25"}, 'answered already, by reader: "5"'),
        ({"reason": "5"}, {"approved": False}, 'answered already, by reader: "5"'),
        (
            {"approved": False, "reason": "Too dear."},
            {"approved": False, "reason": "Ask Ann."},
            'denied already, by reader: "Too dear."',
        ),
    ],
)
def test_a_different_second_answer_is_told_who_came_first(books, first, second, told):
    job, question = books.start(authority={"ask": ["clarify"]}), Clarify()
    books.write(grants.record, OWNER, "job", "clarify")
    _, effect = job.ask_for(question, question="How many?", choices=[])
    books.answer(effect, by="reader", **first)
    with pytest.raises(UsageError, match=told):
        books.answer(effect, **second)
    assert books.approval(effect).reason == first["reason"]


def test_a_wider_second_approval_is_not_confirmed_and_dropped(books, job):
    _, effect = job.ask_for()
    books.answer(effect, by="reader")
    with pytest.raises(UsageError, match="by reader, for that call alone"):
        books.write(
            approvals.answer,
            OWNER,
            effect.approval_id,
            approved=True,
            reason=None,
            scope=ApprovalScope.ALWAYS,
        )


def test_a_different_second_ruling_is_told_the_first(books):
    _, effect = books.start().ask_for()
    books.rule(books.doubt(effect), happened=True)
    with pytest.raises(UsageError, match="owner ruled that send happened"):
        books.rule(effect, happened=False)


def tried_in_vain(books, job, preview=None):
    """A call that was approved, and whose first try certainly did nothing."""
    intent = job.intent()
    books.answer(books.write(gate.admit, intent, "early", {}, preview))
    effect = books.write(gate.admit, intent, "first", {}, preview)
    return intent, books.write(ledger.failed, effect, "Busy.", may_retry=True)


def test_a_retry_is_denied_if_its_diff_has_changed(books, job):
    intent, _ = tried_in_vain(books, job, "+ a line")
    effect = books.write(gate.admit, intent, "second", {}, "- your work\n+ a line")
    assert effect.state is State.DENIED
    assert "no longer as shown" in effect.reason


def test_a_retry_is_denied_once_its_approval_has_expired(books, job):
    intent, effect = tried_in_vain(books, job)
    books.backdate(books.approval(effect), "expires_at")
    effect = books.admit(intent)
    assert (effect.state, effect.lacked_authority) == (State.DENIED, True)


async def test_nothing_is_sent_again_under_its_key_once_its_approval_has_expired(books, job):
    intent, effect = job.ask_for(tool := Send(EffectClass.KEYED))
    books.answer(effect)
    books.write(ledger.unknown, books.admit(intent), "No answer came.")
    books.backdate(books.approval(effect), "expires_at")
    books.backdate(effect, "deadline")
    effect = await books.advance(intent)
    assert (effect.state, tool.sent) == (State.IN_DOUBT, [])
    assert "approval expired" in effect.reason


class Previewed(Send):
    shows = None

    async def preview(self, call):
        return self.shows


@pytest.mark.parametrize(
    ("shown", "level"), [("+ a line", AuthorityLevel.ALONE), (None, AuthorityLevel.ASK)]
)
async def test_a_preview_binds_if_it_is_new_or_the_call_no_longer_asks(books, job, shown, level):
    intent = job.intent(tool := Previewed())
    tool.shows = shown
    await books.advance(intent)
    books.answer(books.effect(intent))
    tool.shows = "It cannot be undone."
    effect = await books.advance(replace(intent, decision=PolicyDecision(level, "of its path")))
    assert (effect.state, tool.sent) == (State.DENIED, [])


@pytest.mark.parametrize(("was_shown", "state"), [(True, State.STARTED), (False, State.DENIED)])
def test_an_approval_covers_a_warning_only_if_it_showed_it(books, job, was_shown, state):
    plain = job.intent()
    warned = replace(plain, decision=plain.decision.require_approval("its schema has changed"))
    books.answer(books.admit(warned if was_shown else plain))
    assert books.admit(warned).state is state


def test_an_action_that_an_earlier_release_showed_in_part_can_still_be_approved(books):
    job = books.start(authority={"ask": ["send"]}, actions={"send": {"do": {"post": "http://a/"}}})
    intent = job.intent()
    effect = books.write(gate.admit, intent, "early", {}, "POST http://a/")
    books.write(
        lambda db: setattr(db.get_one(ApprovalRow, effect.approval_id), "asked_because", None)
    )
    books.answer(effect)
    assert books.write(gate.admit, intent, "t", {}, "POST http://a/\nA: b").state is State.STARTED


def test_a_run_waits_until_every_answer_is_in(books, job):
    first, second = job.ask_for()[1], job.ask_for()[1]
    books.answer(first)
    assert (job.run.status, job.run.decisions) == (RunStatus.WAITING, 1)
    books.answer(second)
    assert (job.run.status, job.run.decisions) == (RunStatus.RUNNING, 2)


@pytest.mark.parametrize("tried_before", [False, True])
def test_an_approval_covers_only_the_arguments_that_were_shown(books, job, tried_before):
    intent, effect = job.ask_for(to="ops")
    books.answer(effect)
    if tried_before:
        books.write(ledger.failed, books.admit(intent), "Busy.", may_retry=True)
    effect = books.admit(job.intent(effect_id=intent.id, to="everyone"))
    assert effect.state is State.DENIED
    assert "not those that were shown" in effect.reason


@pytest.mark.parametrize(
    ("authority", "approver", "others"),
    [
        ({"ask": ["send"]}, "reader", ["ops"]),
        (NAMED, "ops", [OWNER, "reader", "security"]),
        ({**NAMED, "escalate": ["send"]}, "security", [OWNER, "reader", "ops"]),
    ],
)
def test_only_the_approver_can_answer(books, authority, approver, others):
    _, effect = books.start(authority=authority).ask_for()
    for other in others:
        refusal = f"Only {approver} can" if other == OWNER else "There is no approval"
        with pytest.raises(UsageError, match=refusal):
            books.answer(effect, by=other)
        assert bool(books.read(effects.approvals, other)) == (other == OWNER)
    assert books.answer(effect, by=approver)[0].answered_by == approver


def test_an_ordinary_approval_does_not_cover_a_call_that_has_come_to_need_escalation(books):
    intent, effect = books.start(authority=NAMED).ask_for()
    books.answer(effect, by="ops")
    effect = books.admit(
        replace(intent, decision=PolicyDecision(AuthorityLevel.ESCALATE, "its path has changed"))
    )
    assert effect.state is State.DENIED
    assert "approval of security" in effect.reason


@pytest.mark.parametrize("typed", ["", "%", "\0"])
def test_no_wildcard_answers_an_approval(books, job, typed):
    job.ask_for()
    with pytest.raises(UsageError, match="There is no approval"):
        books.write(approvals.answer, OWNER, typed, approved=True, reason=None)


@pytest.mark.parametrize(("answered", "why"), [(False, "not given"), (True, "not used")])
def test_an_approval_that_expires_denies_the_call(books, job, answered, why):
    intent, effect = job.ask_for()
    if answered:
        books.answer(effect)
    books.backdate(books.approval(effect), "expires_at")
    if not answered:
        with pytest.raises(UsageError, match="has expired"):
            books.answer(effect)
    effect = books.admit(intent)
    assert (effect.state, effect.lacked_authority) == (State.DENIED, True)
    assert why in effect.reason
    assert job.run.status is RunStatus.RUNNING


def test_an_approval_does_not_outlast_the_grant(books, job):
    intent, effect = job.ask_for()
    books.answer(effect)
    books.grant(revoked=True)
    assert books.admit(intent).state is State.DENIED
    assert books.approval(effect).state is ApprovalState.CLOSED


def test_cancelling_the_run_closes_its_approvals(books, job):
    (_, pending), (intent, approved) = job.ask_for(), job.ask_for()
    books.answer(approved)
    books.twice(lifecycle.cancel, job.id, job.contract, "It was cancelled.")
    assert books.read(effects.approvals, OWNER) == []
    assert books.admit(intent).state is State.DISCARDED
    with pytest.raises(UsageError, match="is closed"):
        books.answer(pending)
    with pytest.raises(RunFailure, match="cancelled"):
        job.ask_for()


def test_a_run_is_woken_when_the_approval_that_it_waits_for_is_closed(books, job):
    _, effect = job.ask_for()
    books.twice(ledger.abandon, effect, "Its file changed.")
    assert books.approval(effect).state is ApprovalState.CLOSED
    assert (job.run.status, job.run.decisions) == (RunStatus.RUNNING, 1)


def test_nobody_is_asked_about_a_retry_whose_first_try_turns_out_to_be_done(books):
    job = books.start()
    intent, first = job.ask_for()
    books.write(ledger.failed, first, "It was cut off.", may_retry=True)
    retry = books.admit(
        replace(intent, decision=PolicyDecision(AuthorityLevel.ASK, "the sandbox is gone"))
    )
    books.done(first)
    assert (job.run.status, job.run.decisions) == (RunStatus.RUNNING, 1)
    with pytest.raises(UsageError, match="is closed"):
        books.answer(retry, approved=False)
