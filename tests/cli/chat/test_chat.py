import base64
import re

from perdure import service
from perdure.core.states import ApprovalState, EffectState
from perdure.store.tables import ApprovalRow, EffectRow
from tests.support.conversations import converse, latest_message, reached
from tests.support.images import PNG, plain
from tests.support.model_server import KEY, Gate, attempts, call, say
from tests.support.waiting import eventually

REMOVE = call("terminal", command="touch x && rm x")


async def test_lines_and_a_paste_make_one_message_and_only_then_a_session(model, at_chat):
    converse(model)
    me = await at_chat()
    await me.enter("/tools off terminal", "off: terminal")
    await me.enter("/stauts", "Did you mean `/status`?")
    assert await me.client.sessions.newest() == []

    await me.enter("/etc/hosts\x1b\rtwo\n\x1b[200~three\rfour\x1b[201~", "Re: /etc/hosts")

    [request] = model.requests
    assert latest_message(request)[0] == "/etc/hosts\ntwo\nthree\nfour"
    assert "terminal" not in [tool["function"]["name"] for tool in request.body["tools"]]
    await eventually(lambda: re.search(r"\$0\.00\d*[1-9]", me.chat.status(40).plain))


async def test_a_retry_replaces_the_draft_and_the_text_is_seen_once(model, at_chat):
    gate = Gate()
    first = say("Wrong start. " * 20).cut_off().held(gate, mid_stream=True)
    model.respond = attempts(first, "The right text.")
    me = await at_chat()
    me.press("Hello.\r")
    await eventually(lambda: "Wrong start." in me.chat.draft)
    gate.release()

    await me.sees("The right text.")
    await me.idle()
    assert (me.text.count("The right text."), me.text.count("Wrong start.")) == (1, 0)


async def test_ctrl_c_clears_the_input_and_then_stops_the_turn(model, at_chat):
    converse(model, {"Go.": [say("Half of it. " * 20).held(Gate(), mid_stream=True)]})
    me = await at_chat()
    me.press("Go.\r")
    await eventually(lambda: me.chat.draft)
    me.press("oops\x03/status\r")
    await me.sees("Turn under way")

    me.press("\x03")

    await me.sees("It was stopped.")
    assert "Half of it." in me.text
    await me.enter("Again.", "Re: Again.")


async def test_a_message_to_a_busy_session_does_what_the_setting_says(model, at_chat):
    converse(model, {"Go.": [say("First.").held(gate := Gate())]})
    me = await at_chat(chat={"busy": "queue"})
    me.press("Go.\r")
    await reached(gate)
    me.press("Next.\r")
    await eventually(lambda: "next: Next." in "".join(map(str, me.chat.activity())))
    gate.release()

    await me.sees("First. ❯ Next. Re: Next.")  # noqa: RUF001


async def test_earlier_typing_answers_nothing_and_an_approval_says_its_reach(model, at_chat):
    converse(model, {"Go.": [REMOVE.held(gate := Gate()), REMOVE, "Both done."]})
    me = await at_chat()
    me.press("Go.\ry")
    await eventually(lambda: me.input == "y")
    gate.release()
    await me.asked("Allow it? [y/s/a/n]")
    await me.enter("", "Type one of")
    await me.asked("Allow it?")
    await me.enter("a better idea", "Type one of")
    await me.asked("Allow it?")

    await me.enter("s", "Both done.")

    assert "session any rm command, in this session" in me.text
    assert me.input == "y"


async def test_a_denial_and_an_answer_reach_the_model(user, model, at_chat):
    question = call("clarify", question="Which?", choices=["red", "blue"])
    converse(model, {"Go.": [REMOVE, question, "Fine."]})
    me = await at_chat()
    me.press("Go.\r")
    for prompt, answer in (("Allow it?", "n"), ("Why not?", "I need it"), ("Your answer", "2")):
        await me.asked(prompt)
        await me.enter(answer, prompt)

    await me.sees("Fine.")
    assert "I need it" in user.told()[0]
    assert user.told()[1] == "The answer: 2\nIf that is the number of a choice, it means: blue"


async def test_another_clients_turns_and_answers_show_up(model, at_chat, talker):
    converse(model, {"Go.": [REMOVE, "Removed."]})
    other = talker()
    await other.say("Before.")
    me = await at_chat(resume=other.session)
    await me.sees("Re: Before.")
    await other.send("Go.")
    await me.asked("Allow it?")

    await other.client.approvals.answer((await other.asked()).id, approved=True)

    await me.sees("Removed.")
    assert "no longer waits for you" in me.text
    assert me.chat.screen.question is None


async def test_history_is_the_profiles_own_masked_and_without_deleted_sessions(
    model, at_chat, talker
):
    converse(model)
    kept, deleted = talker(), talker()
    await kept.say(f"My key is {KEY}")
    await deleted.say("Forget this.")
    await talker(chat={}).say("Elsewhere.")
    await deleted.client.sessions.delete(deleted.session)
    me = await at_chat()

    me.press("\x1b[A")

    await eventually(lambda: me.input.startswith("My key is"))
    assert me.chat.screen.history.get_strings() == [me.input]
    assert KEY not in me.input


async def test_tab_completes_commands_arguments_and_paths(user, at_chat):
    (user.work / "my notes.md").touch()
    me = await at_chat()
    for typed, whole in (
        ("/bran", "/branch"),
        ("/tools off term", "/tools off terminal"),
        ("Read my", r"Read my\ notes.md"),
    ):
        me.press(typed)
        await eventually(lambda typed=typed: me.input == typed)
        if typed.startswith("/"):
            await eventually(lambda: me.chat.screen.input.complete_state)
        me.press("\t")
        await eventually(lambda whole=whole: me.input == whole)
        me.press("\x03")


async def test_images_go_with_the_next_message(user, model, at_chat):
    converse(model)
    (user.work / "a.dat").write_bytes(PNG)
    (user.work / "b c.png").write_bytes(plain("blue"))
    (user.work / "fake.png").write_text("text")
    me = await at_chat()
    await me.enter("/image fake.png", "is not a PNG")

    await me.enter(f"/image a.dat\r'{user.work}/b c.png'\rLook.", "Re: Look.")

    assert "Look. [2 images]" in me.text
    assert base64.b64encode(plain("blue")).decode() in str(model.requests[0].body)


async def test_with_no_model_it_says_so_at_once_and_loses_no_message(user, model, at_chat):
    converse(model)
    name = user.env.pop("PERDURE_MODEL")
    me = await at_chat()
    await me.sees("No model is set.")
    await me.enter("Hello.", "No model is set.")
    assert me.input == "Hello."

    await me.enter(f"\x03/model {name}\rHello.", "Re: Hello.")


async def test_a_session_that_is_deleted_meanwhile_does_not_end_the_chat(model, at_chat):
    converse(model)
    me = await at_chat()
    await me.enter("One.", "Re: One.")
    await me.client.sessions.delete(me.active.session)

    await me.enter("Two.", "no session")
    await me.enter("\x03/new\rThree.", "Re: Three.")
    await me.leave()
    assert f"chat --resume {me.active.session[:8]}" in me.text


async def test_a_message_starts_a_service_that_was_stopped_meanwhile(user, home, model, at_chat):
    converse(model)
    user.env = home.env | model.env()
    me = await at_chat()
    await me.enter("One.", "Re: One.")
    await me.idle()

    await service.stop(home.settings)

    await me.enter("Two.", "Re: Two.")
    assert "Error" not in me.text


async def test_an_effect_in_doubt_is_ruled_on(user, model, at_chat):
    converse(model, {"Go.": [REMOVE, "Went on."]})
    me = await at_chat()
    me.press("Go.\r")
    await me.asked("Allow it?")
    [approval] = await me.client.approvals.pending()

    def lose_its_worker(db):
        db.get_one(ApprovalRow, approval.id).state = ApprovalState.USED
        db.get_one(EffectRow, approval.effect).state = EffectState.IN_DOUBT

    await me.client.store.write(lose_its_worker)
    await me.asked("Did it happen? [y/n]")
    await me.enter("y", "Went on.")
    assert "ruled that terminal happened" in user.told()[0]
