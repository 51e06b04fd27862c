import pytest

from perdure.providers.base import ReplyDefect
from perdure.providers.repetition import TEXT_LIMIT, RepetitionDetector
from tests.support.model_server import call, say

SENTENCE = "The job is done, and nothing more is needed. "
PARAGRAPH = "".join(f"Step {word} was taken with care, as planned. " for word in "abcdefghijkl")


def loops(text):
    detector = RepetitionDetector(TEXT_LIMIT)
    for start in range(0, len(text), 4):
        detector.add(text[start : start + 4])
    return detector.is_looping


@pytest.mark.parametrize(
    "text",
    [
        "An opening. " + SENTENCE * 30,
        PARAGRAPH * 5,
        "\n" * 1300,
        "0" * 1300,
        "".join(f"{number}. Check the log again.\n" for number in range(1, 80)),
    ],
    ids=["sentence", "paragraph", "blank lines", "digits", "list"],
)
def test_a_loop_is_found_within_a_few_hundred_tokens(text):
    assert loops(text)


@pytest.mark.parametrize(
    "text",
    [
        SENTENCE * 10,
        PARAGRAPH * 3,
        "".join(f"| host-{number} | up | 0 errors |\n" for number in range(500)),
        "\n".join(map(str, range(2000))),
        SENTENCE * 30 + PARAGRAPH,
    ],
    ids=["short", "three times", "table", "counting", "over"],
)
def test_text_that_is_only_regular_is_no_loop(text):
    assert not loops(text)


@pytest.mark.parametrize(
    "answer", [say(SENTENCE * 100), call("read_file", path=SENTENCE * 100)], ids=["text", "call"]
)
async def test_an_endless_stream_is_cut_off_and_paid_for(talk, server, answer):
    server.respond = answer.endless()
    error = await talk.failure()

    assert error.flaw is ReplyDefect.REPETITION
    assert error.usage.estimated and error.usage.output_tokens > 500


async def test_a_loop_that_reaches_the_cap_is_dropped_too(talk, server):
    server.respond = say(SENTENCE * 100).stopped("length")
    assert (await talk.failure()).flaw is ReplyDefect.REPETITION


async def test_a_model_that_insists_may_repeat_itself_for_longer(talk, server):
    server.respond = say(SENTENCE * 100).stopped("length")
    assert (await talk.ask(may_repeat=True)).message.text == SENTENCE * 100


async def test_repetition_that_ends_by_itself_is_an_answer(talk, server):
    server.respond = say(SENTENCE * 100)
    assert (await talk.ask()).message.text == SENTENCE * 100


async def test_a_model_that_writes_on_after_its_call_is_not_waited_for(talk, server):
    written = '{"name": "read_file", "arguments": {"path": "a.txt"}}\n'
    server.respond = say(written + "It holds three lines. " * 6).endless()
    reply = await talk.ask(requires_call=True)

    assert [(each.name, each.arguments) for each in reply.message.calls] == [
        ("read_file", {"path": "a.txt"})
    ]
    assert reply.message.text == "" and not talk.pieces
