"""Diffs, output and reasoning in `chat`, and the calls that a message asks for."""

import pytest

from perdure.core.states import EffectState
from tests.support.conversations import converse
from tests.support.model_server import KEY, Gate, call, say
from tests.support.waiting import eventually

TRACEBACK = (
    "for n in $(seq 40); do echo '  File \"app.py\", line' $n; done; echo Key'Error'; exit 1"
)


def add_skill(folder, name="tidy-up"):
    (skill := folder / ".agents/skills" / name).mkdir(parents=True)
    (skill / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Tidies.\n---\nSweep first.")


async def test_each_edit_shows_its_diff_and_diff_shows_what_is_not_undone(user, model, at_chat):
    (user.work / "a.txt").write_text(f"one\n{KEY}\n\x1b[2Jend\n")
    edits = [
        call("patch", path="a.txt", old_string="one", new_string="two"),
        call("terminal", command="sed -i s/two/three/ a.txt"),
    ]
    converse(model, {"Edit.": edits, "Add.": [call("write_file", path="b.txt", content="b\n")]})
    me = await at_chat()
    await me.enter("Edit.", "Files changed")
    assert "\x1b[2J" not in me.output.raw and KEY not in me.text
    assert "-one +two [secret:" in me.text and "-two +three" in me.text
    await me.enter("Add.", "Files changed")
    await me.enter("/diff b.txt", "# added b.txt (+1 -0)")
    await me.enter("/undo", "taken back")

    me.output.raw = ""
    await me.enter("/diff", "-one +three")
    assert "b.txt" not in me.text and KEY not in me.text and r"\x1b[2Jend" in me.text


async def test_a_replaced_password_stays_out_of_the_diff(user, model, at_chat):
    (user.work / ".env").write_text("DB_PASSWORD=old-horse-battery-77\n")
    converse(model, {"Go.": [call("write_file", path=".env", content="DEBUG=1\n")]})
    me = await at_chat(chat={"authority": {"sensitive_files": [".env"]}})
    await me.enter("Go.", "Files changed")
    await me.enter("/diff", "+DEBUG=1")
    assert "-DB_PASSWORD=[secret:" in me.text and "horse" not in me.text
    [turn] = await me.client.conversations.before(me.active.session, 9, 9)
    assert "horse" not in str(await me.client.run_files.diff(turn.id))


async def test_a_traceback_keeps_its_end_and_reasoning_is_shown_on_request(model, at_chat):
    failing = call("terminal", command=TRACEBACK).thinking("Try it first.")
    converse(model, {"Go.": [failing], "More.": [say("Done.").thinking("Nothing left.")]})
    me = await at_chat()
    await me.enter("Go.", "Re: Go.")
    assert "line 40 KeyError" in me.text and "Try it first." not in me.text

    await me.enter("/reasoning", "Try it first.")
    await me.enter("/reasoning on", "before each reply")
    await me.enter("More.", "Nothing left. Done.")


async def test_a_typed_command_calls_no_model_and_is_seen_and_undone(user, model, at_chat):
    converse(model)
    me = await at_chat()
    await me.enter("!echo $((6 * 7)) | tee n.txt", "Files changed")
    assert "42 # added n.txt" in me.text and model.requests == []
    await me.enter("/retry", "Files changed")
    assert model.requests == []

    await me.enter("![a] is no command", "Re: ![a]")
    assert model.requests[0].tool_results == ["42"]
    await me.enter("/undo", "taken back")
    await me.enter("/undo", "taken back")
    assert not (user.work / "n.txt").exists()


async def test_a_typed_command_has_the_limits_of_the_tool(user, model, at_chat):
    (user.work / "x").write_text("x")
    me = await at_chat()
    await me.enter(f"!echo {KEY}", "holds a secret")
    me.press("!rm x\r")
    await me.asked("Allow it?")
    me.press("n keep it\r")
    await me.idle()
    await me.enter("/tools off terminal\r!ls", "tool is off here")

    [turn] = await me.client.conversations.before(me.active.session, 9, 9)
    [effect] = (await me.client.runs.get(turn.id)).effects
    assert effect.state is EffectState.DENIED and (user.work / "x").exists()


async def test_output_is_shown_masked_while_a_command_runs_and_esc_stops_it(user, model, at_chat):
    (user.work / "log").write_text(f"\x1b[2Jkey {KEY}\nhalf {KEY[:-4]}")
    converse(model, {"Go.": [call("terminal", command="cat log; sleep 100")]})
    me = await at_chat()
    me.press("Go.\r")
    await eventually(lambda: "half" in me.chat.printer.output)
    assert me.chat.printer.output == "key [secret:OPENAI_API_KEY]\nhalf"

    me.press("unsent\x1b")
    await me.sees("It was stopped.")
    assert me.input == "unsent"


async def test_alt_enter_does_not_stop_a_turn(model, at_chat):
    converse(model, {"Go.": [say("All of it. " * 20).held(gate := Gate(), mid_stream=True)]})
    me = await at_chat()
    me.press("Go.\r")
    await eventually(lambda: me.chat.draft)
    me.press("a\x1b\rb")
    await eventually(lambda: me.input == "a\nb")
    gate.release()
    await me.sees("All of it.", 20)


async def test_a_skill_and_files_are_read_before_the_model_is_called(user, model, at_chat):
    add_skill(user.work)
    (user.work / "my notes.md").write_text("Buy milk.")
    (user.work / "b.md").write_text("And eggs.")
    converse(model)
    me = await at_chat()
    await me.enter("/tidy-pu", "Did you mean `/tidy-up`?")
    await me.enter(r"/tidy-up @my\ notes.md and @b.md, for @ann and me@b.md", "Re: ")

    [request] = model.requests
    skill, *files = request.tool_results
    assert "Sweep first." in skill and files == ["Buy milk.", "And eggs."]

    await me.enter("/clear", "new session")
    await me.enter("/tools off files\rRead @b.md", "Re: Read")
    assert model.requests[-1].tool_results == []


@pytest.mark.parametrize(
    ("line", "answer", "chosen"),
    [
        ("/model", "• openai/gpt-4o • openai/qwen3:latest", None),
        ("/model openai/gpt-4p", "Did you mean `openai/gpt-4o`?", None),
        ("/model openai/gpt-4o", "the model is openai/gpt-4o.", "openai/gpt-4o"),
        ("/model openai/qwen3", "the model is openai/qwen3.", "openai/qwen3"),
    ],
)
async def test_models_are_listed_and_a_typo_is_refused(model, at_chat, line, answer, chosen):
    model.offered = ["gpt-4.1", "gpt-4o", "qwen3:latest", "whisper-1"]
    me = await at_chat()
    await me.enter(line, answer)
    assert me.active.model == chosen and "whisper" not in me.text
