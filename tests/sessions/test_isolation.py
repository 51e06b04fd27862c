"""Two principals, two profiles, three sessions and a scheduled job: nothing crosses."""

import asyncio
from copy import copy

from perdure.core.ids import random_id
from tests.support.conversations import Talker, converse, is_summary, make_profile
from tests.support.model_server import call

WORDS = ("aardvark", "buffalo", "cheetah")
LOOK = call("session_search", query="pet")
LISTINGS = (
    ("sessions", "list"),
    ("sessions", "search", "pet"),
    ("memory", "list"),
    ("effects", "list"),
)


def cli(me, *args, **options):
    """In a thread, because a command has an event loop of its own."""
    return asyncio.to_thread(me.user.cli, "--profile", me.profile, *args, **options)


def others_words(text, own):
    return [word for word in WORDS if word in text and word != own]


async def test_no_id_latest_session_search_note_or_summary_crosses_a_boundary(user, model):
    stranger = copy(user)
    stranger.name = f"user-{random_id()}"
    home, work = make_profile(user), make_profile(user)
    people = [Talker(user, home), Talker(user, work), Talker(stranger, work)]
    scripts = {f"My pet: {w}.": [call("memory", action="add", content=f"Pet: {w}")] for w in WORDS}
    converse(model, scripts | {"Look.": [LOOK]}, summary=lambda r: f"Of {latest_word(r)}.")
    turns = []
    for me, word in zip(people, WORDS, strict=True):
        turns.append(await me.say(f"My pet: {word}."))
        await me.say("Filler" + " and so on" * 300)
        await me.ended(await me.talk.compress(me.session))
    assert sum(map(is_summary, model.requests)) == 3

    for me, word in zip(people, WORDS, strict=True):
        assert await me.talk.find(None) == me.session
        before = len(model.requests)
        await me.say("Look.")
        await Talker(me.user, me.profile).say("Look.")
        for request in model.requests[before:]:
            assert word in request.text and not others_words(request.text, word)
        assert word in model.requests[-1].system and word in model.requests[-1].tool_results[0]

        for command in LISTINGS:
            shown = (await cli(me, *command, "--json")).out
            assert word in shown and not others_words(shown, word)
        for other, turn in zip(people, turns, strict=True):
            if other is not me:
                await refused(me, other, turn)

    model.script(LOOK, "Done.")
    before, me = len(model.requests), people[1]
    job = user.contract(tools=["memory", "session_search"], trigger={"cron": "0 9 1 1 *"})
    await cli(me, "apply", job, "--unproven")
    for other in (people[0], people[2]):
        assert await other.client.schedules.all() == []
    await me.client.runs.wait((await me.client.schedules.trigger("job")).id)
    await me.client.schedules.delete("job")
    first, last = model.requests[before:]
    assert "Pet: buffalo" in first.text and "buffalo" in last.tool_results[0]
    assert not others_words(last.text, "buffalo")


def latest_word(request):
    return next(word for word in WORDS if word in request.text)


async def refused(me, other, turn):
    [note] = await other.client.memory.all()
    for command in (
        ("sessions", "show", other.session),
        ("sessions", "export", other.session),
        ("sessions", "delete", other.session, "--yes"),
        ("ask", "Hello.", "--session", other.session),
        ("runs", "show", turn.id),
        ("compensate", turn.id, "--yes"),
        ("memory", "delete", note.id),
    ):
        assert "There is no" in (await cli(me, *command, code=2)).err
