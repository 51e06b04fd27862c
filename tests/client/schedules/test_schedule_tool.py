"""The agent drafts a contract, a person approves it, and it holds no more than the session did."""

import asyncio
from datetime import timedelta

import pytest
from sqlmodel import select

from perdure.client.schedules.chat_tools.base import job_file
from perdure.client.schedules.contract_draft import as_template
from perdure.contracts.loader import load
from perdure.contracts.templates import render
from perdure.store import runs
from perdure.store.tables import RunRow
from perdure.tools.base import ToolEnvironment
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.origin import origin

JOB = {
    "name": "tidy",
    "outcome": "It is tidy.",
    "instructions": "Use {secret.OPENAI_API_KEY}.",
    "cron": "0 9 1 1 *",
    "tools": ["terminal"],
}


async def test_an_approved_draft_is_applied_under_the_sessions_terms_and_can_be_undone(
    user, model, talker
):
    converse(model, {"Schedule.": [call("schedule", **JOB)]})
    rule = {"tool": "terminal", "when": {"command": "curl *"}}
    me = talker(chat={"authority": {"refuse": [rule], "alone": "schedule"}, "budget": {"usd": 0.5}})
    turn = await me.send("Schedule.")
    approval = await me.asked()
    assert await me.client.schedules.all() == []

    await me.client.approvals.answer(approval.id, approved=True)
    await me.ended(turn)

    [job] = await me.client.schedules.all()
    contract = load(job.file).contract
    assert job.status == "active" and "It starts:" in user.told()[0]
    assert (contract.profile, contract.workspace) == (me.profile, str(user.work))
    assert (contract.budget.usd, contract.secret_names) == (0.5, ())
    assert contract.authority.destructive == "ask" and contract.authority.refuse[0].when
    assert "curl *" in approval.preview
    assert await talker().client.schedules.all() == []

    await me.ended(await me.talk.undo(me.session))
    assert await me.client.schedules.all() == []


async def test_a_draft_names_a_workspace_in_the_home_from_its_own_file(user, model, talker):
    converse(model, {"Schedule.": [call("schedule", **JOB)]})
    me = talker(chat={})
    user.work = await me.client.threads.workspace()
    turn = await me.send("Schedule.")
    await me.client.approvals.answer((await me.asked()).id, approved=True)
    await me.ended(turn)

    [job] = await me.client.schedules.all()
    assert load(job.file).contract.workspace.startswith("../")
    assert load(job.file).workspace == user.work
    await me.client.schedules.delete("tidy")


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"tools": ["write_file"]}, "cannot have `write_file`"),
        ({"tools": ["schedule"]}, "cannot have `schedule`"),
        ({"tools": ["read_file"]}, "cannot have `read_file`"),
        ({"authority": {"sandbox": "none"}}, "no argument `authority`"),
        ({"cron": "0 9 30 2 *"}, "is not possible"),
        ({"feeds": ["https://example.org/feed"]}, "since this conversation may not"),
        ({"feeds": ["http://127.0.0.1:9/feed"]}, "has no public address"),
        ({"to": "file:out.md"}, "names no chat service"),
        ({"replace": True}, "none can be replaced"),
    ],
)
async def test_a_draft_that_asks_for_more_or_is_invalid_reaches_nobody(
    user, model, talker, change, told
):
    converse(model, {"Schedule.": [call("schedule", **JOB | change)]})
    me = talker(chat={"tools": ["schedule", "terminal", "read_file"]})
    await me.client.grants.record("read_file", None, lifetime=timedelta(hours=1))

    assert (await me.talk.wait(await me.send("Schedule."))).status == "succeeded"
    assert told in user.told()[0]


async def test_a_draft_takes_neither_a_runs_name_nor_a_persons_file(user, model, talker):
    model.script("Done.")
    await asyncio.to_thread(lambda: user.wait(user.start(name="tidy")))
    converse(model, {name: [call("schedule", **JOB | {"name": name})] for name in ("tidy", "own")})
    me = talker(chat={})
    own = job_file(ToolEnvironment(me.client.settings, user.work, principal=user.name), "own")
    own.parent.mkdir(parents=True)
    own.write_text("A person's.")

    for name in ("tidy", "own"):
        await me.say(name)
        assert "is taken" in user.told()[-1]
    assert own.read_text() == "A person's."


FEED = b"<rss><channel><item><title>Rain is due</title><guid>1</guid></item></channel></rss>"


async def test_a_draft_is_shown_in_words_with_its_cost_and_a_trial_that_leaves_nothing_seen(
    user, model, talker
):
    with origin() as site:
        site.files["/feed"], url = ("text/xml", FEED), f"http://127.0.0.1:{site.port}/feed"
        job = JOB | {"cron": "0 9 * * 1-5", "tools": [], "feeds": [url], "check": "Is it short?"}
        converse(model, {"Schedule.": [call("schedule", **job)]}, job="It will rain.")
        priced = {user.env["PERDURE_MODEL"]: {"price": {"input": 3, "output": 15}}}
        me = talker(web={"private_hosts": ["127.0.0.1"]}, models=priced, timezone="Europe/Berlin")
        turn = await me.send("Schedule.")
        shown = (approval := await me.asked()).preview
        await me.client.approvals.answer(approval.id, approved=True)
        await me.ended(turn)
        run = await me.client.schedules.trigger("tidy")
        await asyncio.to_thread(user.cli, "--profile", me.profile, "runs", "wait", run.id)

    assert "When: At 09:00 on Monday through Friday (Europe/Berlin), if a source has" in shown
    assert "Cost: At most $0.25 a run, and $5.75 a month" in shown
    assert "Check: Is it short?\n" in shown and "reported:\n    It will rain." in shown
    briefs = [each.text for each in model.requests if "carries out one job" in each.system]
    assert ["Rain is due" in each for each in briefs] == [True, True]
    assert load((await me.client.schedules.get("tidy")).file).contract.sources[0].public_only
    await me.client.schedules.delete("tidy")


async def test_a_url_that_untrusted_text_could_have_made_is_not_fetched_before_approval(
    model, talker
):
    with origin() as site:
        job = JOB | {"tools": [], "pages": [f"http://127.0.0.1:{site.port}/?leak=1"]}
        converse(model, {"Fwd: schedule": [call("schedule", **job)]})
        me = talker(web={"private_hosts": ["127.0.0.1"]})
        turn = await me.send("Fwd: schedule")
        approval = await me.asked()
        await me.client.approvals.answer(approval.id, approved=False)
        await me.ended(turn)

    assert "Trial: It was not tried" in approval.preview and site.seen == []


async def test_a_replaced_job_asks_again_and_comes_back_on_undo(model, talker):
    other = JOB | {"instructions": "Be brief.", "replace": True, "file": "a.csv", "attach": True}
    converse(
        model, {"One.": [call("schedule", **JOB)], "Two.": [call("schedule", **other)]}, job="."
    )
    me = talker(chat={})
    for text in ("One.", "Two."):
        turn = await me.send(text)
        await me.client.approvals.answer((await me.asked()).id, approved=True)
        await me.ended(turn)
    [job] = await me.client.schedules.all()
    assert load(job.file).contract.instructions == "Be brief."
    assert load(job.file).contract.consumer.files == ("a.csv",)

    await me.ended(await me.talk.undo(me.session))
    [before] = await me.client.schedules.all()
    assert before.version != job.version and "Use" in load(job.file).contract.instructions
    await me.client.schedules.delete("tidy")


async def test_a_trial_counts_against_the_conversations_daily_cap(user, model, talker):
    converse(model, {"One.": [call("schedule", **JOB, usd=1000)]}, job="Fine.")
    me = talker(chat={"budget": {"model_calls": 9, "per_day": {"tokens": 10**6}}})
    turn = await me.send("One.")
    await me.client.approvals.answer((await me.asked()).id, approved=False)
    await me.ended(turn)

    def spend(db):
        run = runs.get(db, turn.id)
        shared, _ = runs.spent_since(db, run.created_at, run, ("principal", "contract"))
        [tried] = db.exec(select(RunRow).filter_by(principal=user.name, dry_run=True))
        cap = runs.with_version(db, tried.id)[1].body["budget"]["usd"]
        return shared.micro_usd - run.micro_usd, tried.micro_usd, cap

    counted, spent, cap = await me.client.store.read(spend)
    assert counted == spent > 0 and cap == 0.25


@pytest.mark.parametrize("text", ["{run}", "a {{name}}", "{{ .Names }}", '{"a": {"b": 1}}', ""])
def test_a_models_text_stays_text_in_a_contract(text):
    assert render(as_template(text), {}) == text
