"""Spending is refused before the call, not noticed after it."""

import pytest

from tests.support.model_server import Gate, call, calls, say


def write(request):
    return call("write_file", path=f"{request.step}.txt", content="x")


def test_model_calls(user):
    user.model.respond = write
    run = user.run(tools="write_file", budget={"model_calls": 3}, code=1)

    assert (run["failure"]["layer"], len(user.model.requests)) == ("budget", 3)
    assert not list(user.work.glob("*.txt"))


def test_tool_calls(user):
    user.model.respond = write
    keep = {"on_failure": "keep"}
    run = user.run(tools="write_file", budget={"tool_calls": 2}, recovery=keep, code=1)

    assert (run["failure"]["layer"], run["usage"]["tool_calls"]) == ("budget", 2)
    assert len(list(user.work.glob("*.txt"))) == 2


def test_a_reply_that_needs_more_tool_calls_than_are_left_runs_none(user):
    user.model.script(calls(*(call("write_file", path=name, content="x") for name in "abc")))
    run = user.run(tools="write_file", budget={"tool_calls": 2}, code=1)

    assert (run["failure"]["layer"], run["effects"]) == ("budget", [])


@pytest.mark.parametrize(("field", "cap"), [("tokens", 6000), ("usd", 0.03)])
def test_a_model_that_uses_all_it_is_allowed_stays_within_the_cap(user, field, cap):
    user.model.respond = lambda r: write(r).with_usage(len(r.text) // 4, r.max_tokens - 1)
    run = user.run(tools="write_file", budget={field: cap}, code=1)

    usage = run["usage"] | {"tokens": run["usage"]["input_tokens"] + run["usage"]["output_tokens"]}
    assert run["failure"]["layer"] == "budget" and f"budget.{field}" in run["failure"]["message"]
    assert cap / 2 < usage[field] <= cap


def test_a_budget_too_small_for_the_first_call_makes_none(user):
    assert user.run(budget={"tokens": 50}, code=1)["failure"]["layer"] == "budget"
    assert user.model.requests == []


def test_a_budget_holds_when_the_provider_reports_no_usage(user):
    user.model.respond = lambda request: write(request).without_usage()
    run = user.run(tools="write_file", budget={"tokens": 4000}, code=1)

    assert run["failure"]["layer"] == "budget" and run["usage"]["estimated"]
    assert run["usage"]["input_tokens"] + run["usage"]["output_tokens"] <= 4000


def test_time(user):
    user.model.script(say("Never.").held(Gate()))
    run = user.run(budget={"time": "2s"}, code=1)

    assert run["failure"]["layer"] == "budget" and "budget.time" in run["failure"]["message"]


def test_the_judges_call_is_held_back(user):
    user.model.respond = write
    user.run(tools="write_file", budget={"model_calls": 3}, verifier={"judge": "Good?"}, code=1)

    assert len(user.model.requests) == 2


def test_a_dollar_cap_on_an_unpriced_model_is_refused_until_a_price_is_stated(user):
    user.env["PERDURE_MODEL"] = f"openai/{user.name}"
    user.model.script(say("Done.").with_usage(1000, 100))
    contract = user.contract(budget={"usd": 1})

    assert f"config set models.openai/{user.name}.price" in user.cli("run", contract, code=2).err
    user.cli("config", "set", f"models.openai/{user.name}.price", "3,15")
    assert user.json("run", contract)["usage"]["usd"] == 0.0045
