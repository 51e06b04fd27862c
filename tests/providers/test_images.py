from perdure.core.messages import Message, Text, ToolCall
from perdure.providers.history_checks import UNSEEN
from perdure.providers.tokens import message_tokens
from tests.support.images import plain, stored

ONE, TWO, THREE = (stored(plain(colour)) for colour in ("red", "green", "blue"))


def history():
    calls = tuple(ToolCall(id=name, name="read_file") for name in "abc")
    return [
        Message.user("Go."),
        Message(role="assistant", parts=calls),
        Message.result("a", "First.", images=(ONE,)),
        Message.result("b", "Second."),
        Message.result("c", "", images=(TWO,)),
        Message(role="user", parts=(Text(text="And this?"), THREE)),
    ]


async def test_the_images_of_results_reach_the_model_in_order(talk, server):
    server.respond = "Seen."
    talk.messages = history()
    await talk.step()
    talk.messages.append(Message.user("Again."))
    await talk.step()
    first, second = server.requests
    assert first.images == second.images == [ONE.data, TWO.data, THREE.data]
    assert first.tool_results[:2] == ["First.", "Second."]
    assert second.items[: len(first.items)] == first.items


async def test_chat_completions_gets_them_in_one_message_after_the_last_result(converse, server):
    server.respond = "Seen."
    talk = converse(server.env("chat"))
    for talk.messages in (history(), history()[:-1]):
        await talk.ask()
        roles = [item["role"] for item in server.requests[-1].items]
        assert roles == ["system", "user", "assistant", "tool", "tool", "tool", "user"]


async def test_a_model_without_vision_is_told_what_it_misses(talk, server):
    server.respond = "Unseen."
    talk.configure(vision=False)
    talk.messages = history()
    await talk.ask()
    assert server.requests[0].images == []
    assert server.requests[0].text.count(UNSEEN) == 3


def test_the_images_of_a_result_count_towards_its_size():
    bare, shown = Message.result("a", "x"), Message.result("a", "x", images=(ONE, TWO))
    assert message_tokens(shown) - message_tokens(bare) == 3200
