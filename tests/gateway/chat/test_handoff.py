"""`/handoff` moves a conversation, and gives nobody more than they had."""

import pytest
from sqlmodel import select

from perdure.client.sessions import remote_user
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash import COMMANDS, SlashCommands
from perdure.core.data_markers import as_data
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.store import origins, received, transcript
from perdure.store.database import StoreUnavailable
from perdure.store.tables import OriginRow, SessionRow
from tests.support.conversations import converse, make_profile
from tests.support.model_server import call
from tests.support.slack_server import SlackServer

NOTICE = "Your conversation goes on here"


async def terminal(bot, text="The walrus is grey.", profile=None):
    active = ActiveSession(bot.client.acting_as(bot.user.name, profile), bot.user.work)
    await active.conversations.wait(await active.send(text))
    return active


async def run(active, line):
    return (await SlashCommands(COMMANDS).run(active, line)).text


def fail_the_next_finish(monkeypatch):
    """As a kill does, after all else: the message is then handled a second time."""
    finish = received.finish

    def fail(*_):
        monkeypatch.setattr(received, "finish", finish)
        raise StoreUnavailable("The store is down.")

    monkeypatch.setattr(received, "finish", fail)


async def test_to_a_messenger_while_its_gateway_is_down_and_back(bot, user, model, monkeypatch):
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A")]})
    await bot.pair("ann", principal=user.name, all_tools=True)
    await bot.ask("ann", "Before.")
    active = await terminal(bot)
    session = active.session
    await bot.idle()
    await bot.stop()

    assert "once that is connected" in await run(active, "/handoff telegram")
    fail_the_next_finish(monkeypatch)
    bot.start()
    notice = await bot.hear(f"{NOTICE}: The walrus is grey.")
    await bot.ask("ann", "Write.")

    assert "what was here before" in notice.text and active.session is None
    assert "walrus" in model.requests[-1].text and (user.work / "a.txt").exists()
    assert sum(NOTICE in text for text in bot.texts()) == 1

    await bot.ask("ann", "/handoff terminal", f"chat --resume {short(session)}")
    await bot.ask("ann", "Afresh.")
    assert "walrus" not in model.requests[-1].text
    assert [each.id for each in await active.conversations.resumable(1, user.work)] == [session]


@pytest.mark.parametrize("rig", [SlackServer], indirect=True)
async def test_a_waiting_turn_asks_there_and_the_notice_has_a_thread(bot, rig, user, model):
    await bot.connected()
    bot.configure(chat={"authority": {"ask": "write_file"}})
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A")]})
    await bot.pair("ann", principal=user.name, all_tools=True)
    active = await terminal(bot, "Write.")
    with pytest.raises(UsageError, match="under way"):
        await run(active, "/handoff profile default")

    await run(active, "/handoff slack")
    notice = await bot.hear(NOTICE)
    rig.press("ann", await bot.hear("needs your approval"), "Approve")
    await bot.hear("Re: Write.")
    await bot.ask("ann", "And?", reply_to=notice)

    assert "Re: Write." in model.requests[-1].text


async def test_between_accounts_it_arrives_once(bot, rig, user, model, monkeypatch):
    for person in ("ann", "phone"):
        await bot.pair(person, principal=user.name)
    await bot.ask("ann", "The walrus is grey.")
    await bot.idle()

    fail_the_next_finish(monkeypatch)
    await bot.ask("ann", "/handoff telegram", "goes on in telegram")
    assert (await bot.hear(NOTICE)).address == rig.direct("phone")
    await bot.ask("phone", "And?")
    assert "walrus" in model.requests[-1].text
    await bot.ask("ann", "Afresh.")
    assert "walrus" not in model.requests[-1].text
    assert sum(NOTICE in text for text in bot.texts()) == 1


async def test_it_reaches_nobody_who_may_not_have_it(bot, rig, user, monkeypatch):
    monkeypatch.setattr(remote_user, "OWNER", user.name)
    await bot.pair("bob", profile="default", all_tools=True)
    active = await terminal(bot)
    session = active.session

    async def refused(where, why):
        with pytest.raises(UsageError, match=why):
            await run(active, f"/handoff {where}")

    await refused("telegram", "There is no")
    await refused(f"telegram:{rig.account('bob')}", "There is no")
    await refused("profile nowhere", "There is no profile")
    await bot.pair("ann", principal=user.name, profile="default")
    await bot.pair("work", principal=user.name, profile=make_profile(user), all_tools=True)
    await refused(f"telegram:{rig.account('work')}", "works only in the profile")
    assert active.session == session
    active = await terminal(bot, profile="default")
    await refused(f"telegram:{rig.account('ann')}", "confined to its workspace")

    await bot.ask("ann", "/handoff telegram", "There is no")
    await bot.ask("work", "/handoff terminal", "Others can read", group=True, mention=True)
    for person in ("bob", "ann", "work"):
        await bot.ask(person, f"/handoff profile {bot.settings.profile}", "stays in the profile")
        await bot.ask(person, f"/resume {session}", "There is no session")
    assert not any(NOTICE in text for text in bot.texts())


async def test_under_another_profile_its_terms_apply_and_untrusted_text_stays_marked(
    bot, user, model, monkeypatch
):
    monkeypatch.setattr(remote_user, "OWNER", user.name)
    pirate = make_profile(user, chat={"tools": ["todo"]})
    (user.home.path / "profiles" / pirate / "SOUL.md").write_text("You are a pirate.")
    await bot.pair("ann", principal=user.name, profile="default", all_tools=True)
    await run(await terminal(bot, f"See {as_data('report', 'walrus')}"), "/handoff telegram")
    await bot.hear(NOTICE)
    await bot.idle()

    fail_the_next_finish(monkeypatch)
    await bot.ask("ann", f"/handoff profile {pirate}", "goes on in the profile")
    await bot.ask("ann", "And?")

    request = model.requests[-1]
    assert "pirate" in request.system and "walrus" in request.text
    assert "todo" in request.tools and "terminal" not in request.tools
    there = select(SessionRow.id).where(SessionRow.profile == pirate)
    [branch] = bot.store.read_now(lambda db: db.exec(there).all())
    its = OriginRow.transcript_id == transcript.id_for(branch)
    assert bot.store.read_now(origins.first_untrusted, its)

    await bot.ask("ann", "/new", "new session")
    await bot.ask("ann", "Afresh.")
    assert "pirate" not in model.requests[-1].system
