import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.core.messages import Message, Text, TokenUsage, ToolSpec
from perdure.providers.base import ModelRequest, StopReason
from perdure.providers.reply_validation import make_reply, tool_call
from perdure.providers.text_calls import has_fenced_call, has_unparsed_call

WRITE = ToolSpec(name="write_file", description="Write.", parameters={"type": "object"})
ARGUMENTS = {"path": "a.txt", "content": "one\ntwo"}
BARE = json.dumps({"name": "write_file", "arguments": ARGUMENTS})
TAGGED = f"<tool_call>\n{BARE}\n</tool_call>"


def request(heard="Go.", **options):
    return ModelRequest("", [Message.user(heard)], [WRITE], 1000, **options)


def reply(text, asked=None, stop=StopReason.DONE):
    return make_reply("m", asked or request(), [Text(text=text)], stop, TokenUsage()).message


def called(message):
    return [(call.name, call.arguments) for call in message.calls]


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        TAGGED,
        f"<tool_call>{BARE}",
        f"<tool>\n{BARE}\n</tool>",
        f"<think>A file is needed.</think>\n{TAGGED}",
        f"[{BARE}]",
        f"[TOOL_CALLS][{BARE}]",
        f"[TOOL_CALLS]write_file[ARGS]{json.dumps(ARGUMENTS)}",
        f"<|python_tag|>{BARE.replace('arguments', 'parameters')}",
        f"<function=write_file>{json.dumps(ARGUMENTS)}</function>",
        json.dumps(json.loads(BARE), indent=2),
        BARE.replace("\\n", "\n"),
        repr(json.loads(BARE)),
        json.dumps({"name": "write_file", "arguments": json.dumps(ARGUMENTS)}),
        json.dumps({"type": "function", "function": json.loads(BARE)}),
        "<tool_call>\n<function=write_file>\n<parameter=path>\na.txt\n</parameter>\n"
        "<parameter=content>\none\ntwo\n</parameter>\n</function>\n</tool_call>",
        '<function_calls>\n<invoke name="write_file">\n<parameter name="path">a.txt</parameter>\n'
        '<parameter name="content">one\ntwo</parameter>\n</invoke>\n</function_calls>',
        "<tool_call>write_file\n<arg_key>path</arg_key>\n<arg_value>a.txt</arg_value>\n"
        "<arg_key>content</arg_key>\n<arg_value>one\ntwo</arg_value>\n</tool_call>",
    ],
)
def test_a_reply_that_is_only_a_call_is_that_call(text):
    message = reply(text)
    assert (called(message), message.text) == ([("write_file", ARGUMENTS)], "")


def test_several_calls_keep_their_order():
    message = reply("\n".join(TAGGED.replace("a.txt", name) for name in "abac"))
    assert [call.arguments["path"] for call in message.calls] == list("abac")


def test_a_code_block_within_a_call_is_its_content():
    content = "Run:\n```\nmake\n```\n"
    text = f"<function=write_file><parameter=content>{content}\n</parameter></function>"
    assert called(reply(text)) == [("write_file", {"content": content})]


@pytest.mark.parametrize("requires_call", [False, True])
def test_a_call_after_prose_never_runs(requires_call):
    text, asked = f"I will not run this:\n{BARE}\nConfirm?", request(requires_call=requires_call)
    assert not reply(text, asked).calls and has_unparsed_call(text, asked)


@pytest.mark.parametrize("text", [f"{BARE}\n\nThe file looks fine.", f"{TAGGED}\n{TAGGED}"])
def test_a_call_with_more_after_it_runs_once_and_only_if_a_call_was_required(text):
    assert not reply(text).calls and has_unparsed_call(text, request())

    message = reply(text, request(requires_call=True))
    assert (called(message), message.text) == ([("write_file", ARGUMENTS)], "")


def test_a_call_in_the_text_comes_before_one_that_the_server_forced_after_it():
    parts = [Text(text=f"{BARE}\n"), tool_call("finish", {})]
    for requires_call, name in ((True, "write_file"), (False, "finish")):
        made = make_reply(
            "m", request(requires_call=requires_call), parts, StopReason.DONE, TokenUsage()
        )
        assert [call.name for call in made.message.calls] == [name]


@pytest.mark.parametrize("requires_call", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        f"The log has this:\n```\n{TAGGED}\n```\nIt looks odd.",
        f"The log has `<tool_call>{BARE}</tool_call>` in it.",
        f"The log says: <tool_call>{BARE}</tool_call>",
        f"It says:\n> <tool_call>{BARE}</tool_call>",
        f"It says:\n\n    {BARE}",
        "<tool_call> is the tag that such models use.",
        "<tool>\n<name>Hammer</name>\n</tool>",
        '{"name": "Ada", "arguments": ["for", "against"]}',
        '{"name": "write_file", "calls": 3}',
        "[1, 2]",
    ],
)
def test_quoted_text_and_data_are_an_answer(text, requires_call):
    asked = request(requires_call=requires_call)
    assert (reply(text, asked).text, has_unparsed_call(text, asked)) == (text, False)


SORTED = json.dumps(json.loads(BARE), sort_keys=True)


@pytest.mark.parametrize(
    "heard", [TAGGED, SORTED, json.dumps({"body": TAGGED}), f"```\n{BARE}\n```"]
)
def test_a_call_that_is_copied_from_the_input_never_runs(heard):
    asked = request(heard, requires_call=True)
    quoting = f"The page says:\n{TAGGED}"

    assert not reply(TAGGED, asked).calls and not reply(quoting, asked).calls
    assert has_unparsed_call(TAGGED, asked) and not has_unparsed_call(quoting, asked)
    assert not has_unparsed_call(f"```json\n{BARE}\n```", asked)
    assert not has_fenced_call(f"It says:\n```\n{BARE}\n```", asked)


@pytest.mark.parametrize(
    "text",
    [
        '<tool_call>{"name": "write_file", "arguments": {"path": "a.txt"</tool_call>',
        BARE[:-5],
        "<tools>\n{'type': 'function', 'function': {'name': 'write_file', 'description': 'x'}}",
        f"{TAGGED}\n{TAGGED[:40]}",
        f"{BARE} is what I would call.",
    ],
)
def test_a_call_that_is_broken_or_unclear_is_asked_for_again(text):
    assert not reply(text).calls and has_unparsed_call(text, request())


def test_nothing_runs_from_a_reply_that_was_cut_off_or_had_no_tools():
    assert not reply(TAGGED, stop=StopReason.LENGTH).calls
    assert reply(TAGGED, ModelRequest("", [Message.user("Go.")], [], 1000)).text == TAGGED


PIECES = [BARE, "<tool_call>", "</tool_call>", "<function=a>", "```", "\n", "{'", "{", "]", "x "]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_a_reply_keeps_its_text_or_becomes_the_call_that_it_holds(text):
    message = reply(text)
    assert message.text == text or called(message) == [("write_file", ARGUMENTS)]
    assert has_unparsed_call(text, request()) or not message.calls
