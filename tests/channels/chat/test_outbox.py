import asyncio
import time
from dataclasses import replace
from datetime import timedelta
from importlib import import_module

import pytest
from sqlmodel import select

from perdure.channels import MaybeDelivered, Undelivered
from perdure.channels.chat import decisions
from perdure.channels.chat import outbox as outbox_module
from perdure.channels.chat.base import ChatAddress, RateLimited
from perdure.channels.chat.outbound import OutboundFile
from perdure.channels.chat.outbox import Outbox, PostOwner, Unconfirmed
from perdure.channels.chat.services import named
from perdure.registry.built_in import built_in
from perdure.store import posts
from perdure.store.tables.posts import PostRow
from perdure.tools.base import EffectClass, Invocation, UndoKind
from perdure.tools.messaging import SendMessage
from tests.support.chat_rig import Fault
from tests.support.discord_server import DiscordServer
from tests.support.slack_server import SlackServer
from tests.support.telegram_server import TelegramServer

THREE_PARTS = "\n\n".join(f"{word} " * 600 for word in ("alpha", "bravo", "delta"))

keyed = pytest.mark.parametrize("rig", [DiscordServer], indirect=True)


@pytest.fixture
def rig(request):
    with getattr(request, "param", TelegramServer)() as server:
        yield server


@pytest.fixture
async def ann(rig, outbox):
    return await outbox.adapter.locate(rig.account("ann"))


@pytest.fixture
def restart(rig, store, tmp_path, monkeypatch):
    """Gives a new outbox, as a new process would have, with no pauses unless it is asked for."""
    monkeypatch.setattr(outbox_module, "DRAFT_EVERY", 0)
    settings = rig.install(tmp_path)

    def make(**abilities):
        adapter = named(rig.name).open(settings)
        adapter.abilities = replace(adapter.abilities, **{"pause": 0, **abilities})
        return Outbox(adapter, store)

    return make


@pytest.fixture
def outbox(restart):
    return restart()


def texts(rig):
    return [posted.text for posted in rig.posted()]


def first_words(rig):
    return [text.split()[0] for text in texts(rig)]


async def cut_off(rig, work):
    """The service carries out the next request, and its sender dies before the answer."""
    gate, task = rig.hold(), asyncio.ensure_future(work)
    assert await asyncio.to_thread(gate.reached.wait, 30)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    gate.release()


async def test_posting_twice_sends_once_and_the_ledger_keeps_no_text(rig, ann, restart, store):
    about, buttons = PostOwner("ann", "run1"), decisions.on_report("ab12")
    ids = await restart().post(ann, THREE_PARTS, "k", about=about, buttons=buttons)

    assert await restart().post(ann, THREE_PARTS, "k") == ids == [p.id for p in rig.posted()]
    assert [posted.buttons for posted in rig.posted()] == [(), (), buttons]
    assert store.read_now(posts.with_message, "telegram", ann.chat, ids[1]).run_id == "run1"
    assert store.read_now(posts.with_message, "telegram", "another chat", ids[1]) is None
    assert "alpha" not in store.read_now(lambda db: repr(db.exec(select(PostRow)).all()))


async def test_two_posters_at_once_send_it_once(rig, ann, restart):
    both = (restart().post(ann, "Hello", "k") for _ in range(2))
    await asyncio.gather(*both, return_exceptions=True)
    assert texts(rig) == ["Hello"]


async def test_two_jobs_at_once_reach_each_its_own_reader(rig, ann, outbox):
    bob = rig.direct("bob")
    await asyncio.gather(outbox.post(ann, "To Ann", "k"), outbox.post(bob, "To Bob", "k"))
    assert {p.address: p.text for p in rig.posted()} == {ann: "To Ann", bob: "To Bob"}


async def test_a_crash_before_the_acknowledgement_is_never_resent_but_the_rest_is_sent(
    rig, ann, restart
):
    rig.accept()
    await cut_off(rig, restart().post(ann, THREE_PARTS, "k"))

    for _ in range(2):
        with pytest.raises(MaybeDelivered, match="Part 2 of 3 may have been sent"):
            await restart().post(ann, THREE_PARTS, "k")
        assert first_words(rig) == ["alpha", "bravo", "delta"]


@keyed
async def test_a_keyed_send_is_repeated_only_while_the_service_knows_its_key(rig, ann, restart):
    rig.fail(Fault.DROP)
    with pytest.raises(Unconfirmed):
        await restart().post(ann, "Hello", "k")
    with pytest.raises(MaybeDelivered, match="not sent again"):
        await restart(keyed_for=timedelta(microseconds=1)).post(ann, "Hello", "k")
    assert await restart().post(ann, "Hello", "k") == [posted.id for posted in rig.posted()]
    assert texts(rig) == ["Hello"]


@pytest.mark.parametrize("rig", [TelegramServer, SlackServer], indirect=True)
async def test_a_post_that_met_a_502_stays_in_doubt_and_is_not_repeated(rig, ann, outbox):
    rig.fail(Fault.BAD_GATEWAY)
    for _ in range(2):
        with pytest.raises(MaybeDelivered, match="may have been sent"):
            await outbox.post(ann, "Hello", "k")
    assert texts(rig) == ["Hello"]


@keyed
async def test_a_keyed_post_outlasts_a_502_and_a_503_and_arrives_once(rig, ann, outbox):
    rig.turn_away(503)
    rig.fail(Fault.BAD_GATEWAY)
    for _ in range(2):
        with pytest.raises(Unconfirmed):
            await outbox.post(ann, "Hello", "k")
    await outbox.post(ann, "Hello", "k")
    assert texts(rig) == ["Hello"]


@keyed
async def test_a_keyed_draft_is_found_again_after_a_crash(rig, ann, restart):
    await cut_off(rig, restart().draft(ann, "k").show("It is"))
    await restart().post(ann, "It is 42.", "k")
    assert texts(rig) == ["It is 42."]


@pytest.mark.parametrize("rig", [TelegramServer, SlackServer, DiscordServer], indirect=True)
async def test_each_service_takes_a_long_and_awkward_text_and_nobody_is_rung(rig, outbox):
    text = "**a < b** @everyone @someone <!here> <@U0123>\n```py\n" + "x = 1 & 2 🎉\n" * 330
    await outbox.post(rig.group, text, "k", buttons=decisions.on_report("ab12"))
    assert "".join(texts(rig)).count("🎉") == 330
    assert not any(posted.notifies for posted in rig.posted())
    assert [button.label for button in rig.posted()[-1].buttons] == ["Accept", "Reject"]


@pytest.mark.parametrize("name", built_in("chat"))
def test_send_message_promises_what_each_adapter_can_do(name):
    module = import_module(f"perdure.integrations.{name}.adapter")
    [can] = [own.abilities for own in vars(module).values() if hasattr(own, "abilities")]
    traits = SendMessage().traits_of(Invocation(None, {"to": named(name).example.split("`")[1]}))
    assert (traits.effect_class is EffectClass.KEYED) == bool(can.keyed_for)
    assert (traits.undo is UndoKind.DECLARED) == can.deletes


async def test_refused_markup_goes_as_plain_text(rig, ann, outbox):
    rig.fail(Fault.MARKUP)
    await outbox.post(ann, "**1 < 2** [docs](https://x.io)", "k")
    assert [posted.raw for posted in rig.posted()] == ["1 < 2 docs (https://x.io)"]


async def test_a_rate_limit_and_the_pause_are_waited_out(rig, ann, restart):
    rig.fail(Fault.RATE_LIMIT, seconds=0.3)
    began = time.monotonic()
    await restart(pause=0.1).post(ann, THREE_PARTS, "k")
    assert time.monotonic() - began >= 0.5
    assert first_words(rig) == ["alpha", "bravo", "delta"]


async def test_a_long_wait_is_left_to_the_caller_who_goes_on_from_that_part(rig, ann, restart):
    rig.accept()
    rig.fail(Fault.RATE_LIMIT, seconds=3600)
    outbox = restart()
    with pytest.raises(Undelivered, match=r"Part 2 of 3 was not sent.*3600 s") as caught:
        await outbox.post(ann, THREE_PARTS, "k")
    with pytest.raises(RateLimited):
        await outbox.post(ann, "Another", "other")
    assert (caught.value.passing, rig.calls.count("sendMessage")) == (True, 2)

    await restart().post(ann, THREE_PARTS, "k")
    assert first_words(rig) == ["alpha", "bravo", "delta"]


async def test_a_chat_that_does_not_exist_certainly_got_nothing(outbox):
    for _ in range(2):
        with pytest.raises(Undelivered, match="chat not found"):
            await outbox.post(ChatAddress("5"), "Hello", "k")


async def test_a_long_report_arrives_as_a_file(rig, ann, outbox):
    await outbox.post(ann, THREE_PARTS * 2, "k")
    start, whole = rig.posted()
    assert start.text.startswith("alpha")
    assert whole.file.content.decode() == THREE_PARTS * 2


async def test_a_draft_is_replaced_by_a_new_attempt_and_becomes_part_one(rig, ann, restart):
    draft = restart().draft(ann, "k")
    for text in ("A first", "A first try", "A first try", "Anew"):
        await draft.show(text)
    [shown] = rig.posted()
    assert [*shown.earlier, shown.text] == ["A …", "A first try …", "Anew …"]

    ids = await restart().post(ann, THREE_PARTS, "k")
    await draft.show("Late")
    assert (ids[0], first_words(rig)) == (shown.id, ["alpha", "bravo", "delta"])


@pytest.mark.parametrize(
    ("window", "left"),
    [("opening", ["It is …", "It is 42."]), ("edit", ["It is 42."]), ("last", ["It is 42."])],
)
async def test_a_crash_while_streaming_ends_in_one_copy_of_the_answer(
    rig, ann, restart, window, left
):
    outbox = restart()
    draft = outbox.draft(ann, "k")
    if window != "opening":
        await draft.show("It is")
    last = window == "last"
    await cut_off(rig, outbox.post(ann, "It is 42.", "k") if last else draft.show("It is 42."))

    await restart().draft(ann, "k").show("It is 42.")
    await restart().post(ann, "It is 42.", "k")
    assert texts(rig) == left


async def test_the_answer_arrives_though_someone_deleted_its_draft(rig, ann, outbox):
    await outbox.draft(ann, "k").show("It is")
    await outbox.adapter.delete(ann, rig.posted()[0].id)
    await outbox.post(ann, "It is 42.", "k")
    assert texts(rig) == ["It is 42."]


async def test_a_draft_waits_for_no_limit_and_needs_a_service_that_edits(rig, ann, restart):
    rig.fail(Fault.RATE_LIMIT, seconds=3600)
    await restart().draft(ann, "k").show("It is")
    await restart(edits=False).draft(ann, "k").show("It is")
    assert (texts(rig), rig.calls.count("sendMessage")) == ([], 1)


async def test_a_retraction_deletes_every_part_and_owns_up_to_one_that_it_cannot_find(
    rig, ann, outbox
):
    await outbox.post(ann, THREE_PARTS, "k")
    assert [await outbox.retract(ann, "k") for _ in range(2)] == [3, 3]
    assert texts(rig) == []

    rig.fail(Fault.DROP)
    with pytest.raises(MaybeDelivered):
        await outbox.post(ann, THREE_PARTS, "lost")
    with pytest.raises(Undelivered, match="has no id"):
        await outbox.retract(ann, "lost")
    assert first_words(rig) == ["alpha"]


CHART = OutboundFile("chart.csv", "text/csv", b"a,b\n")
SPEECH = OutboundFile("reply.ogg", "audio/ogg", b"OggS", is_voice=True, seconds=2)


@pytest.mark.parametrize(
    ("text", "files", "expected"),
    [
        ("", [CHART], [("", CHART)]),
        ("Short.", [CHART], [("Short.", CHART)]),
        ("x" * 1100, [CHART], [("x" * 1100, None), ("", CHART)]),
        ("Said.", [SPEECH], [("Said.", None), ("", SPEECH)]),
        ("Both.", [CHART, CHART], [("Both.", None), ("", CHART), ("", CHART)]),
    ],
    ids=["alone", "caption", "long text", "voice", "two"],
)
async def test_files_go_with_their_text_and_only_once(rig, restart, ann, text, files, expected):
    for _ in range(2):
        await restart().post(ann, text, "k", files=files)
    assert [(each.text, each.file) for each in rig.posted()] == expected


@keyed
async def test_a_file_that_was_cut_off_is_neither_lost_nor_doubled(rig, restart, ann):
    rig.accept()
    await cut_off(rig, restart().post(ann, "Both.", "k", files=[CHART, SPEECH]))
    await restart().post(ann, "Both.", "k", files=[CHART, SPEECH])
    assert [each.file for each in rig.posted()] == [None, CHART, SPEECH]


async def test_nothing_is_sent_if_a_file_is_too_large_or_empty(rig, restart, ann):
    for size, why in ((2**20 + 1, "1.1 MB, which is over telegram's limit of 1 MB"), (0, "empty")):
        with pytest.raises(Undelivered, match=why):
            files = [CHART, replace(CHART, content=bytes(size))]
            await restart(largest_file=2**20).post(ann, "Here.", "k", files=files)
    assert not rig.posted()
