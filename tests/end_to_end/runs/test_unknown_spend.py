"""What is shown as spent was spent. What may have been billed besides is shown apart."""

from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash import COMMANDS, SlashCommands
from perdure.sessions.inbox import BusyMode
from tests.support.model_server import attempts, error, hang_up, say

ONCE = {"model_calls": 5, "retries": 0}


def words(said):
    return " ".join((said.out + said.err).split())


def test_a_dropped_connection_is_not_shown_as_spent(user):
    user.model.script(hang_up())
    run = user.run(budget=ONCE, code=1)

    usage, reserved = run["usage"], sum(each.max_tokens for each in user.model.requests)
    assert (usage["input_tokens"], usage["output_tokens"], usage["usd"]) == (0, 0, 0)
    assert reserved < usage["unknown_tokens"] < reserved + 4000 and usage["estimated"]
    bound = f"${usage['unknown_usd']:.4f}"
    told = f"up to {usage['unknown_tokens']:,} tokens / {bound} more may have been billed"
    assert usage["unknown_usd"] > 0 and told in words(user.cli("runs", "show", run["id"]))
    assert f"$0.0000 (+ up to {bound})" in words(user.cli("runs", "list"))
    assert told in words(user.cli("review"))
    [review] = user.json("review")
    assert (review["usd"], review["unknown_usd"]) == (0, usage["unknown_usd"])


def test_a_request_that_is_sent_again_after_a_hang_up_is_booked_but_is_no_retry(user):
    user.model.script(attempts(hang_up(), say("Done.").with_usage(100, 10)))
    usage = user.run(budget=ONCE)["usage"]

    assert (usage["input_tokens"], usage["output_tokens"], usage["model_calls"]) == (100, 10, 1)
    assert 0 < usage["unknown_tokens"] - user.model.requests[0].max_tokens < 2000


def test_a_free_model_is_never_said_to_be_billed(user):
    user.env |= user.model.env("ollama")
    user.model.script(error(504))
    run = user.run(budget=ONCE, code=1)

    for command in (("runs", "show", run["id"]), ("review",)):
        shown = words(user.cli(*command))
        assert f"up to {run['usage']['unknown_tokens']:,} tokens more may have been used" in shown
        assert "billed" not in shown


def test_a_reply_that_was_dropped_is_spent_because_its_usage_is_known(user):
    user.model.script(say("").stopped("length").with_usage(100, 50))
    run = user.run(budget=ONCE, code=1)

    usage = run["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["unknown_tokens"]) == (100, 50, 0)
    assert "`max_output_tokens`" in run["reason"] and "`reasoning_effort`" in run["reason"]


def test_the_unknown_part_counts_against_a_daily_cap_and_the_refusal_says_so(user):
    user.model.script(error(504))
    budget = ONCE | {"per_day": {"tokens": 2000}}
    for _ in range(6):
        if (run := user.run(budget=budget, code=1))["failure"]["layer"] == "budget":
            break

    unknown = sum(each["usage"]["unknown_tokens"] for each in user.runs())
    assert "`budget.per_day`" in run["reason"]
    assert f"also counts {unknown:,} tokens for requests of unknown cost" in run["reason"]


def test_a_batch_shows_the_unknown_part_and_holds_it_against_its_total(user):
    user.model.script(error(504))
    (user.work / "rows.csv").write_text("n\n1\n2\n")
    job = user.contract(inputs={"n": "integer"}, budget={"tokens": 4000, "retries": 0})
    batch = user.json("batch", job, "rows.csv", "--tokens", 5000, code=1)

    assert (batch["status"], batch["failed"], batch["tokens"], batch["usd"]) == ("stopped", 1, 0, 0)
    assert f"up to {batch['unknown_tokens']:,} tokens" in batch["reason"]
    assert batch["models"][0]["unknown_usd_per_run"] == batch["unknown_usd"] > 0


async def test_a_session_adds_up_the_two_parts_apart(user, talker):
    user.model.respond = attempts(error(504), say("Hello.").with_usage(100, 10))
    active = ActiveSession(talker().client, user.work)
    turn = await active.client.conversations.outcome(await active.send("Hi.", busy=BusyMode.QUEUE))

    told = (await SlashCommands(COMMANDS).run(active, "/usage")).text
    assert "100 in, 10 out" in told and f"up to {turn.usage.unknown_tokens:,} tokens" in told
    assert (await active.session_status()).usage == turn.usage
