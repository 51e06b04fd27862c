"""What every adapter promises."""

import asyncio
import logging
import traceback

import pytest

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import BadCredentials, MarkupRefused, RateLimited
from perdure.channels.chat.dialects import Html
from perdure.channels.chat.outbound import Button, OutboundFile, OutboundMessage
from perdure.integrations.discord.markup import DiscordMarkdown
from perdure.integrations.email.document import MailHtml
from perdure.integrations.slack.markup import SlackMarkup
from perdure.integrations.telegram.markup import TelegramHtml
from tests.support.chat_rig import Fault
from tests.support.images import PNG
from tests.support.inbound_listener import Ear
from tests.support.waiting import eventually

AWKWARD = "a < b & *c* _d_ `e` <b>f</b> [g](h) 日本語 🙂"
BUTTONS = (Button("Approve", "a:" + "1" * 62), Button("Deny", "d:1"))
REPORT = OutboundFile("report.txt", "text/plain", "Zwölf Boxkämpfer\n".encode() * 50)
BOLD = {
    TelegramHtml: "<b>done</b>",
    SlackMarkup: "*done*",
    DiscordMarkdown: "**done**",
    Html: "<p><strong>done</strong></p>",
    MailHtml: "<p><b>done</b></p>",
}


def needs(*features):
    """From among those that `Rig.lacks` can name."""

    def mark(test):
        test.needs = features
        return test

    return mark


async def the_post(rig):
    (posted,) = await eventually(rig.posted)
    return posted


def assert_no_secret(text, *envs):
    assert not [secret for env in envs for secret in env.values() if secret in text]


async def test_it_knows_its_name_and_the_rig_hides_no_ability(rig, adapter):
    assert adapter.name == rig.name
    assert await adapter.whoami()
    for ability in ("edits", "deletes", "buttons", "typing"):
        assert bool(getattr(adapter.abilities, ability)) == (ability not in rig.lacks)
    assert bool(adapter.abilities.keyed_for) == ("keys" not in rig.lacks)


async def test_a_direct_message_arrives_as_typed_and_can_be_answered(rig, ear, adapter):
    rig.say("ann", AWKWARD)
    heard = await ear.next()
    assert (heard.text, heard.sender) == (AWKWARD, rig.account("ann"))
    assert heard.is_direct and heard.is_proven and not heard.is_automatic
    assert heard.sender_name and heard.pressed is None

    sent = await adapter.send(heard.address, OutboundMessage(AWKWARD), "k1")
    posted = await the_post(rig)
    assert (posted.id, posted.text) == (sent, AWKWARD)


async def test_each_message_has_its_own_id_and_each_person_their_own_chat(rig, ear):
    heard = []
    for person in ("ann", "ann", "bob"):
        rig.say(person, "the same")
        heard.append(await ear.next())
    assert len({each.id for each in heard}) == 3
    assert heard[0].sender == heard[1].sender != heard[2].sender
    assert heard[0].address.chat == heard[1].address.chat != heard[2].address.chat


async def test_a_message_that_could_not_be_stored_comes_again_with_its_id(rig, open_adapter):
    async with Ear(open_adapter()) as first:
        rig.say("ann", "stored")
        await first.next()
        first.is_broken = True
        rig.say("ann", "not stored")
        lost = await eventually(lambda: first.refused)
    async with Ear(open_adapter(), first.cursor) as second:
        again = await second.next(lambda heard: heard.text == "not stored")
    assert again.id == lost[0].id


async def test_what_was_said_while_nobody_listened_arrives(rig, open_adapter):
    async with Ear(open_adapter()) as first:
        rig.say("ann", "before")
        await first.next()
    rig.say("ann", "meanwhile")
    async with Ear(open_adapter(), first.cursor) as second:
        heard = await second.next(lambda heard: heard.text == "meanwhile")
    assert heard.is_direct and heard.sender == rig.account("ann")


@needs("groups")
async def test_in_a_group_a_mention_is_noticed_and_taken_out(rig, ear):
    rig.say("ann", "among ourselves", group=True)
    rig.say("bob", "what is new?", group=True, mention=True)
    heard = await ear.next(lambda heard: heard.mentions_bot)
    assert (heard.text, heard.sender) == ("what is new?", rig.account("bob"))
    assert not any(each.is_direct for each in ear.heard)


@needs("groups", "threads")
async def test_a_thread_is_answered_in_that_thread(rig, ear, adapter):
    thread, other = rig.new_thread(), rig.new_thread()
    addresses = []
    for each in (thread, thread, other):
        rig.say("ann", "here", group=True, mention=True, thread=each)
        addresses.append((await ear.next(lambda heard: heard.text == "here")).address)
    assert addresses[0] == addresses[1] != addresses[2]
    await adapter.send(addresses[0], OutboundMessage("there"), "k1")
    assert (await the_post(rig)).address == addresses[0]


async def test_a_reply_names_the_message_that_it_answers(rig, ear, adapter, ann):
    sent = await adapter.send(ann, OutboundMessage("The report", subject="Report"), "k1")
    rig.say("ann", "why?", reply_to=await the_post(rig))
    heard = await ear.next()
    assert (heard.text, heard.replies_to, heard.address.chat) == ("why?", sent, ann.chat)


async def test_a_quote_comes_apart_from_the_persons_own_words(rig, ear):
    rig.quote("ann", "is that so?", "bob", "Rent is due.")
    heard = await ear.next(lambda heard: heard.quotes)
    [quote] = heard.quotes
    assert heard.text == "is that so?" and quote.text.endswith("Rent is due.")
    assert not (quote.is_from_sender or quote.is_from_bot)


@needs("locations")
async def test_a_shared_location_arrives_as_text(rig, ear):
    rig.share_location("ann", 52.52, -13.405)
    assert (await ear.next()).text == "[Shared location: latitude 52.520000, longitude -13.405000]"


async def test_its_own_messages_and_other_bots_are_not_taken_for_people(rig, ear, adapter, ann):
    await adapter.send(ann, OutboundMessage("my own"), "k1")
    rig.say_automatically("beep")
    await ear.next(lambda heard: "beep" in heard.text)
    rig.say("ann", "a person")
    await ear.next()
    assert [each.text for each in ear.heard if not each.is_automatic] == ["a person"]


@pytest.mark.parametrize(
    "file", [REPORT, OutboundFile("photo.jpg", "image/jpeg", b"\xff\xd8\xff" * 99)]
)
async def test_a_file_can_be_downloaded_up_to_a_limit(rig, ear, adapter, file):
    rig.say("ann", "look", file=file)
    (attachment,) = (await ear.next(lambda heard: heard.attachments)).attachments
    assert (attachment.name, attachment.media_type) == (file.name, file.media_type)
    assert_no_secret(attachment.handle, rig.env)
    assert await adapter.download(attachment, len(file.content)) == file.content
    with pytest.raises(Undelivered):
        await adapter.download(attachment, len(file.content) - 1)


async def test_a_file_is_sent(rig, adapter, ann):
    sent = await adapter.send(ann, OutboundMessage("In full", file=REPORT), "k1")
    posted = await the_post(rig)
    assert (posted.id, posted.text) == (sent, "In full")
    assert (posted.file.name, posted.file.content) == (REPORT.name, REPORT.content)


@pytest.mark.parametrize(
    "file",
    [
        OutboundFile("chart.png", "image/png", PNG),
        OutboundFile("damaged.png", "image/png", PNG[:20]),
        OutboundFile("reply.ogg", "audio/ogg", b"OggS" * 99, is_voice=True, seconds=3),
    ],
    ids=lambda file: file.name,
)
async def test_an_image_or_a_voice_note_is_sent_with_no_text(rig, adapter, ann, file):
    await adapter.send(ann, OutboundMessage("", file=file), "k1")
    got = (await the_post(rig)).file
    assert (got.name, got.content) == (file.name, file.content)
    if rig.name not in ("slack", "email"):
        assert got == file


async def test_markup_is_sent_as_markup(rig, adapter, ann):
    markup = BOLD[type(adapter.abilities.dialect)]
    await adapter.send(ann, OutboundMessage("done", markup), "k1")
    assert markup in (await the_post(rig)).raw


async def test_a_message_of_the_declared_length_is_taken_whole(rig, adapter, ann):
    abilities = adapter.abilities
    # That dialect counts the plain text and the markup together, with their quotes.
    size = abilities.longest // 2 - 20 if isinstance(abilities.dialect, Html) else abilities.longest
    text = ("word " * size)[: size - 1] + "."
    await adapter.send(ann, OutboundMessage(text, text), "k1")
    assert (await the_post(rig)).text == text


@needs("groups")
async def test_no_text_notifies_anyone_or_has_a_link_fetched(rig, ear, adapter):
    rig.say("ann", "hello", group=True, mention=True)
    address = (await ear.next()).address
    ann = rig.account("ann")
    text = f"🙂 @everyone @here @room @channel @ann_smith <!channel> <@{ann}> https://a.example/x"
    await adapter.send(address, OutboundMessage(text), "k1")
    await adapter.send(
        address, OutboundMessage("x", "@everyone @room @ann_smith https://a.example"), "k2"
    )
    await eventually(lambda: len(rig.posted()) == 2)
    assert rig.posted()[0].text == text
    assert not any(each.notifies or each.previews for each in rig.posted())


@needs("buttons")
async def test_a_press_says_who_pressed_what_on_which_message(rig, ear, adapter, ann):
    sent = await adapter.send(ann, OutboundMessage("May I?", buttons=BUTTONS), "k1")
    posted = await the_post(rig)
    assert (posted.text, posted.buttons) == ("May I?", BUTTONS)
    rig.press("ann", posted, "Approve")
    rig.press("ann", posted, "Deny")
    first, second = await ear.next(), await ear.next()
    assert {first.pressed, second.pressed} == {button.data for button in BUTTONS}
    assert (first.sender, first.replies_to, first.address) == (rig.account("ann"), sent, ann)
    assert first.is_direct and first.id != second.id
    await eventually(lambda: not rig.spinning)


@needs("edits")
async def test_an_edit_replaces_text_and_buttons_and_can_be_made_twice(rig, adapter, ann):
    buttons = BUTTONS if adapter.abilities.buttons else ()
    sent = await adapter.send(ann, OutboundMessage("May I?", buttons=buttons), "k1")
    for _ in range(2):
        await adapter.edit(ann, sent, OutboundMessage("Approved: https://a.example"))
    posted = await the_post(rig)
    assert (posted.id, posted.text, posted.buttons) == (sent, "Approved: https://a.example", ())
    assert not posted.previews


@needs("deletes")
@pytest.mark.parametrize("file", [None, REPORT])
async def test_a_deletion_can_be_made_twice(rig, adapter, ann, file):
    sent = await adapter.send(ann, OutboundMessage("Oops", file=file), "k1")
    await the_post(rig)
    for _ in range(2):
        await adapter.delete(ann, sent)
    assert rig.posted() == []


@needs("typing")
async def test_typing_shows(rig, adapter, ann):
    await adapter.show_typing(ann)
    await eventually(lambda: rig.is_typing(ann))


@needs("keys")
async def test_a_key_is_sent_once_even_from_another_process(rig, open_adapter, ann):
    key = "run-0123456789abcdef0123456789abcdef/step-1/"
    first = await open_adapter().send(ann, OutboundMessage("once"), key + "1")
    assert await open_adapter().send(ann, OutboundMessage("once"), key + "1") == first
    assert await open_adapter().send(ann, OutboundMessage("once"), key + "2") != first
    assert len(rig.posted()) == 2


async def test_a_target_that_makes_no_sense_is_refused_for_good(adapter):
    with pytest.raises(Undelivered) as caught:
        await adapter.locate("no such/../place?")
    assert not caught.value.passing


@needs(Fault.RATE_LIMIT)
async def test_a_rate_limit_comes_with_its_wait_and_is_not_retried(rig, adapter, ann):
    rig.fail(Fault.RATE_LIMIT, seconds=7)
    with pytest.raises(RateLimited) as caught:
        await adapter.send(ann, OutboundMessage("hello"), "k1")
    assert caught.value.seconds == 7
    assert rig.posted() == []


@needs(Fault.BAD_GATEWAY)
async def test_a_502_may_have_been_sent_and_is_not_retried(rig, adapter, ann):
    rig.fail(Fault.BAD_GATEWAY)
    with pytest.raises(MaybeDelivered):
        await adapter.send(ann, OutboundMessage("hello"), "k1")
    assert len(rig.posted()) <= 1


@needs(Fault.DROP)
async def test_a_lost_answer_may_have_been_sent_and_is_not_retried(rig, adapter, ann):
    rig.fail(Fault.DROP)
    with pytest.raises(MaybeDelivered) as caught:
        await adapter.send(ann, OutboundMessage("hello"), "k1")
    assert (await the_post(rig)).text == "hello"
    assert_no_secret("".join(traceback.format_exception(caught.value)), rig.env)


@needs(Fault.MARKUP)
async def test_refused_markup_is_told_apart(rig, adapter, ann):
    rig.fail(Fault.MARKUP)
    with pytest.raises(MarkupRefused):
        await adapter.send(
            ann, OutboundMessage("done", BOLD[type(adapter.abilities.dialect)]), "k1"
        )
    assert rig.posted() == []


async def test_with_the_service_away_nothing_was_sent(rig, open_adapter, ann, unheard):
    adapter = open_adapter(config=rig.config_at(unheard))
    for attempt in (
        adapter.whoami,
        lambda: adapter.send(ann, OutboundMessage("hello"), "k1"),
        lambda: adapter.listen(Ear(adapter).mailbox),
    ):
        with pytest.raises(Undelivered) as caught:
            await asyncio.wait_for(attempt(), 60)
        assert caught.value.passing
        assert_no_secret("".join(traceback.format_exception(caught.value)), rig.env)


async def test_wrong_credentials_are_named_and_not_shown(rig, open_adapter, ann):
    adapter = open_adapter(env=rig.wrong_env())
    for attempt in (
        adapter.whoami,
        lambda: adapter.send(ann, OutboundMessage("hello"), "k1"),
        lambda: adapter.listen(Ear(adapter).mailbox),
    ):
        with pytest.raises(BadCredentials) as caught:
            await asyncio.wait_for(attempt(), 60)
        assert any(name in caught.value.message for name in rig.env)
        assert_no_secret("".join(traceback.format_exception(caught.value)), rig.wrong_env())


async def test_no_log_holds_a_secret(rig, open_adapter, caplog):
    caplog.set_level(logging.DEBUG)
    async with Ear(adapter := open_adapter()) as ear:
        rig.say("ann", "hello", file=REPORT)
        heard = await ear.next(lambda heard: heard.attachments)
        await adapter.download(heard.attachments[0], 10_000)
        await adapter.send(heard.address, OutboundMessage("hello"), "k1")
    assert_no_secret(caplog.text, rig.env)
