"""Which session a resent history belongs to."""

from datetime import timedelta

import pytest

from perdure.client.sessions.conversations import Conversations
from perdure.core.errors import PerdureError
from perdure.gateway.http.reply_stream import CUT_OFF
from perdure.sessions import threads
from tests.support.conversations import converse, make_profile
from tests.support.front_end import FrontEnd
from tests.support.model_server import KEY, Gate, attempts, call, say

WRITE = call("write_file", path="note.txt", content="milk")


def test_regenerating_and_editing_start_from_the_history_that_is_sent(user, api):
    converse(user.model)
    chat = FrontEnd(api())
    chat.history = [{"role": "assistant", "content": f"Welcome. The key is {KEY}"}]
    chat.say("One")
    chat.say("Two")
    sessions = [chat.session]
    for again in ("Two", "Three"):
        del chat.history[-2:]
        assert chat.say(again) == f"Re: {again}"
        sessions.append(chat.session)
    assert chat.say("Four") == "Re: Four"
    assert len({*sessions}) == 3 and chat.session == sessions[-1]
    asked = user.model.requests[-1].text
    assert "Re: One" in asked and "Welcome" in asked
    assert "Two" not in asked and KEY not in asked


def test_a_regenerated_answer_knows_what_the_dropped_one_did(user, api):
    user.model.script(WRITE, say("Noted."))
    chat = FrontEnd(api())
    chat.request("Note", system="It is 11:59 AM.")
    assert "answered before" not in user.model.requests[-1].text

    user.model.respond = lambda _: say("It is there already.")
    for _ in range(2):
        chat.request("Note", system="It is 1:00 PM.")
        assert "done twice.]\n- write_file note.txt" in user.model.requests[-1].text


def test_a_dropped_connection_and_a_retried_model_call_give_the_text_once(user, api):
    reply, gate = say("The first half is here, and the second half follows."), Gate()
    user.model.respond = attempts(reply.held(gate, mid_stream=True).cut_off(), reply)
    chat = FrontEnd(api())
    with chat.request("Tell me", stream=True) as dropped:
        next(chunk for chunk in dropped if chunk.choices[0].delta.content)
    first, heard = chat.session, ""
    for chunk in chat.request("Tell me", stream=True):
        if heard := heard + (chunk.choices[0].delta.content or ""):
            gate.release()
    assert (heard, chat.session, len(user.model.requests)) == (reply.text, first, 2)


def test_a_message_after_the_stop_button_ends_the_turn_and_keeps_the_session(user, api):
    converse(user.model, {"Long": [say("It was a dark night.").held(Gate(), mid_stream=True)]})
    chat = FrontEnd(api())
    with chat.request("Long", stream=True) as stopped:
        chat.keep("Long", next(filter(None, (c.choices[0].delta.content for c in stopped))))
    first = chat.session
    assert (chat.say("Short", stream=True), chat.session) == ("Re: Short", first)


@pytest.mark.parametrize("kept", [[], [{"role": "assistant", "content": ""}]])
def test_a_message_after_a_stop_before_any_text_does_not_ask_for_the_first_again(user, api, kept):
    converse(user.model, {"Pay": [say("Paid.").held(gate := Gate())]})
    chat = FrontEnd(api())
    with chat.request("Pay", stream=True):
        assert gate.reached.wait(60)
    first, chat.history = chat.session, [{"role": "user", "content": "Pay"}, *kept]

    chat.say("Wait")
    assert (chat.say("Thanks"), chat.session) == ("Re: Thanks", first)
    assert len(user.json("sessions", "list")) == 1


def test_a_message_whose_answer_was_dropped_or_that_never_came_keeps_the_session(user, api):
    converse(user.model)
    chat = FrontEnd(api())
    chat.say("Pay")
    first, chat.history = chat.session, [{"role": "user", "content": "Pay"}]

    assert (chat.say("Well?"), chat.session) == ("Re: Well?", first)
    chat.history.append({"role": "user", "content": "Lost."})
    assert (chat.say("Again."), chat.session) == ("Re: Lost.\n\nAgain.", first)
    assert (chat.say("Thanks."), chat.session) == ("Re: Thanks.", first)


def test_regenerating_after_a_dropped_answer_recalls_the_calls_of_both_turns(user, api):
    converse(user.model, {"Note": [WRITE, say("Noted.")]})
    chat = FrontEnd(api())
    chat.say("Note")
    chat.history = [{"role": "user", "content": "Note"}]

    for _ in range(2):
        chat.request("Wait")
    assert "- write_file note.txt" in user.model.requests[-1].text


def test_regenerating_recalls_no_call_of_an_answer_that_was_kept(user, api):
    converse(user.model, {"Note": [WRITE, say("Noted.")]})
    chat = FrontEnd(api())
    chat.say("Note")
    chat.history.append({"role": "user", "content": "Lost."})

    for _ in range(2):
        chat.request("Again.")
    assert "answered before" not in user.model.requests[-1].text


def test_a_retry_brings_all_the_messages_that_were_never_stored(user, api, monkeypatch):
    converse(user.model)
    chat = FrontEnd(api())
    chat.say("Pay")
    chat.history.append({"role": "user", "content": "Lost."})
    send, failures = Conversations.send, [PerdureError("The store is down.", "Wait.")]

    async def failing_once(*arguments, **options):
        if failures:
            raise failures.pop()
        return await send(*arguments, **options)

    monkeypatch.setattr(Conversations, "send", failing_once)
    assert (chat.say("Again."), failures) == ("Re: Lost.\n\nAgain.", [])


def test_a_new_chat_that_begins_like_an_old_one_is_kept_apart(user, api, monkeypatch):
    converse(user.model)
    chat = FrontEnd(api())
    chat.say("Hello")
    old, chat.history = chat.session, [{"role": "user", "content": "Hello"}]
    monkeypatch.setattr(threads, "KEPT_FOR_RETRY", timedelta())

    chat.say("Pay")
    assert chat.session != old


@pytest.mark.parametrize("again", ["Two", "Edited"])
def test_a_changed_chat_leaves_alone_another_that_began_alike(user, api, again):
    converse(user.model)
    chat, other = FrontEnd(api()), FrontEnd(api())
    chat.say("Hi")
    chat.say("Two")
    del chat.history[-2:]
    converse(user.model, {"Hi": [say("Good day.").held(gate := Gate())]})

    with other.request("Hi", stream=True) as chunks:
        assert gate.reached.wait(60)
        chat.say(again)
        gate.release()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Good day."
    assert chat.session != other.session and "Re: Hi" in user.model.requests[-1].text


def test_chats_that_differ_only_in_their_instructions_are_kept_apart(user, api):
    scripts = {"Note": [WRITE, say("Noted.")], "Ask": [call("clarify", question="Which?"), "Good."]}
    converse(user.model, scripts)
    chats = {name: FrontEnd(api()) for name in ("For Ann.", "For Bob.")}
    for text in ("Note", "Ask", "Oat"):
        for name, chat in chats.items():
            chat.say(text, system=name)
            sent = user.model.requests[-1].text
            assert [each for each in chats if each in sent] == [name]
            assert "answered before" not in sent
    assert len(user.json("sessions", "list")) == 2


def test_regenerating_does_not_go_on_from_a_chat_with_other_instructions(user, api):
    converse(user.model)
    ann, bob = FrontEnd(api()), FrontEnd(api())
    ann.say("Hi", system="For Ann.")
    bob.say("Hi", system="For Bob.")
    for _ in range(2):
        bob.request("More", system="For Bob.")
    assert "Ann" not in user.model.requests[-1].text


def test_a_clock_in_the_instructions_loses_no_session_and_no_approval(user, api):
    converse(user.model, {"Note": [WRITE, say("Noted.")]})
    chat = FrontEnd(api(), make_profile(user, chat={"authority": {"ask": ["write_file"]}}))
    clock = (f"It is 2026-05-01T09:30:{second:02}.5Z." for second in range(60))
    chat.request("Note", system=next(clock))
    first = chat.session
    chat.say("Note", system=next(clock))
    assert (chat.say("/approve", system=next(clock)), chat.session) == ("Noted.", first)

    user.model.respond = lambda _: say("The same words.")
    chat.request("Well?", system=next(clock))
    chat.say("Well?", system=next(clock))
    regenerated = chat.session
    chat.say("Thanks", system=next(clock))
    assert chat.session == regenerated


def test_a_stop_after_a_retried_model_call_ends_the_turn_and_keeps_the_session(user, api):
    broken, retried = Gate(), Gate()
    first_try = say("It was a dark night.").held(broken, mid_stream=True).cut_off()
    second_try = say("Once upon a time.").held(retried, mid_stream=True)
    converse(user.model, {"Long": [attempts(first_try, second_try)]})
    chat, heard = FrontEnd(api()), ""
    with chat.request("Long", stream=True) as stopped:
        while CUT_OFF not in heard:
            if heard := heard + (next(stopped).choices[0].delta.content or ""):
                broken.release()
    first = chat.session
    chat.keep("Long", heard)
    assert (chat.say("Short"), chat.session) == ("Re: Short", first)
    assert retried.abandoned.wait(60)


def test_a_history_that_may_be_of_either_chat_joins_neither(user, api):
    converse(user.model)
    ann, bob = FrontEnd(api()), FrontEnd(api())
    ann.say("Hi", system="For Ann, at noon.")
    bob.say("Hi", system="For Bob, at noon.")
    ann.say("More", system="For Ann, at one.")
    assert "Bob" not in user.model.requests[-1].text

    first = ann.session
    ann.say("Again", system="For Ann, at two.")
    assert ann.session == first


def test_a_stop_after_the_last_word_was_sent_keeps_the_session(user, api):
    converse(user.model, {"Note": [WRITE.saying("On it."), say("Noted, at length.")]})
    chat = FrontEnd(api())
    chat.say("Note", stream=True)
    first, chat.history[-1]["content"] = chat.session, "On it.\n\nNot"
    assert (chat.say("Next"), chat.session) == ("Re: Next", first)


def test_instructions_that_change_with_the_stop_button_are_given(user, api):
    converse(user.model, {"Long": [say("Bonjour.").held(gate := Gate())]})
    chat = FrontEnd(api())
    with chat.request("Long", system="Use French.", stream=True):
        assert gate.reached.wait(60)
    first, chat.history = chat.session, [{"role": "user", "content": "Long"}]

    chat.say("Again", system="Use German.")
    assert chat.session == first and "Use German." in user.model.requests[-1].text
