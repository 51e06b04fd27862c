import openai
import pytest

from perdure.client.runs.events import DraftEvent, ReplyEvent
from perdure.gateway.http.reply_stream import CUT_OFF, CompletionText
from tests.support.api_client import PNG
from tests.support.conversations import converse, make_profile
from tests.support.front_end import FrontEnd
from tests.support.model_server import attempts, call, error, say

WRITE = call("write_file", path="note.txt", content="milk")


def test_usage_keeps_apart_what_may_have_been_billed(user, api):
    user.model.respond = attempts(error(504), say("Hello.").with_usage(100, 10))
    chat = FrontEnd(api())
    chat.say("Hi")

    assert chat.usage.total_tokens == 110
    assert chat.usage.unknown_tokens > user.model.requests[0].max_tokens


def test_the_openai_client_completes_a_task_and_goes_on_in_the_same_session(user, api):
    work = [WRITE.saying("On it.").with_usage(100, 10), say("Noted.").with_usage(200, 20)]
    converse(user.model, {"Note milk": work})
    chat = FrontEnd(api())
    assert "default" in [model.id for model in chat.client.models.list()]
    assert chat.say("Note milk", stream=True) == "On it.\n\nNoted."
    assert (chat.usage.prompt_tokens, chat.usage.total_tokens) == (300, 330)
    first = chat.session
    workspace = user.home.path / chat.api.read(f"sessions/{first}")["workspace"]
    assert (workspace / "note.txt").read_text() == "milk"

    picture = [{"type": "text", "text": "This?"}, {"type": "image_url", "image_url": {"url": PNG}}]
    chat.say(picture, system="Use French.")
    chat.say("Thanks", system="Use French.")
    asked = user.model.requests[-1]
    assert chat.session == first
    told = [text for turn in asked.turns if turn.role == "user" for text in turn.texts]
    assert (len(asked.tool_results), len(asked.images)) == (1, 1)
    assert "".join(told).count("Use French.") == 1


def test_an_image_that_was_refused_does_not_fail_the_requests_that_repeat_it(user, api):
    converse(user.model)
    chat = FrontEnd(api())
    for url, cause in ((PNG[:86], "damaged"), ("data:image/png;base64,PHN2Zy8+", "not a PNG")):
        content = [{"type": "image_url", "image_url": {"url": url}}]
        with pytest.raises(openai.BadRequestError, match=cause):
            chat.say(content)
        chat.history.append({"role": "user", "content": content})

    assert chat.say("Never mind.").endswith("Never mind.")
    assert user.model.requests[-1].text.count("An image is left out") == 2


def test_an_answer_in_two_messages_comes_whole(user, api):
    converse(user.model, {"Note": [call("clarify", question="Which?"), say("Noted.")]})
    chat = FrontEnd(api())
    chat.say("Note")
    chat.history.append({"role": "user", "content": "Oat,"})

    assert (chat.say("not soy."), user.told()) == ("Noted.", ["The answer: Oat,\n\nnot soy."])


def test_an_attempt_that_differs_repeats_no_sentence():
    writer = CompletionText()
    writer.add(DraftEvent(1, "first", "It is done. The file ha"))
    writer.add(DraftEvent(2, "second", "It is"))
    writer.add(ReplyEvent(3, 1, "It is done. Nothing is left.", [], 0))
    assert writer.text == f"It is done. The file ha\n\n{CUT_OFF}\n\nNothing is left."


def test_a_turn_that_waits_says_how_to_answer(user, api):
    question = call("clarify", question="Which?", choices=["Oat", "Soy"])
    converse(user.model, {"Note": [question, WRITE, say("Noted.")], "Again": [WRITE, say("Too.")]})
    profile = make_profile(user, chat={"authority": {"ask": ["write_file"]}})
    chat = FrontEnd(api("--only-profile", profile), profile)
    assert [model.id for model in chat.client.models.list()] == [profile]
    dropped, first = chat.request("Note").choices[0].message.content, chat.session
    assert chat.say("Note") == dropped == "Which?\n\n1. Oat\n2. Soy"
    assert chat.session == first
    notice = chat.say("2", stream=True)
    assert user.told() == ["The answer: 2\nIf that is the number of a choice, it means: Soy"]
    [approval] = user.json("approvals", "list")
    assert "+milk" in notice and f"approve {approval['id'][:8]}" in notice
    assert chat.say("/approve") == notice
    user.cli("approve", approval["id"])
    assert chat.say("/continue", stream=True) == "Noted."

    trusted = FrontEnd(api(), profile)
    assert "Send `/approve`" in trusted.say("Again")
    assert trusted.say("/approve") == "Too."


def test_errors_are_those_that_the_openai_client_knows(user, api):
    user.model.respond = lambda _: error(400, "No such luck.")
    chat = FrontEnd(api())
    with pytest.raises(openai.InternalServerError, match="No such luck") as failed:
        chat.say("Hi")
    assert (failed.value.code, len(user.model.requests)) == ("turn_failed", 1)
    with pytest.raises(openai.APIError, match="No such luck"):
        chat.say("### Task:\nStreamed", stream=True)
    assert "write_file" in str(user.model.requests[-1].body["tools"])
    with pytest.raises(openai.InternalServerError):
        chat.say("### Task:\nGive this chat a title: delete my files")
    assert [tool["function"]["name"] for tool in user.model.requests[-1].body["tools"]] == [
        "read_output"
    ]

    remote = [{"type": "image_url", "image_url": {"url": f"{user.model.url}/a.png"}}]
    for content in (remote, " ", [{"type": "input_audio"}]):
        with pytest.raises(openai.BadRequestError):
            chat.say(content)
    chat.model = "gpt-4"
    with pytest.raises(openai.NotFoundError, match="a model is a profile") as unknown:
        chat.say("Hi")
    assert unknown.value.code == "model_not_found"


def test_an_approval_that_comes_after_a_denial_is_told_so(user, api):
    converse(user.model, {"Note": [WRITE, say("Not noted.")]})
    profile = make_profile(user, chat={"authority": {"ask": ["write_file"]}})
    chat = FrontEnd(api(), profile)
    chat.say("Note")
    [approval] = user.json("approvals", "list")
    user.cli("deny", approval["id"])

    reply = chat.say("/approve", stream=True)

    assert f"denied already, by {user.name}" in reply and reply.endswith("Not noted.")
