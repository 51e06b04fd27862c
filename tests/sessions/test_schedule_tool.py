"""The agent drafts a contract, a person approves it, and it holds no more than the session did."""

import asyncio
from datetime import timedelta

import pytest

from perdure.client.schedules import tool
from perdure.contracts.loader import load
from perdure.tools.base import ToolEnvironment
from tests.support.conversations import converse
from tests.support.model_server import call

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
    own = tool._file(ToolEnvironment(me.client.settings, user.work, principal=user.name), "own")
    own.parent.mkdir(parents=True)
    own.write_text("A person's.")

    for name in ("tidy", "own"):
        await me.say(name)
        assert "is taken" in user.told()[-1]
    assert own.read_text() == "A person's."
