"""The Responses API, as the `openai` package uses it. The package checks each answer's shape."""

from contextlib import closing

import openai
import pytest

from perdure.store import origins, transcript
from perdure.store.database import Store
from perdure.store.tables.origins import OriginRow
from tests.support.api_client import PNG
from tests.support.conversations import converse, make_profile
from tests.support.model_server import Gate, call, error, say

WRITE = call("write_file", path="note.txt", content="milk")


def responses_of(api):
    url = str(api.base_url.join("/v1"))
    return openai.OpenAI(
        base_url=url, api_key=api.token, http_client=api, _strict_response_validation=True
    ).responses


def session_of(response):
    return response.id.split("_")[1]


def test_a_conversation_goes_on_by_id_and_branches_from_an_earlier_one(user, api):
    work = [WRITE.saying("On it.").with_usage(100, 10), say("Noted.").with_usage(200, 20)]
    converse(user.model, {"Note milk": work})
    responses = responses_of(api())

    with responses.stream(model="default", input="Note milk", instructions="Be brief.") as stream:
        events = list(stream)
        first = stream.get_final_response()
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == first.output_text == "On it.\n\nNoted."
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[0].response.id == first.id
    assert (first.usage.input_tokens, first.usage.total_tokens) == (300, 330)
    assert "Be brief." in user.model.requests[0].text

    content = [{"type": "input_text", "text": "This?"}, {"type": "input_image", "image_url": PNG}]
    second = responses.create(
        model="default", input=[{"role": "user", "content": content}], previous_response_id=first.id
    )
    asked = user.model.requests[-1]
    assert (len(asked.tool_results), len(asked.images)) == (1, 1)
    assert (session_of(second), second.previous_response_id) == (session_of(first), first.id)

    other = responses.create(model="default", input="Or that?", previous_response_id=first.id)
    told = [text for turn in user.model.requests[-1].turns for text in turn.texts]
    assert session_of(other) != session_of(first) and other.output_text == "Re: Or that?"
    assert all(word in "".join(told) for word in ("Note milk", "Noted."))
    assert "This?" not in "".join(told)


def test_a_branch_has_read_the_untrusted_text_that_its_origin_read(user, api):
    converse(user.model)
    responses = responses_of(api())
    first = responses.create(model="default", input="Hi")
    with closing(Store.open(user.home.settings)) as store:
        read = OriginRow(transcript_id=transcript.id_for(session_of(first)), untrusted="a page")
        store.write_now(origins.add, read)
        _, branch = (
            responses.create(model="default", input=text, previous_response_id=first.id)
            for text in ("One", "Another")
        )
        found = store.read_now(origins.of, transcript.id_for(session_of(branch)))

    assert session_of(branch) != session_of(first)
    assert "a page" in [each.untrusted for each in found]


def test_a_stream_whose_token_is_revoked_raises(user, api):
    user.model.script(say("The first half, and the second.").held(gate := Gate(), mid_stream=True))
    events = responses_of(api()).create(model="default", input="Hi", stream=True)
    next(event for event in events if event.type == "response.output_text.delta")
    user.cli("tokens", "revoke", user.json("tokens", "list")[0]["id"])
    gate.release()

    with pytest.raises(openai.APIError, match="revoked"):
        list(events)


def test_a_history_that_is_sent_again_finds_its_session(user, api):
    converse(user.model)
    responses, history = responses_of(api()), [{"role": "user", "content": "Hi"}]
    first = responses.create(model="default", input=history, store=False)
    history += [*first.output, {"role": "user", "content": "Bye"}]

    second = responses.create(model="default", input=history, store=False)

    assert (second.output_text, session_of(second)) == ("Re: Bye", session_of(first))


def test_an_approval_that_is_sent_twice_approves_one_call(user, api):
    other = call("write_file", path="other.txt", content="eggs")
    converse(user.model, {"Note": [WRITE, other, say("Noted.")]})
    profile = make_profile(user, chat={"authority": {"ask": ["write_file"]}})
    responses = responses_of(api())

    def approve(after):
        return responses.create(model=profile, input="/approve", previous_response_id=after.id)

    first = responses.create(model=profile, input="Note")
    assert "note.txt" in first.output_text and "/approve" in first.output_text
    assert "other.txt" in approve(first).output_text
    again = approve(first)
    assert "other.txt" in again.output_text and len(user.model.requests) == 2
    assert approve(again).output_text == "Noted."


def test_a_failed_turn_is_an_error_that_is_not_retried(user, api):
    user.model.respond = lambda _: error(400)
    responses = responses_of(api())

    with pytest.raises(openai.InternalServerError, match="The turn failed"):
        responses.create(model="default", input="Hi")
    assert len(user.model.requests) == 1
    *_, last = responses.create(model="default", input="Again", stream=True)
    assert (last.type, last.response.status) == ("response.failed", "failed")
    assert "The turn failed" in last.response.error.message


def test_bad_requests_get_the_errors_that_openai_gives(user, api):
    converse(user.model)
    responses = responses_of(api())
    theirs = responses_of(api(name=f"{user.name}-2")).create(model="default", input="Hi").id
    gone = "previous_response_not_found", "previous_response_id"

    for fields, expected in [
        ({"previous_response_id": theirs}, (400, *gone)),
        ({"previous_response_id": "resp_1"}, (400, *gone)),
        ({"model": "gpt-4.1"}, (404, "model_not_found", "model")),
        ({"input": 7}, (400, "invalid", "input")),
        ({"input": " "}, (400, "invalid", None)),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, (400, "invalid", "input")),
        ({"background": True}, (400, "unsupported_parameter", "background")),
    ]:
        with pytest.raises(openai.APIStatusError) as refused:
            responses.create(**{"model": "default", "input": "Hi"} | fields)
        assert (refused.value.status_code, refused.value.code, refused.value.param) == expected
    assert len(user.model.requests) == 1
