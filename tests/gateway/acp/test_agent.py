import asyncio
import base64
import json

import acp
import pytest
from acp import schema
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.client.runs.events import DraftEvent, ReplyEvent
from perdure.core.errors import UsageError
from perdure.core.states import ApprovalState, EffectState
from perdure.gateway.acp.content import message_of
from perdure.gateway.acp.updates import CUT_OFF, reply_text
from perdure.store.tables import ApprovalRow, EffectRow
from tests.support.conversations import converse, is_sub_agent, latest_message, make_profile
from tests.support.editor import Editor, editing
from tests.support.home import PERDURE
from tests.support.images import PNG
from tests.support.model_server import Gate, attempts, call, calls, error, say

TOUCH = call("terminal", command="touch made")
WHICH = call("clarify", question="Which colour?", choices=["red", "blue"])


@pytest.fixture
def careful(user):
    """A profile in which every command asks."""
    return make_profile(user, chat={"authority": {"ask": ["terminal"]}})


@pytest.fixture
async def editor(user, careful):
    async with editing(user, profile=careful) as opened:
        yield opened


def encoded(data):
    return base64.b64encode(data).decode()


def embedded(uri, **held):
    kind = schema.TextResourceContents if "text" in held else schema.BlobResourceContents
    return schema.EmbeddedResourceContentBlock(resource=kind(uri=uri, **held))


async def test_calls_show_with_kinds_places_and_results_and_again_on_load(
    user, model, editor, careful
):
    (user.work / "a.txt").write_text("one\n")
    reading = calls(call("read_file", path="a.txt"), call("read_file", path="none.txt"))
    patching = call("patch", path="a.txt", old_string="one", new_string="two")
    planning = call("todo", tasks='[{"text": "Edit", "status": "done"}]')
    converse(model, {"Edit.": [reading.saying("Looking."), calls(patching, planning), "Done."]})

    assert await editor.say("Edit.") == "end_turn"
    async with editing(user, profile=careful) as later:
        await later.load(editor.session)
        [listed] = (await later.agent.list_sessions(cwd=str(user.work))).sessions

    assert (user.work / "a.txt").read_text() == "two\n"
    assert (listed.session_id, listed.title) == (editor.session, "Edit.")
    assert (editor.text("user_message_chunk"), later.text("user_message_chunk")) == ("", "Edit.")
    assert later.calls() == editor.calls()
    assert later.text() == editor.text() == "Looking.Done."
    read, missing, patch, _ = editor.calls()
    assert [(each.kind, each.status) for each in (read, missing, patch)] == [
        ("read", "completed"),
        ("read", "failed"),
        ("edit", "completed"),
    ]
    assert read.locations[0].path == patch.content[0].path == str(user.work / "a.txt")
    assert "one" in read.content[0].content.text
    assert (patch.content[0].old_text, patch.content[0].new_text) == ("one", "two")
    assert [(e.content, e.status) for e in editor.of("plan")[0].entries] == [("Edit", "completed")]


async def test_text_streams_and_is_sent_once_when_its_call_is_retried(model, editor):
    whole, gate = say("The first half, and the second half."), Gate()
    converse(model)
    model.script(attempts(whole.held(gate, mid_stream=True).failing(error(500)), whole))

    turn = editor.begin("Go.")
    await editor.sees("The first")
    gate.release()

    assert await turn == "end_turn"
    assert (editor.text(), len(model.requests)) == (whole.text, 2)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.lists(st.text("ab ", min_size=1, max_size=3), max_size=4), max_size=3),
    st.text("ab "),
)
def test_whatever_was_tried_the_text_ends_in_the_reply(tries, reply):
    events = [DraftEvent(0, str(n), piece) for n, pieces in enumerate(tries) for piece in pieces]
    sent = map(reply_text().add, [*events, ReplyEvent(0, 1, reply, [], 0)])

    last = "".join(sent).rpartition(CUT_OFF)[2]

    assert last.strip() == reply.strip()


async def test_a_permission_is_denied_allowed_once_and_allowed_for_good(user, model, editor):
    converse(model, {"Go.": [TOUCH, "Went."]})

    for option in ("deny", "once", "always"):
        turn, dialog = editor.begin("Go."), await editor.dialog()
        dialog.choose(option)
        assert await turn == "end_turn"
        assert (user.work / "made").exists() is (option != "deny")
    await editor.say("Go.")

    assert [c.status for c in editor.calls()] == ["failed", "completed", "completed", "completed"]
    assert dialog.call.tool_call_id == editor.calls()[2].tool_call_id
    assert "touch made" in dialog.call.content[0].content.text
    kinds = ["allow_once", "allow_always", "allow_always", "reject_once"]
    assert [option.kind for option in dialog.options] == kinds


async def test_a_sub_agents_call_is_asked_about_and_shown_to_its_end(user, model, editor):
    def respond(request):
        first = TOUCH if is_sub_agent(request) else call("delegate_task", tasks=[{"goal": "Go."}])
        return "Done." if request.step else first

    model.respond = respond
    turn = editor.begin("Send someone.")
    (await editor.dialog()).choose("once")

    assert await turn == "end_turn"
    assert [(each.title, each.status) for each in editor.calls()] == [
        ("delegate_task 1 task", "completed"),
        ("terminal touch made", "completed"),
    ]
    assert editor.text() == "Done."


async def test_an_answer_from_elsewhere_closes_the_dialog(user, model, editor, talker, careful):
    converse(model, {"Go.": [TOUCH, "Went."]})
    turn, dialog = editor.begin("Go."), await editor.dialog()

    elsewhere = talker(editor.session, careful)
    await elsewhere.client.approvals.answer((await elsewhere.asked()).id, approved=True)

    assert await turn == "end_turn"
    assert dialog.reply.cancelled() and (user.work / "made").exists()
    await elsewhere.say("From afar.")
    await editor.sees("Re: From afar.")
    assert editor.text("user_message_chunk") == "From afar."


async def test_a_closed_dialog_decides_nothing_and_cancel_ends_the_turn(user, model, editor):
    converse(model, {"Go.": [TOUCH, "Went."]})
    turn = editor.begin("Go.")
    (await editor.dialog()).dismiss()
    assert await turn == "end_turn"
    assert "waits for approval" in editor.text()

    turn, dialog = editor.begin("Well?"), await editor.dialog()
    await editor.agent.cancel(editor.session)
    dialog.dismiss()

    assert await turn == "cancelled"
    assert [each.status for each in editor.calls()] == ["failed"]
    assert await editor.say("Hello.") == "end_turn"
    assert editor.text().endswith("Re: Hello.") and editor.dialogs.empty()
    assert not (user.work / "made").exists()


async def test_a_question_is_a_form_where_the_editor_has_them(user, model):
    converse(model, {"Paint.": [WHICH, "Painted."]})
    async with editing(user, forms=True) as editor:
        turn, dialog = editor.begin("Paint."), await editor.dialog()
        dialog.fill("2")
        assert await turn == "end_turn"

    assert dialog.message == "Which colour?\n1. red\n2. blue"
    assert user.told() == ["The answer: 2\nIf that is the number of a choice, it means: blue"]


async def test_without_forms_the_next_message_answers_also_after_a_restart(user, model):
    converse(model, {"Paint.": [WHICH.saying("First a question."), "Painted."]})
    async with editing(user) as first:
        assert await first.say("Paint.") == "end_turn"
    async with editing(user) as second:
        second.session = first.session
        await second.agent.resume_session(first.session, str(user.work))
        assert await second.say("Green.") == "end_turn"

    assert "Which colour?" in first.text() and first.dialogs.empty()
    assert second.text().endswith("Painted.") and "First" not in second.text()
    assert [each.status for each in second.calls()] == ["completed"]
    assert user.told() == ["The answer: Green."]


@pytest.mark.parametrize("forms", [True, False])
async def test_an_effect_in_doubt_is_ruled_on(user, model, talker, careful, forms):
    converse(model, {"Go.": [TOUCH, "Went on."]})
    elsewhere = talker(profile=careful)

    def lose_its_worker(db):
        db.get_one(ApprovalRow, approval.id).state = ApprovalState.USED
        db.get_one(EffectRow, approval.effect).state = EffectState.IN_DOUBT

    async with editing(user, forms=forms, profile=careful) as editor:
        turn, _ = editor.begin("Go."), await editor.dialog()
        approval = await elsewhere.asked()
        await elsewhere.client.store.write(lose_its_worker)
        if forms:
            dialog = await editor.dialog()
            dialog.fill(dialog.form.properties["answer"].enum[0])
        await turn
        if not forms:
            assert "is in doubt" in editor.text()
            await editor.say("/resolve happened")

    assert editor.text().endswith("Went on.") and editor.dialogs.empty()
    assert "ruled that terminal happened" in user.told()[0]


async def test_commands_are_advertised_and_run(user, model, editor, careful):
    converse(model, {"Write.": [call("write_file", path="a.txt", content="a"), "Written."]})
    await editor.new([schema.McpServerStdio(name="notes", command="false", args=[], env=[])])
    await editor.say("Write.")

    await editor.say("/undo")
    await editor.say("/usage")
    async with editing(user, profile=careful) as later:
        await later.load(editor.session)

    [advertised] = editor.of("available_commands_update")
    names = {command.name for command in advertised.available_commands}
    assert {"undo", "model", "help"} <= names and "resume" not in names
    assert "taken back" in editor.text() and "Tokens" in editor.text()
    assert not (user.work / "a.txt").exists() and later.text() == ""
    assert "not used: `notes`" in editor.text("agent_thought_chunk")


async def test_files_and_images_reach_the_model(user, model, editor):
    converse(model)
    (user.work / "a shot.png").write_bytes(PNG)

    await editor.say(
        "Compare",
        embedded((user.work / "a.py").as_uri() + "#L1:2", text="```\nunsaved"),
        "with",
        schema.ResourceContentBlock(name="b", uri=(user.work / "src" / "b.py").as_uri()),
        schema.ResourceContentBlock(name="shot", uri=(user.work / "a shot.png").as_uri()),
        schema.ImageContentBlock(data=encoded(PNG), mime_type="image/png"),
    )

    assert latest_message(model.requests[-1])[0].startswith(
        "Compare a.py (L1:2) with src/b.py a shot.png\n\n"
        "Attached, a.py (L1:2):\n````\n```\nunsaved\n````"
    )
    assert json.dumps(model.requests[-1].body).count(encoded(PNG)) == 2


def test_a_blob_is_read_as_people_save_it(tmp_path):
    blob = embedded("note:1", blob=encoded("Grüße".encode("utf-16")))

    assert "Grüße" in message_of([blob], tmp_path)[0]


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        (schema.AudioContentBlock(data="AAAA", mime_type="audio/wav"), "no audio"),
        (schema.ImageContentBlock(data="A", mime_type="image/png"), "not valid base64"),
        (schema.ImageContentBlock(data=encoded(b"<svg/>"), mime_type="image/svg+xml"), "not a PNG"),
        (embedded("zip:1", blob=encoded(b"PK\3\4\0\0\0")), "neither text nor an image"),
    ],
)
def test_what_cannot_be_sent_is_refused(tmp_path, block, cause):
    with pytest.raises(UsageError, match=cause):
        message_of([block], tmp_path)


async def test_errors_say_what_is_wrong_and_the_session_goes_on(
    user, model, editor, talker, careful
):
    converse(model, {"Fail.": [error(400, "No such model.")]})
    stranger = talker(profile=careful).client.acting_as("stranger")
    theirs = await stranger.conversations.create(user.work)
    await editor.new()

    for attempt, cause in [
        (lambda: editor.say("Fail."), "could not use its model.*No such model"),
        (lambda: editor.say(" "), "empty"),
        (lambda: editor.say("/undp"), "Did you mean `/undo`"),
        (lambda: editor.say("/resolve happened"), "Nothing is in doubt"),
        (lambda: editor.agent.new_session(cwd="here"), "not an absolute path"),
        (lambda: editor.agent.load_session(str(user.work / "x"), editor.session), "works in"),
        (lambda: editor.agent.load_session(str(user.work), theirs), "session"),
    ]:
        with pytest.raises(acp.RequestError, match=cause):
            await attempt()

    assert await editor.say("Hello.") == "end_turn"
    assert editor.text() == "Re: Hello."


async def test_a_turn_outlives_the_real_process_and_asks_the_next_editor(user, model, careful):
    converse(model, {"Go.": [TOUCH.saying("One moment."), "Went."]})
    first, command = Editor(user.work), (*PERDURE, "--as", user.name, "--profile", careful, "acp")
    async with acp.spawn_agent_process(first, *command, env=user.env) as (agent, process):
        assert (await first.greet(agent)).agent_capabilities.load_session
        await first.say("Hello.")
        turn, _ = first.begin("Go."), await first.dialog()
        process.stdin.close()
        assert await process.wait() == 0
        assert await process.stderr.read() == b""
        await asyncio.gather(turn, return_exceptions=True)

    async with editing(user, profile=careful) as second:
        await second.load(first.session)
        (await second.dialog()).choose("once")
        await second.sees("Went.")

    assert second.text("user_message_chunk") == "Hello.Go."
    assert second.text() == "Re: Hello.One moment.Went."
    assert [each.status for each in second.calls()] == ["completed"]
