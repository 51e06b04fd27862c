"""A draft that turns out to be reasoning is taken out of the chat before the reply ends."""

from tests.support.conversations import converse
from tests.support.model_server import Gate, say
from tests.support.waiting import eventually


async def test_the_message_is_emptied_at_the_closing_tag(bot, rig, model):
    middle, end = Gate(), Gate()
    reply = say("Perhaps I can just say that it is done.\n</think>\n")
    converse(model, {"Go.": [reply.held(middle, mid_stream=True).held_before_end(end)]})
    await bot.pair("ann")
    draft = await bot.ask("ann", "Go.", "Perhaps")

    middle.release()
    await eventually(lambda: [(p.id, p.text) for p in rig.posted()[1:]] == [(draft.id, "…")])
    rig.say("ann", "/stop")
    await bot.idle()

    assert bot.texts()[1:] == ["It was stopped."]
