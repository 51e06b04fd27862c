import random

import pytest

from perdure.config.limits import Budget
from perdure.core.errors import Layer, RunFailure
from perdure.core.messages import TokenUsage
from perdure.effects import lifecycle
from perdure.policy import budget
from perdure.store import runs


def cost(input_tokens, output_tokens):
    return 3 * input_tokens + 15 * output_tokens


class Purse:
    """Calls the budget as the activities do, under the run's lock."""

    def __init__(self, books, **caps):
        self.books, self.job = books, books.start(budget=caps)

    def locked(self, change, *args, **options):
        return lambda db: change(db, runs.lock(db, self.job.id), *args, **options)

    def reserving(self, purpose="think", input_tokens=1000, most=4000, judges=0):
        quote = budget.CostEstimate(purpose, input_tokens, most, cost, judges)
        return self.locked(budget.reserve, self.job.contract.budget, quote)

    def reserve(self, *args, **options):
        return self.books.write(self.reserving(*args, **options))

    def settle(self, attempt, input_tokens, output_tokens):
        usage = TokenUsage(input_tokens=input_tokens, output_tokens=output_tokens)
        spent = cost(input_tokens, output_tokens)
        self.books.twice(self.locked(budget.settle, attempt.id, usage, spent))

    def tokens(self):
        """Those spent, those that may have been, and those reserved."""
        run = self.job.run
        return run.input_tokens + run.output_tokens, run.unknown_tokens, run.reserved_tokens


def test_a_call_reserves_its_worst_case_and_then_pays_what_it_used(books):
    purse = Purse(books, usd=10)
    attempt = purse.reserve()
    assert (purse.tokens(), purse.job.run.reserved_micro_usd) == ((0, 0, 5000), cost(1000, 4000))
    purse.settle(attempt, 900, 50)
    run = purse.job.run
    assert (purse.tokens(), run.micro_usd, run.reserved_micro_usd) == (
        (950, 0, 0),
        cost(900, 50),
        0,
    )
    assert (run.model_calls, run.usage_estimated) == (1, False)


@pytest.mark.parametrize(
    ("caps", "output_tokens"),
    [
        ({"tokens": 3000}, 1000),
        ({"tokens": 1100}, 100),
        ({"usd": 0.033}, 1000),
        ({"usd": 0.0045, "tokens": 3000}, 100),
    ],
)
def test_the_output_cap_is_lowered_to_fit(books, caps, output_tokens):
    assert Purse(books, **caps).reserve().output_tokens == output_tokens


@pytest.mark.parametrize("caps", [{"tokens": 1010}, {"usd": 0.003}, {"model_calls": 0}])
def test_a_call_that_does_not_fit_is_refused_before_it_is_made(books, caps):
    purse = Purse(books, **caps)
    before = books.rows()
    with pytest.raises(RunFailure, match=f"Raise `budget.{next(iter(caps))}`") as caught:
        purse.reserve()
    assert caught.value.layer is Layer.BUDGET
    assert books.rows() == before


def test_two_calls_at_once_cannot_both_have_the_last_of_it(books):
    purse = Purse(books, tokens=1500)
    with pytest.raises(RunFailure, match="budget is spent"):
        books.overlap(purse.reserving("one"), lambda: purse.reserve("two"))


def test_an_attempt_that_vanished_counts_as_unknown_until_it_reports(books):
    purse = Purse(books, model_calls=1)
    lost, retry = purse.reserve(), purse.reserve()
    assert purse.tokens() == (0, 5000, 5000)
    assert purse.job.run.model_calls == 1
    purse.settle(retry, 1000, 10)
    purse.settle(lost, 1000, 20)
    assert purse.tokens() == (2030, 0, 0)


def test_closing_a_run_counts_what_is_still_reserved_as_unknown(books):
    purse = Purse(books, usd=10)
    purse.reserve()
    purse.job.seal()
    run = books.twice(lifecycle.close, purse.job.id)
    assert purse.tokens() == (0, 5000, 0)
    assert (run.micro_usd, run.unknown_micro_usd) == (0, cost(1000, 4000))


@pytest.mark.parametrize(("maybe_billed", "unknown"), [(True, 5000), (False, 0)])
def test_an_error_costs_nothing_unless_it_may_have_been_billed(books, maybe_billed, unknown):
    purse = Purse(books, usd=10)
    error = purse.locked(budget.settle_error, purse.reserve().id, "No.", maybe_billed=maybe_billed)
    assert books.twice(error).error == "No."
    assert purse.tokens() == (0, unknown, 0)


def test_a_budget_that_errors_have_used_up_blames_the_provider(books):
    purse = Purse(books, tokens=1500)
    books.write(purse.locked(budget.settle_error, purse.reserve().id, "A 504.", maybe_billed=True))
    with pytest.raises(RunFailure, match=r"A 504\. The budget has no room") as caught:
        purse.reserve()
    assert caught.value.layer is Layer.PROVIDER
    assert "also counts 1,256 tokens for requests of unknown cost" in caught.value.message


@pytest.mark.parametrize("caps", [{"tokens": 12_000}, {"usd": 0.1}, {"model_calls": 3}])
def test_the_work_cannot_spend_the_verifiers_share(books, caps):
    purse = Purse(books, **caps)
    with pytest.raises(RunFailure, match="budget is spent"):
        for step in range(20):
            attempt = purse.reserve(f"step {step}", judges=1)
            purse.settle(attempt, 1000, attempt.output_tokens)
    assert purse.reserve("judge", 2500, most=300).output_tokens >= 250


@pytest.mark.parametrize(
    ("caps", "price", "cap"),
    [({"tokens": 9000}, lambda *tokens: sum(tokens), 9000), ({"usd": 0.06}, cost, 60_000)],
)
def test_a_cap_is_passed_by_at_most_the_error_of_one_input_estimate(books, caps, price, cap):
    for seed in range(3):
        purse, dice = Purse(books, **caps), random.Random(seed)
        with pytest.raises(RunFailure, match="budget is spent"):
            for step in range(50):
                attempt = purse.reserve(f"step {step}", dice.randint(50, 500), most=1500)
                error = dice.randint(0, 900)
                purse.settle(attempt, attempt.input_tokens + error, attempt.output_tokens)
        run = purse.job.run
        assert 0.8 * cap < price(run.input_tokens, run.output_tokens) <= cap + price(error, 0)


def test_the_tool_calls_of_one_reply_all_fit_or_none_runs(books):
    job = books.start(budget={"tool_calls": 3})

    def charge(db, count):
        budget.charge_tool_calls(runs.lock(db, job.id), job.contract.budget, count)

    books.write(charge, 2)
    with pytest.raises(RunFailure, match="2 of 3 tool calls are used"):
        books.write(charge, 2)
    books.write(charge, 1)
    assert job.run.tool_calls == 3


def calls_made(books, caps, prices):
    """How many calls in a row are allowed, each of which costs its price in micro-dollars."""
    stored = Budget.model_validate(Budget.model_validate(caps).model_dump(mode="json"))

    def spend(db, run):
        for made, price in enumerate(prices):
            quote = budget.CostEstimate(f"step {made}", 10, 10, lambda *_, price=price: price)
            try:
                attempt = budget.reserve(db, run, stored, quote)
            except RunFailure:
                return made
            budget.settle(db, run, attempt.id, TokenUsage(input_tokens=10, output_tokens=1), price)
        return len(prices)

    return books.write(Purse(books, **caps).locked(spend))


@pytest.mark.parametrize(
    ("caps", "prices", "allowed"),
    [
        ({"usd": 0.06}, [1000] * 70, 60),
        ({"usd": 2, "model_calls": 50}, [1000] * 55, 50),
        ({"usd": 2}, [0] * 55, 50),
        ({"usd": 2}, [1000] * 10 + [0] * 55, 60),
        ({"usd": 2, "time": "1d"}, [0] * 55, 55),
        ({"tokens": 100_000}, [0] * 55, 55),
        ({"tool_calls": 200}, [0] * 55, 55),
    ],
)
def test_the_default_number_of_calls_holds_only_where_no_stated_cap_does(
    books, caps, prices, allowed
):
    assert calls_made(books, caps, prices) == allowed
