"""A model that is shut down, or about to be, and one whose replies cannot be used."""

from datetime import timedelta

from perdure.client.models import deprecations
from perdure.core.clock import now
from tests.support.conversations import make_profile
from tests.support.model_server import Gate, attempts, model_gone, say

SOON = now().date() + timedelta(days=14)
MALFORMED = say("").stopped("function_call_filter: MALFORMED_FUNCTION_CALL")


def test_a_model_that_is_gone_hands_over_to_the_fallback_at_once(user):
    user.model.respond = lambda sent: "Done." if sent.body["model"] == "spare" else model_gone()
    run = user.run(profile=make_profile(user, fallbacks="openai/spare"))

    assert run["report"] == "Done."
    assert [sent.body["model"] for sent in user.model.requests] == ["gpt-4.1", "spare"]


def test_apply_and_doctor_warn_of_each_model_that_is_to_be_shut_down(user):
    user.model.offered = [
        {"id": "gpt-4.1", "shutdown_date": str(SOON)},
        {"id": "old", "shutdown_date": "2020-12-11"},
        {"id": "small", "expiration_date": str(SOON)},
        {"id": "lasting-20260101", "shutdown_date": None},
    ]
    fallbacks = ["openai/old", "openai/removed", "openai/lasting"]
    profile = make_profile(user, fallbacks=fallbacks, auxiliary_model="openai/small:nitro")
    warned = user.cli("apply", user.contract(profile=profile), "--plan").err
    checks = user.json("--profile", profile, "doctor", code=1)["checks"]
    [found] = [each for each in checks if each["check"] == "shutdowns"]

    expected = [
        f"openai/gpt-4.1 is due to be shut down on {SOON}.",
        "openai/old was shut down on 2020-12-11.",
        "openai/removed is not listed by its provider, and may be gone.",
        f"openai/small:nitro is due to be shut down on {SOON}.",
    ]
    assert (found["status"], found["detail"].splitlines()) == ("problem", expected)
    assert all(line in warned for line in expected) and "lasting" not in warned
    assert user.model.requests == []


def test_apply_goes_on_when_the_list_is_silent_or_tells_nothing(user, monkeypatch):
    for offered in (["another"], [{"name": "no id"}]):
        user.model.offered = offered
        assert "gpt-4.1" not in user.cli("apply", user.contract(), "--plan").err

    monkeypatch.setattr(deprecations, "LOOK_UP_SECONDS", 0.1)
    user.model.listing_gate = Gate()
    assert user.apply()["action"] == "create"


def test_ask_tries_again_after_a_malformed_call_and_then_fails_clearly(user):
    profile = make_profile(user, chat={"budget": {"model_calls": 9, "retries": 1}})
    user.model.script(attempts(MALFORMED, "Hello.", MALFORMED))
    assert user.cli("--profile", profile, "ask", "Hi.").out.strip() == "Hello."

    said = user.cli("--profile", profile, "ask", "Hi.", code=1)
    assert "MALFORMED_FUNCTION_CALL" in said.err and not said.out.strip()
    assert len(user.model.requests) == 4
