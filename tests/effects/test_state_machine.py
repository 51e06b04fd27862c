"""Seeded histories in which real threads race on a real store, checked against a simple model.

Where a race may go either way, a rule accepts just the outcomes of the possible serial orders.
"""

from dataclasses import dataclass, field
from functools import partial

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from perdure.core.errors import RunFailure, UsageError
from perdure.core.ids import random_id
from perdure.core.messages import TokenUsage
from perdure.core.states import EffectState as State
from perdure.core.states import RunStatus
from perdure.effects import gate, ledger, lifecycle
from perdure.policy import budget
from perdure.policy.intent import Intent
from perdure.store import effects, runs
from perdure.store.tables import EffectRow
from tests.support.books import Job, Send, race

TOKENS, MICRO_USD, MODEL_CALLS = 2000, 6000, 4
TERMS = {
    "authority": {"alone": ["send"], "ask": [{"tool": "send", "when": {"to": "everyone"}}]},
    "budget": {"tokens": TOKENS, "usd": MICRO_USD / budget.MICRO, "model_calls": MODEL_CALLS},
}
ONCE = Send(once=True)

picks = st.integers(0, 11)
crowds = st.integers(2, 3)


def cost(input_tokens, output_tokens):
    return input_tokens + 5 * output_tokens


@dataclass
class Account:
    """What a run should hold."""

    job: Job
    sealed: bool = False
    attempts: dict = field(default_factory=dict)
    """Input and output tokens by id: those reserved, until the real ones are known."""
    purposes: set = field(default_factory=set)


@dataclass
class Expected:
    """What an effect's row should hold."""

    account: Account
    intent: Intent
    state: State
    claim: EffectRow | None = None
    may_retry: bool = False
    duplicate: bool = False
    overtaken: list = field(default_factory=list)
    ruled_out: list = field(default_factory=list)

    @property
    def key(self):
        return self.intent.tool.once_per(self.intent.call)


class Ledger(RuleBasedStateMachine):
    def __init__(self, books):
        super().__init__()
        self.books, self.name = books, f"job-{random_id()}"
        self.accounts, self.effects, self.granted = [], [], True

    def open_accounts(self):
        while len(found := [account for account in self.accounts if not account.sealed]) < 2:
            self.accounts.append(Account(self.books.start(name=self.name, **TERMS)))
        return found

    def those(self, *states):
        return [each for each in self.effects if each.state in states]

    def retries(self):
        return [e for e in self.effects if e.may_retry and not e.account.sealed and not e.key]

    def overtaken(self):
        return [each for each in self.effects if each.overtaken or each.ruled_out]

    def allowed(self):
        return self.granted and not self.those(State.IN_DOUBT)

    def claim(self, intents, *rivals):
        """Races claimants and rivals. Returns the claim won, if any, and what each was told."""
        tokens = [random_id() for _ in intents]
        claimants = map(partial, [self.books.admit] * len(intents), intents, tokens)
        told = race(*claimants, *rivals)
        assert not any(isinstance(result, Exception) for result in told[len(intents) :]), told
        pairs = zip(told, tokens, strict=False)
        won = [effect for effect, token in pairs if getattr(effect, "token", None) == token]
        assert len(won) <= 1
        return next(iter(won), None), told[: len(intents)]

    def expect(self, account, intent, state, claim=None):
        self.effects.append(Expected(account, intent, state, claim))

    @rule(pick=picks, crowd=crowds)
    def many_claim_one_effect(self, pick, crowd):
        account = choose(self.open_accounts(), pick)
        intent = account.job.intent()
        claim, told = self.claim([intent] * crowd)
        state = State.STARTED if self.allowed() else State.DENIED
        assert bool(claim) == self.allowed() and states(told) == [state] * crowd
        self.expect(account, intent, state, claim)

    @precondition(allowed)
    @rule(key=st.sampled_from("abc"))
    def two_runs_claim_one_key(self, key):
        accounts = self.open_accounts()
        intents = [account.job.intent(ONCE, to=key) for account in accounts]
        holders = {each.state for each in self.effects if each.key == key and each.claim}
        claim, told = self.claim(intents)
        assert bool(claim) == (not holders & {State.STARTED, State.DONE})
        for account, intent, result in zip(accounts, intents, told, strict=True):
            if result is claim:
                self.expect(account, intent, State.STARTED, claim)
            elif State.DONE in holders:
                self.expect(account, intent, State.DONE)
            else:
                assert isinstance(result, gate.EffectPending)

    @precondition(allowed)
    @rule(pick=picks, inside=st.booleans(), restore=st.booleans())
    def a_claim_races_a_revocation(self, pick, inside, restore):
        account = choose(self.open_accounts(), pick)
        intent, seen = account.job.intent(), []

        def revoke():
            self.books.grant(self.name, revoked=True)
            seen.append(self.books.effect(intent))

        if inside:  # Threads that are left to chance seldom meet in so short a window.
            self.books.overlap(lambda db: gate.admit(db, intent, "token", {}, None), revoke)
            claim = self.books.effect(intent)
        else:
            claim, _ = self.claim([intent], revoke)
        assert not claim or seen[0], "It was claimed after the revocation had returned."
        self.expect(account, intent, State.STARTED if claim else State.DENIED, claim)
        self.granted = False
        if restore:
            self.grant_again()

    @precondition(lambda self: not self.granted)
    @rule()
    def grant_again(self):
        self.books.grant(self.name)
        self.granted = True

    @precondition(allowed)
    @rule(pick=picks, to=st.sampled_from(["ops", "everyone"]))
    def a_claim_races_a_seal(self, pick, to):
        account = choose(self.open_accounts(), pick)
        intent, seen = account.job.intent(to=to), []

        def seal():
            account.job.seal()
            seen.append(self.books.effect(intent))

        claim, [told] = self.claim([intent], seal)
        account.sealed = True
        assert isinstance(told, EffectRow if seen[0] else RunFailure)
        if seen[0]:
            self.expect(account, intent, State.STARTED if claim else State.DISCARDED, claim)
        for each in self.those(State.AWAITING_APPROVAL):
            if each.account is account:
                each.state = State.DISCARDED

    @precondition(allowed)
    @rule(pick=picks)
    def many_ask_for_one_approval(self, pick):
        account = choose(self.open_accounts(), pick)
        intent = account.job.intent(to="everyone")
        assert states(self.claim([intent] * 2)[1]) == [State.AWAITING_APPROVAL] * 2
        self.expect(account, intent, State.AWAITING_APPROVAL)

    @precondition(lambda self: self.allowed() and self.those(State.AWAITING_APPROVAL))
    @rule(pick=picks, answers=st.sampled_from([[True], [False], [True, False]]))
    def claims_race_the_answers(self, pick, answers):
        each = choose(self.those(State.AWAITING_APPROVAL), pick)
        effect, decisions, taken = (
            self.books.effect(each.intent),
            each.account.job.run.decisions,
            [],
        )

        def answer(approved):
            try:
                self.books.answer(effect, approved=approved)
            except UsageError:
                return
            taken.append(approved)

        early, _ = self.claim([each.intent], *(partial(answer, given) for given in answers))
        late, _ = self.claim([each.intent] * 2)
        [approved] = taken
        assert bool(early) + bool(late) == approved
        assert each.account.job.run.decisions == decisions + 1
        each.state, each.claim = State.STARTED if approved else State.DENIED, early or late

    @precondition(lambda self: self.those(State.STARTED))
    @rule(pick=picks, news=st.sampled_from([State.DONE, State.FAILED, State.IN_DOUBT]))
    def a_claim_is_settled_twice(self, pick, news):
        each = choose(self.those(State.STARTED), pick)
        report = {State.DONE: self.books.done, State.IN_DOUBT: self.books.doubt}.get(
            news, self.fail
        )
        assert states(race(*[partial(report, each.claim)] * 2)) == [news] * 2
        each.state, each.may_retry = news, news is State.FAILED and not each.account.sealed

    def fail(self, claim):
        return self.books.write(ledger.failed, claim, "It was cut off.", may_retry=True)

    @precondition(retries)
    @rule(pick=picks, crowd=crowds)
    def many_claim_a_retry(self, pick, crowd):
        each = choose(self.retries(), pick)
        claim, _ = self.claim([each.intent] * crowd)
        assert bool(claim) == self.allowed()
        if claim and each.claim not in each.ruled_out:
            each.overtaken.append(each.claim)
        each.state, each.claim = (State.STARTED, claim) if claim else (State.DENIED, each.claim)
        each.may_retry = False

    @precondition(allowed)
    @rule(pick=picks)
    def a_claim_is_overtaken(self, pick):
        account = choose(self.open_accounts(), pick)
        intent, first = account.job.ask_for()
        self.fail(first)
        claim, _ = self.claim([intent] * 2, partial(self.fail, first))
        self.effects.append(Expected(account, intent, State.STARTED, claim, overtaken=[first]))

    @precondition(overtaken)
    @rule(pick=picks, acted=st.booleans())
    def an_old_holder_wakes(self, pick, acted):
        each = choose(self.overtaken(), pick)
        old = (each.ruled_out or each.overtaken)[0]
        if acted:
            self.books.done(old)
            each.duplicate = True
            if not each.ruled_out and each.state is not State.COMPENSATED:
                each.state, each.may_retry = State.DONE, False
        else:
            told = race(partial(self.fail, old), partial(self.books.doubt, old))
            assert states(told) == [each.state] * 2

    @precondition(lambda self: self.granted or self.those(State.IN_DOUBT))
    @rule(pick=picks, happened=st.booleans(), report=st.sampled_from(["none", "racing", "late"]))
    def a_ruling_races_the_holder(self, pick, happened, report):
        if not self.those(State.IN_DOUBT):
            account = choose(self.open_accounts(), pick)
            intent, claim = account.job.ask_for()
            self.expect(account, intent, self.books.doubt(claim).state, claim)
        each = choose(self.those(State.IN_DOUBT), pick)
        decisions = each.account.job.run.decisions
        holder = [partial(self.books.done, each.claim)] * (report == "racing")
        ruled, *_ = race(partial(self.books.rule, each.claim, happened=happened), *holder)
        if report == "late":
            self.books.done(each.claim)
        assert isinstance(ruled, EffectRow) or (holder and isinstance(ruled, UsageError))
        assert each.account.job.run.decisions == decisions + 1
        if happened or isinstance(ruled, UsageError):
            each.state = State.DONE
        else:
            each.state, each.may_retry = State.FAILED, not each.account.sealed
            each.duplicate |= report != "none"
            each.ruled_out.append(each.claim)

    @precondition(lambda self: any(each.claim for each in self.those(State.DONE)))
    @rule(pick=picks)
    def two_requests_undo_one_effect(self, pick):
        each = choose([each for each in self.those(State.DONE) if each.claim], pick)
        undo, _ = self.claim([each.account.job.undo(each.intent, name) for name in "ab"])
        self.books.done(undo)
        each.state = State.COMPENSATED

    @rule(pick=picks, purposes=st.lists(picks, min_size=3, max_size=4), long=st.booleans())
    def calls_reserve_at_once(self, pick, purposes, long):
        input_tokens = 700 if long else 100  # Long calls run out of tokens, short ones of money.
        account = choose(self.open_accounts(), pick)

        def reserve(db, purpose):
            run = runs.lock(db, account.job.id)
            lifecycle.require_open(run)
            quote = budget.CostEstimate(str(purpose), input_tokens, 600, cost)
            return budget.reserve(db, run, account.job.contract.budget, quote)

        told = race(*(partial(self.books.write, reserve, purpose) for purpose in purposes))
        for attempt in told:
            if not isinstance(attempt, RunFailure):
                account.attempts[attempt.id] = attempt.input_tokens, attempt.output_tokens
                account.purposes.add(attempt.purpose)
        if any(isinstance(attempt, RunFailure) for attempt in told):
            tokens, micro_usd = totals(account)
            is_spent = (
                tokens + input_tokens + 32 > TOKENS
                or micro_usd + cost(input_tokens, 32) > MICRO_USD
            )
            assert is_spent or len(account.purposes) == MODEL_CALLS

    @precondition(lambda self: any(account.attempts for account in self.accounts))
    @rule(pick=picks, share=st.integers(1, 4))
    def replies_are_paid_for_at_once(self, pick, share):
        account = choose([account for account in self.accounts if account.attempts], pick)

        def settle(db, attempt_id):
            used = account.attempts[attempt_id]
            usage = TokenUsage(input_tokens=used[0], output_tokens=used[1])
            budget.settle(db, runs.lock(db, account.job.id), attempt_id, usage, cost(*used))

        paid = list(account.attempts)[-2:]
        for attempt_id in paid:
            account.attempts[attempt_id] = tuple(n // share for n in account.attempts[attempt_id])
        told = race(*(partial(self.books.write, settle, each) for each in (*paid, paid[0])))
        assert not any(told), told

    @invariant()
    def the_store_agrees_with_the_model(self):
        for account in self.accounts:
            run, rows = account.job.run, self.books.read(effects.of_run, account.job.id)
            own = [each for each in self.effects if each.account is account]
            assert {
                row.id: (row.state, row.may_retry, bool(row.duplicate))
                for row in rows
                if not row.undoes
            } == {each.intent.id: (each.state, each.may_retry, each.duplicate) for each in own}
            assert len({row.position for row in rows}) == len(rows)

            owed = {each.state for each in own} & {State.AWAITING_APPROVAL, State.IN_DOUBT}
            assert (run.status is RunStatus.WAITING) == (bool(owed) and not account.sealed)

            tokens = run.input_tokens + run.output_tokens + run.reserved_tokens
            tokens += run.unknown_tokens
            micro_usd = run.micro_usd + run.reserved_micro_usd + run.unknown_micro_usd
            assert (tokens, micro_usd) == totals(account)
            assert tokens <= TOKENS and micro_usd <= MICRO_USD
            assert run.reserved_tokens >= 0 and run.reserved_micro_usd >= 0
            assert run.model_calls == len(account.purposes) <= MODEL_CALLS


def choose(options, pick):
    return options[pick % len(options)]


def states(told):
    return [getattr(result, "state", result) for result in told]


def totals(account):
    used = account.attempts.values()
    return sum(map(sum, used)), sum(cost(*tokens) for tokens in used)


def test_the_ledger_and_the_budget_hold_under_concurrent_claims(books):
    run_state_machine_as_test(
        lambda: Ledger(books),
        settings=settings(
            max_examples=12,
            stateful_step_count=30,
            derandomize=True,
            deadline=None,
            # A history that depends on who won a race cannot be replayed, and so cannot be shrunk.
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        ),
    )
