import json

import pytest

from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash import COMMANDS, SlashCommands
from perdure.core.errors import UsageError
from perdure.sessions.inbox import BusyMode
from tests.support.conversations import converse, latest_message, reached
from tests.support.model_server import Gate, call, say

SLASH = SlashCommands(COMMANDS)
FIELDS = {"name": "Daily Digest", "outcome": "It is fresh.", "instructions": "Use {input.x}."}


@pytest.fixture
def active(user, talker):
    return ActiveSession(talker().client, user.work)


async def said(active, text):
    return await active.client.conversations.outcome(await active.send(text, busy=BusyMode.QUEUE))


async def told(active, line):
    return (await SLASH.run(active, line)).text


async def drafted(active, model, reply, line="/contract"):
    model.respond = lambda request: reply
    return (await (await SLASH.run(active, line)).later()).text


@pytest.mark.parametrize("line", ["/etc/hosts is wrong", "/usr is full", "a /new", "// note"])
def test_a_path_is_no_command(line):
    assert not SLASH.is_command(line)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("/undo twice", "takes nothing"),
        ("/steer", "/steer TEXT"),
        ("/undo", "Nothing has been said"),
        ("/tools off terminal nope", "no tool `nope`"),
        ("/model nope", "provider/model"),
        ("/resume nope", "no session"),
        ("/contract ../x", "lower-case"),
        ("/memory delete", "/memory delete ID"),
    ],
)
async def test_a_wrong_command_says_why_and_changes_nothing(active, line, complaint):
    with pytest.raises(UsageError, match=complaint):
        await SLASH.run(active, line)
    assert (active.session, active.model, active.tools_off) == (None, None, set())


async def test_sessions_are_branched_left_and_resumed(active, model):
    converse(model)
    first = (await said(active, "A *title*.")).session
    assert "1 to the model" in await told(active, "/usage")
    await told(active, "/branch")
    await said(active, "More.")
    assert (active.session != first, len(model.requests[-1].turns)) == (True, 3)

    await told(active, "/new")
    assert r"A \*title\*." in await told(active, "/resume")
    await told(active, f"/resume {first[:8]}")
    assert (active.session, active.first_serial) == (first, 2)


async def test_steer_queue_retry_and_undo(user, model, at_chat):
    write = call("write_file", path="a.txt", content="a")
    converse(model, {"Go.": [write.held(gate := Gate())], "Write.": [write]})
    me = await at_chat()
    me.press("Go.\r")
    await reached(gate)
    await me.enter("/steer Left.\r/queue Then.\r/status", "and 2 queued")
    gate.release()
    await me.sees("Re: Then.")
    assert "Taken in: Left." in me.text

    await me.enter("/retry", "Re: Then.")
    await me.enter("/undo", "taken back")
    await me.enter("/undo", "taken back")
    assert not (user.work / "a.txt").exists()


async def test_background_reports_that_it_waits_and_then_its_reply(active, model):
    converse(model, {"Ask.": [call("clarify", question="Which?"), say("Finished.")]})
    waiting = await (await SLASH.run(active, "/background Ask.")).later()
    assert "waits for you" in waiting.text

    [question] = await active.client.approvals.pending()
    await active.client.approvals.answer(question.id, approved=True, why="That.")

    assert (await waiting.later()).text.endswith("Finished.")
    assert active.session is None


async def test_memory_and_skills_are_listed(user, active):
    (folder := user.work / ".agents/skills/tidy").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidies up.\n---\nSweep.")
    assert "`tidy` Tidies up." in await told(active, "/skills")
    assert "Sweep." in await told(active, "/skills tidy")

    await told(active, "/memory add Tests run with make.")
    [note] = await active.client.memory.all()
    assert "Tests run with make." in await told(active, "/memory")
    await told(active, f"/memory delete {note.id[:8]}")
    assert await active.client.memory.all() == []


async def test_a_contract_is_saved_valid_and_replaces_nothing(user, model, active):
    from perdure.client.validation.validate import validate

    converse(model)
    await said(active, "Write a digest.")
    (user.work / "daily-digest.yaml").write_text("mine")
    as_yaml = "name: daily-digest\noutcome: Fresh.\ninstructions: |\n  Do it.\n\n  Well.\nevery: 2h"
    replies = [
        f"Use {{this}}: {json.dumps(FIELDS | {'authority': {'sandbox': 'none'}})} Enjoy!",
        f"Here:\n```yaml\n{as_yaml}\ntools: write_file\n```\nMore?",
        f"Here it is.\n\n{as_yaml}\n\nIs that right?",
    ]
    for number, reply in enumerate(replies, 2):
        assert f"daily-digest-{number}.yaml" in await drafted(active, model, reply)

    files = sorted(user.work.glob("daily-digest-*.yaml"))
    assert [each.valid for each in validate(files, active.client.settings)] == [True] * 3
    assert "sandbox" not in files[0].read_text()
    assert (user.work / "daily-digest.yaml").read_text() == "mine"
    assert await active.client.schedules.all() == []
    assert latest_message(model.requests[-1])[0].startswith("/contract")


async def test_an_unusable_draft_is_told_and_writes_nothing(user, model, active):
    converse(model)
    await said(active, "Hello.")
    await told(active, "/tools off terminal")
    for reply, complaint in (
        ("I would rather not.", "no JSON or YAML"),
        (json.dumps(FIELDS | {"tools": ["terminal"]}), "cannot have `terminal`"),
        (json.dumps(FIELDS | {"cron": "often"}), "cron"),
    ):
        with pytest.raises(UsageError, match=f"unusable.*{complaint}"):
            await drafted(active, model, reply, "/contract job")
    assert list(user.work.glob("*.yaml")) == []
