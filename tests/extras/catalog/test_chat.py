"""A conversation drafts from the catalog, under the approval and the limits of any other draft."""

import pytest

from perdure.contracts.loader import load
from tests.support.conversations import converse
from tests.support.model_server import call, calls

NEW_YEAR = {"name": "job", "cron": "0 9 1 1 *"}


async def test_a_template_is_listed_tried_approved_and_undone(user, model, talker, site):
    site.feed("/a", "rain")
    inputs = {"feeds": [f"{site.url}/a"], "interests": "weather"}
    draft = call("schedule", template="news-digest", inputs=inputs, **NEW_YEAR)
    digest = f"- [Rain]({site.url}/rain): It will rain all week."
    converse(model, {"News.": [call("list_jobs", templates=True), draft]}, job=digest)
    budget = {"usd": 0.2, "tokens": 10**6, "per_month": 5}
    me = talker(web={"private_hosts": ["127.0.0.1"]}, chat={"budget": budget})

    turn = await me.send("News.")
    approval = await me.asked()
    assert await me.client.schedules.all() == []
    await me.client.approvals.answer(approval.id, approved=True)
    await me.ended(turn)

    listed = user.told()[0]
    assert "news-digest: " in listed and "feeds (" in listed and "mail-digest" not in listed
    assert "interests = weather" in approval.preview and digest in approval.preview
    [job] = await me.client.schedules.all()
    contract = load(job.file).contract
    caps = contract.budget.usd, contract.budget.tokens, contract.budget.per_month.usd
    assert caps == (0.2, 200_000, 5) and contract.trigger.cron == "0 9 1 1 *"
    assert contract.sources[0].public_only and contract.profile == me.profile
    await me.ended(await me.talk.undo(me.session))
    assert await me.client.schedules.all() == []


async def test_a_job_that_reads_the_owners_machine_is_not_tried_before_its_approval(
    user, model, talker
):
    user.name = "owner"
    inputs = {"folder": ".", "percent": 100}
    draft = call("schedule", template="disk-check", inputs=inputs, name="job", every="365d")
    converse(model, {"Disk.": [draft]})
    me = talker(chat={})

    turn = await me.send("Disk.")
    approval = await me.asked()
    await me.client.approvals.answer(approval.id, approved=True)
    await me.ended(turn)
    run = await me.client.runs.wait((await me.client.schedules.trigger("job")).id)
    await me.client.schedules.delete("job")

    assert f"folder = {user.work}" in approval.preview and "It was not tried" in approval.preview
    assert "Cost: Nothing" in approval.preview and run.status == "nothing_to_report"


@pytest.mark.parametrize(
    ("who", "drafts"),
    [
        (
            None,
            [
                ({"template": "disk-check"}, "Only the owner"),
                ({"template": "site-check"}, "Only the owner"),
                ({"template": "certificate-check"}, "Only the owner"),
                ({"template": "review-reminder"}, "Only the owner"),
                ({"template": "page-wach"}, "Did you mean `page-watch`?"),
                ({"template": "page-watch"}, "needs `page`"),
                ({"template": "page-watch", "tools": ["terminal"]}, "takes no `tools`"),
                (
                    {"template": "page-watch", "inputs": {"page": "127.0.0.1:9"}},
                    "no public address",
                ),
                ({}, "Give `outcome`"),
            ],
        ),
        (
            "owner",
            [
                ({"template": "fix-failing-test"}, "perdure new fix-failing-test"),
                ({"template": "notes-review"}, "perdure new notes-review"),
                ({"template": "review-reminder", "inputs": {"server": "a.test"}}, "only in a term"),
            ],
        ),
    ],
)
async def test_a_draft_that_asks_for_more_reaches_nobody(user, model, talker, who, drafts):
    user.name = who or user.name
    converse(model, {"Go.": [calls(*(call("schedule", **NEW_YEAR | d) for d, _ in drafts))]})

    await talker(chat={"tools": ["schedule", "web_fetch"]}).say("Go.")

    for (_, expected), told in zip(drafts, user.told(), strict=True):
        assert expected in told
