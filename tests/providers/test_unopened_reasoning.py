"""Reasoning whose opening tag is in the prompt, so that the reply has only `</think>`."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.client.runs.events import DraftEvent, ReplyEvent
from perdure.core.messages import Message, Reasoning, Text
from perdure.gateway.acp import updates
from perdure.gateway.http import reply_stream
from perdure.providers import remote
from perdure.providers.base import ModelRequest
from perdure.providers.streaming import ReplyStream
from perdure.providers.wire import Delta
from tests.support.model_server import attempts, say

THOUGHT = "Perhaps I can just say Done.\n</think>\n\n"
CUTS = st.lists(st.integers(0, 60), max_size=40)


@pytest.fixture(autouse=True)
def new_worker(monkeypatch):
    monkeypatch.setattr(remote, "_opening_in_reasoning", set(), raising=False)


def streamed(text, cuts, **options):
    shown = []
    stream = ReplyStream(ModelRequest("", [Message.user("Go.")], [], 1000), shown.append, **options)
    for start, end in pairwise([0, *sorted(cuts), len(text)]):
        stream.add(Delta(text[start:end]))
    return shown


@settings(max_examples=100, derandomize=True, deadline=None)
@given(CUTS)
def test_a_draft_is_withdrawn_at_the_closing_tag_however_the_text_is_split(cuts):
    draft = ""
    for piece in streamed(f"{THOUGHT}No.", cuts):
        draft = draft + piece if piece else ""
    assert draft == "No."
    assert "".join(streamed(f"{THOUGHT}No.", cuts, opens_in_reasoning=True)) == "No."


@pytest.mark.parametrize(
    "text", ["Reasoning ends with\n</think>\nand then comes the answer.", "It is `</think>`. See?"]
)
def test_a_mention_of_the_tag_withdraws_nothing(text):
    assert streamed(text, range(len(text))) == list(text)


async def test_a_model_is_remembered_until_it_answers_without_reasoning(talk, server):
    server.script(attempts(f"{THOUGHT}One.", f"{THOUGHT}Two.", "Three.", "Four"))
    await talk.ask()
    talk.pieces.clear()
    for _ in range(3):
        await talk.ask()
    assert talk.pieces == ["Two.", "Three.", "Fo", "ur"]


@pytest.mark.parametrize("is_own", [True, False])
async def test_a_new_worker_goes_by_the_models_own_last_reply(talk, server, is_own):
    model = talk.env["PERDURE_MODEL"] if is_own else "openai/another"
    parts = (Reasoning(inline=THOUGHT), Text(text="One."))
    talk.messages += [Message(role="assistant", parts=parts, model=model), Message.user("More.")]
    server.respond = f"{THOUGHT}Two."
    await talk.ask()
    assert (talk.pieces == ["Two."]) is is_own


async def test_reasoning_that_the_cap_cuts_off_is_no_answer(talk, server):
    server.script(attempts(f"{THOUGHT}One.", say("Perhaps I can just").stopped("length")))
    await talk.ask()
    talk.pieces.clear()
    assert ((await talk.ask()).message.text, talk.pieces) == ("", [])


def test_a_surface_that_cannot_take_text_back_says_what_it_was():
    drafts = [DraftEvent(1, "a", "Hmm."), DraftEvent(2, "b", ""), DraftEvent(3, "b", "No.")]
    events, writer = [*drafts, ReplyEvent(4, 1, "No.", [], 0)], reply_stream.CompletionText()
    for event in events:
        writer.add(event)
    sent = "".join(map(updates.reply_text().add, events))

    assert writer.text == f"Hmm.\n\n{reply_stream.WAS_REASONING}\n\nNo."
    assert sent == f"Hmm.{updates.WAS_REASONING}No."
