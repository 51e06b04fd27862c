from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.core.messages import Message
from perdure.providers.base import ModelRequest
from perdure.providers.inline_reasoning import split_reasoning
from perdure.providers.streaming import ReplyStream
from perdure.providers.wire import Delta
from tests.providers.conftest import READ_FILE
from tests.support.model_server import say

WITH_REASONING = [
    "<think>Perhaps I can just say Done.</think> No.",
    "\n<think>\nHmm.\n</think>\n\nNo.",
    "<think></think>No.",
    "<Thinking>a</Thinking>\n<think>b</think>\nNo.",
    "<thought>a > b, so [c]</thought>No.",
    "[THINK]Hmm.[/THINK]No.",
]


@pytest.mark.parametrize("text", [*WITH_REASONING, "Hmm.\n</think>\n\nNo.", "Hmm.</think>No."])
def test_leading_reasoning_is_no_part_of_the_answer(text):
    assert split_reasoning(text) == (text.removesuffix("No."), "No.")


@pytest.mark.parametrize(
    "text",
    [
        "Models put <think>their thoughts</think> in tags.",
        "<think> is a tag for reasoning.",
        "<think> and </think> enclose reasoning.",
        "`<think>` opens it.",
        "</think> is the closing tag.",
        "Reasoning ends with\n</think>\nand then comes the answer.",
        "The parser failed on this line:\n</think>\nPlease fix it.",
        '{"content": "Done.</think> x"}',
        "The block ends with </think> as usual.",
        "Like this:\n```\nHmm.\n</think>\n```",
        "Like this:\n<think>\nHmm.\n</think>\nSee?",
    ],
)
def test_a_mention_of_the_tag_stays(text):
    assert split_reasoning(text) == ("", text)


def test_reasoning_that_never_ends_leaves_no_answer():
    assert split_reasoning("<think>\nLet me see")[1] == ""
    assert split_reasoning("<think> okay, I can just say Done")[1] == ""


def streamed(text, cuts):
    shown = []
    stream = ReplyStream(ModelRequest("", [Message.user("Go.")], [READ_FILE], 1000), shown.append)
    edges = [0, *sorted(cuts), len(text)]
    for start, end in pairwise(edges):
        stream.add(Delta(text[start:end]))
    return "".join(shown)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(WITH_REASONING), st.lists(st.integers(0, 45), max_size=20))
def test_no_reasoning_is_streamed_however_the_text_is_split(text, cuts):
    assert streamed(text, cuts) == "No."


def test_a_call_as_text_is_not_streamed_but_other_markup_is():
    assert streamed('<tool_call>{"name": "read_file"', range(30)) == ""
    assert streamed("<b>Bold</b>", range(11)) == "<b>Bold</b>"


async def test_it_goes_back_only_to_the_model_that_wrote_it(converse, server, talk, wire):
    server.script(say("<think>Secret plan.</think>Hello."), "Again.")
    reply = await talk.step()
    talk.messages.append(Message.user("More."))
    await talk.ask()
    other = converse(server.env(wire, "another-model"))
    other.messages = talk.messages
    await other.ask()

    assert (reply.message.text, "".join(talk.pieces)) == ("Hello.", "Hello.Again.")
    assert ["Secret plan" in str(each.body) for each in server.requests] == [False, True, False]
