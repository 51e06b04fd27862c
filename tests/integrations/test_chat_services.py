"""What is particular to Telegram, Slack or Discord. The rest is in `conformance`."""

import asyncio
from contextlib import suppress

import pytest

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat import hosted
from perdure.channels.chat.base import BadCredentials, ChatAddress, MarkupRefused
from perdure.channels.chat.outbound import Button, OutboundFile, OutboundMessage
from perdure.channels.chat.services import named
from perdure.integrations.slack import adapter as slack_adapter
from tests.support.discord_server import DiscordServer
from tests.support.inbound_listener import Ear
from tests.support.slack_server import APP_TOKEN, BOT_TOKEN, SlackServer
from tests.support.telegram_server import TelegramServer
from tests.support.waiting import eventually

NOTE = OutboundFile("note.txt", "text/plain", b"note")


def on(*servers):
    return pytest.mark.parametrize("rig", servers, indirect=True)


@pytest.fixture
def rig(request):
    with request.param() as running:
        yield running


@pytest.fixture
def adapter(rig, tmp_path):
    return named(rig.name).open(rig.install(tmp_path))


@pytest.fixture
async def ear(adapter):
    async with Ear(adapter) as listening:
        yield listening


@on(TelegramServer, SlackServer, DiscordServer)
async def test_a_send_that_hangs_may_have_been_sent(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(hosted, "TIMEOUT", 0.3)
    adapter = named(rig.name).open(rig.install(tmp_path))
    rig.hold()
    with pytest.raises(MaybeDelivered):
        for _ in range(100):
            with suppress(Undelivered):  # On a busy machine, time can be up before it connects.
                await adapter.send(rig.group, OutboundMessage("hello"), "k1")
                break


@on(TelegramServer, SlackServer, DiscordServer)
async def test_another_server_at_the_address_is_reported(rig, tmp_path, receiver):
    adapter = named(rig.name).open(rig.install(tmp_path, config=rig.config_at(receiver.host)))
    with pytest.raises(MaybeDelivered):
        await adapter.send(rig.group, OutboundMessage("hello"), "k1")


@on(TelegramServer, SlackServer, DiscordServer)
async def test_an_unknown_chat_is_refused_for_good(rig, adapter):
    with pytest.raises(Undelivered, match=r"(?i)not.found|unknown") as caught:
        await adapter.send(ChatAddress("555"), OutboundMessage("hello"), "k1")
    assert not caught.value.passing


@on(TelegramServer, SlackServer, DiscordServer)
async def test_a_press_in_a_group_is_not_direct(rig, adapter, ear):
    await adapter.send(rig.group, OutboundMessage("May I?", buttons=[Button("Yes", "y")]), "k1")
    rig.press("bob", rig.posted()[0], "Yes")
    heard = await ear.next()
    assert (heard.sender, heard.address, heard.is_direct) == (rig.account("bob"), rig.group, False)


@on(TelegramServer, SlackServer, DiscordServer)
async def test_a_press_is_not_acknowledged_before_it_is_stored(rig, adapter, ear):
    await adapter.send(
        rig.direct("ann"), OutboundMessage("May I?", buttons=[Button("Yes", "y")]), "k1"
    )
    if rig.name != "telegram":
        await ear.next(lambda heard: heard.is_automatic)
    ear.is_broken = True
    rig.press("ann", rig.posted()[0], "Yes")
    await asyncio.wait([ear.task])
    assert [each.pressed for each in ear.refused] == ["y"] and rig.spinning


@on(TelegramServer, SlackServer, DiscordServer)
async def test_a_reply_to_the_bot_in_a_group_counts_as_a_mention(rig, adapter, ear):
    await adapter.send(rig.group, OutboundMessage("The report"), "k1")
    rig.say("ann", "why?", reply_to=rig.posted()[0])
    assert (await ear.next()).mentions_bot


@on(TelegramServer, SlackServer)
async def test_what_is_stored_is_acknowledged_and_a_channel_is_found_by_name(rig, adapter, ear):
    rig.say("ann", "hello")
    await ear.next()
    await eventually(lambda: not rig.unacknowledged)
    name = {"telegram": "@the_group", "slack": "#the-group"}[rig.name]
    assert await adapter.locate(name) == rig.group


@on(TelegramServer, SlackServer)
async def test_markup_that_would_ring_someone_is_refused(rig, adapter):
    markup = {"telegram": '<a href="tg://user?id=1">x</a>', "slack": "<!channel>"}[rig.name]
    with pytest.raises(MarkupRefused):
        await adapter.send(rig.group, OutboundMessage("x", markup), "k1")


@on(SlackServer, DiscordServer)
async def test_much_that_was_missed_arrives_in_order_and_stays_a_groups(rig, adapter):
    async with Ear(adapter) as first:
        rig.say("ann", "before", group=True, mention=True)
        await first.next()
    for number in range(120):
        rig.say("ann", str(number), group=True, mention=True)
    async with Ear(adapter, first.cursor) as second:
        missed = [each for each in second.heard if each.text != "before"]
    assert [each.text for each in missed] == [str(number) for number in range(120)]
    assert not any(each.is_direct for each in missed)


@on(TelegramServer)
async def test_a_command_loses_the_bots_name_and_keeps_other_names(rig, ear):
    rig.say("ann", "/status@Perdure_Bot 🙂 @someone", group=True)
    heard = await ear.next()
    assert (heard.text, heard.mentions_bot) == ("/status 🙂 @someone", True)


@on(TelegramServer)
async def test_a_second_poller_is_named(rig, adapter, ear):
    await eventually(lambda: rig.calls.count("getUpdates") == 2)
    other = asyncio.create_task(adapter.listen(Ear(adapter).mailbox))
    (ended,), _ = await asyncio.wait([ear.task, other], return_when=asyncio.FIRST_COMPLETED)
    other.cancel()
    assert "Another program" in str(ended.exception())


@on(TelegramServer)
async def test_a_caption_is_edited_and_code_keeps_its_names(rig, adapter):
    sent = await adapter.send(rig.group, OutboundMessage("before", file=NOTE), "k1")
    await adapter.edit(rig.group, sent, OutboundMessage("x", "<pre>@cache</pre> @ann_smith"))
    assert rig.posted()[0].raw == "<pre>@cache</pre> <code>@ann_smith</code>"


@on(TelegramServer, SlackServer, DiscordServer)
async def test_a_voice_note_is_told_from_an_audio_file(rig, ear):
    for is_voice in (True, False):
        rig.say("ann", "", file=OutboundFile("a.ogg", "audio/ogg", b"OggS", is_voice))
        assert [each.is_own_voice for each in (await ear.next()).attachments] == [is_voice]


@on(SlackServer)
async def test_the_token_goes_to_no_other_host(rig, adapter, ear, receiver):
    rig.files_at = receiver.url
    rig.say("ann", "look", file=NOTE)
    (attachment,) = (await ear.next()).attachments
    with pytest.raises(Undelivered, match="outside Slack"):
        await adapter.download(attachment, 100)


@pytest.mark.parametrize(
    "url",
    [
        "http://files.chat.example/f",
        "https://evilchat.example/f",
        "https://files.chat.example.other.example/f",
        "https://other.example\\.chat.example/f",
        "https://files.chat.example@other.example/f",
    ],
)
def test_only_hosts_under_the_services_domain_are_its_own(url):
    hosted.require_own("Chat", "https://files.chat.example/f", "https://chat.example/api")
    with pytest.raises(Undelivered):
        hosted.require_own("Chat", url, "https://chat.example/api")


@on(SlackServer)
async def test_swapped_tokens_are_explained(rig, tmp_path):
    env = {"SLACK_BOT_TOKEN": APP_TOKEN, "SLACK_APP_TOKEN": BOT_TOKEN}
    with pytest.raises(BadCredentials, match="xoxb-"):
        await named("slack").open(rig.install(tmp_path, env=env)).whoami()


@on(SlackServer)
async def test_plain_text_that_grows_by_escaping_is_whole(rig, adapter):
    text = "a&<" * 1000
    await adapter.send(rig.group, OutboundMessage(text), "k1")
    assert rig.posted()[0].text == text


@on(SlackServer)
async def test_it_connects_again_when_asked_and_reads_links_as_typed(rig, ear):
    rig.say("ann", "before")
    await ear.next()
    rig.disconnect("refresh_requested")
    await eventually(lambda: rig.calls.count("apps.connections.open") == 2)
    rig.say("ann", "see https://a.example/?x=1&y=2")
    heard = await ear.next()
    assert (heard.text, heard.sender_name) == ("see https://a.example/?x=1&y=2", "Ann")


@on(SlackServer)
async def test_a_quiet_socket_outlasts_an_outage_and_not_a_revoked_token(rig, adapter, monkeypatch):
    monkeypatch.setattr(slack_adapter, "QUIET_FOR", 0.02)
    async with Ear(adapter) as ear:
        rig.down = True
        await eventually(lambda: rig.turned_down)
        rig.down = False
        rig.say("ann", "still there?")
        assert (await ear.next()).text == "still there?"
        rig.revoked = True
        with pytest.raises(BadCredentials, match="SLACK_BOT_TOKEN"):
            await asyncio.wait_for(ear.task, 30)


@on(DiscordServer)
async def test_a_broken_session_is_resumed_and_a_revoked_token_ends_it(rig, ear):
    rig.disconnect(4000)
    rig.say("ann", "meanwhile")
    assert (await ear.next()).text == "meanwhile" and rig.sessions == 1
    rig.revoked = True
    rig.disconnect(4000)
    with pytest.raises(BadCredentials):
        await ear.task
