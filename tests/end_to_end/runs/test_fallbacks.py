import json
import os
import signal
from itertools import pairwise

import pytest

from tests.support.conversations import converse, is_summary, make_profile
from tests.support.home import Home
from tests.support.model_server import (
    KEY,
    Gate,
    ModelServer,
    attempts,
    call,
    error,
    say,
)
from tests.support.user import User, states, ticket_action, titles

CLAUDE = "anthropic/claude-sonnet-4-6"
SPARE_KEY = "sk-spare-0123456789"


@pytest.fixture
def spare(user):
    """Speaks Anthropic's format. Its address and key are only exported."""
    with ModelServer() as server:
        server.key = SPARE_KEY
        user.env = server.env("anthropic") | user.env
        yield server


def ticket_job(user, tickets, **fields):
    return {
        "profile": make_profile(user, fallbacks=CLAUDE),
        "actions": {"open_ticket": ticket_action(tickets)},
        "tools": "open_ticket",
        "authority": {"alone": "open_ticket"},
        **fields,
    }


def opening(title):
    return call("open_ticket", title=title).thinking(f"Thinking of {title}.")


def test_another_wire_format_finishes_the_run_and_repeats_no_effect(user, spare, tickets):
    user.model.script(opening("one"), error(503, "Overloaded."))
    spare.script(None, attempts(error(529), opening("two")), opening("three"), "Done.")
    run = user.run(**ticket_job(user, tickets, budget={"usd": 1, "retries": 1}))

    assert titles(tickets.open) == ["one", "two", "three"]
    assert (run["report"], states(run)) == ("Done.", [("open_ticket", "done")] * 3)
    assert [request.step for request in user.model.requests] == [0, 1, 1]
    assert [request.step for request in spare.requests] == [1, 1, 2, 3]
    sent = json.dumps(spare.requests[-1].body)
    assert "Thinking of two." in sent and "Thinking of one." not in sent
    assert run["usage"]["model_calls"] == 4
    assert f"{CLAUDE} takes over." in " ".join(user.cli("runs", "watch", run["id"]).out.split())
    assert f"{CLAUDE} takes over." in " ".join(user.cli("runs", "show", run["id"]).out.split())


def test_a_takeover_outlasts_the_worker(temporal_address, tmp_path, model, tickets):
    home = Home(tmp_path, TEMPORAL_ADDRESS=temporal_address)
    user, gate = User(home, tmp_path, model), Gate()
    with ModelServer() as spare:
        try:
            (home.settings.folder() / ".env").write_text(f"ANTHROPIC_API_KEY={KEY}\n")
            user.env["ANTHROPIC_BASE_URL"] = spare.url
            model.script(opening("one"), attempts(error(402), "The first model is back."))
            spare.script(None, attempts(opening("two").held(gate), opening("two")), "Done.")
            run_id = user.start(**ticket_job(user, tickets))
            assert gate.reached.wait(120)
            os.kill(home.worker_pid(), signal.SIGKILL)
            assert user.wait(run_id)["report"] == "Done."
        finally:
            home.close()
    assert (titles(tickets.open), len(model.requests)) == (["one", "two"], 2)


def test_a_run_fails_when_the_last_model_has(user, spare):
    user.model.script(error(401))
    spare.script(error(402, "No credit."))
    run = user.run(profile=make_profile(user, fallbacks=[CLAUDE, "openai/gpt-4.1"]), code=1)

    assert run["failure"]["layer"] == "provider"
    assert run["failure"]["message"].endswith("No credit. It had taken over from openai/gpt-4.1.")
    assert (len(user.model.requests), len(spare.requests)) == (1, 1)


def test_a_models_own_chain_skips_what_a_dollar_cap_cannot_hold(user, spare):
    own = {"openai/gpt-4.1": {"fallbacks": ["anthropic/unpriced", CLAUDE]}}
    fields = {"profile": make_profile(user, fallbacks="openai/gpt-4o", models=own)}
    user.model.script(error(401))
    spare.script("Done.")
    said = user.cli("validate", user.contract(budget={"usd": 1}, **fields))
    user.run(budget={"usd": 1}, **fields)

    assert "The fallback anthropic/unpriced will be skipped." in said.out
    asked = [request.body["model"] for request in user.model.requests + spare.requests]
    assert asked == ["gpt-4.1", "claude-sonnet-4-6"]


def test_a_model_with_no_key_leaves_the_run_to_its_fallback(user, spare):
    user.env |= {"GROQ_BASE_URL": f"{user.model.url}/v1", "GROQ_API_KEY": ""}
    spare.script("Done.")
    said = user.cli(
        "run", user.contract(model="groq/m", profile=make_profile(user, fallbacks=CLAUDE))
    )

    assert f"groq/m is not set up here. {CLAUDE} takes over." in " ".join(said.out.split())
    assert user.model.requests == []


def test_the_auxiliary_model_first_fits_the_history_to_a_smaller_window(user, spare):
    small = {CLAUDE: {"context_window": 6000}}
    profile = make_profile(user, fallbacks=CLAUDE, auxiliary_model="openai/gpt-4o", models=small)
    steps = [call("search_files", pattern=f"p{n}").saying("word " * 1200) for n in range(4)]
    steps.append(error(401))
    user.model.respond = lambda request: "So far." if is_summary(request) else steps[request.step]
    spare.respond = "Done."
    user.run(profile=profile, tools="search_files")

    assert [r.body["model"] for r in user.model.requests if is_summary(r)] == ["gpt-4o"]
    [asked] = spare.requests
    assert "So far." in asked.text and len(asked.text) < 4 * 4500


def test_a_pools_keys_reach_the_worker_and_are_never_stored(user):
    user.env |= {"OPENAI_SPARE_KEY": SPARE_KEY}
    user.model.key = SPARE_KEY
    user.model.script(call("search_files", pattern="x"), f"The keys: {KEY} {SPARE_KEY}")
    pool = {"openai": {"keys": ["OPENAI_API_KEY", "OPENAI_SPARE_KEY"]}}
    run = user.run(profile=make_profile(user, providers=pool), tools="search_files")

    assert run["report"] == "The keys: [secret:OPENAI_API_KEY] [secret:OPENAI_SPARE_KEY]"
    assert len(user.model.requests) == 3
    assert not any(SPARE_KEY.encode() in f.read_bytes() for f in user.home.path.glob("store.db*"))


async def test_a_session_moves_between_all_wire_formats_with_valid_history(user, spare, talker):
    names = {"chat": "openai/gpt-4.1", "responses": "openai-responses/gpt-5", "anthropic": CLAUDE}
    tour = ["chat", "responses", "anthropic", "chat", "anthropic", "responses", "chat"]
    assert len(set(pairwise(tour))) == 6
    scripts = {
        f"Turn {n}.": [
            call("search_files", pattern=f"p{n}").thinking(f"{wire} plans {n}"),
            say(f"Reply {n}.").thinking(f"{wire} concludes {n}"),
        ]
        for n, wire in enumerate(tour)
    }
    converse(user.model, scripts)
    converse(spare, scripts)
    me = talker()
    for n, wire in enumerate(tour):
        if n:
            await me.talk.choose_model(me.session, names[wire])
        assert (await me.say(f"Turn {n}.")).reply == f"Reply {n}."

        asked = (spare if wire == "anthropic" else user.model).requests[-1]
        assert (asked.wire, len(asked.tool_results)) == (wire, n + 1)
        assert [each for each in names if f"{each} plans" in json.dumps(asked.body)] == [wire]
