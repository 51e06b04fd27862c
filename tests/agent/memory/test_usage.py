"""Memory in sessions, in contracts and at the command line."""

from tests.support.conversations import converse, make_profile
from tests.support.model_server import call
from tests.support.user import states

NOTING = call("memory", action="add", target="user", content="Prefers metres.")


async def test_a_note_reaches_the_next_session_and_undo_takes_it_back(model, talker):
    converse(model, {"Remember.": [NOTING]})
    me = talker(chat={"tools": ["memory"]})
    turn = await me.say("Remember.")
    [note] = await me.client.memory.all()
    assert (note.origin.kind, note.origin.session) == ("session", me.session)
    assert await me.effects(turn) == [("memory", "done")]
    assert model.requests[0].system == model.requests[-1].system

    await talker(profile=me.profile).say("Hello.")
    assert 'characters">\nPrefers metres.\n</data>' in model.requests[-1].system

    await me.ended(await me.talk.undo(me.session))
    assert await me.client.memory.all() == []


def test_a_contract_reads_and_writes_notes_only_if_it_lists_memory(user, model):
    user.cli("memory", "add", "Backups run nightly.")
    model.script("Done.")
    user.run()
    assert "nightly" not in model.requests[-1].text + model.requests[-1].system

    model.script(NOTING, "Done.")
    run = user.run(tools=["memory"])

    origin = user.json("memory", "list", "--target", "user")[0]["origin"]
    assert "Backups run nightly.\n</data>" in model.requests[-1].text
    assert (origin["kind"], origin["run"], origin["contract"]) == ("run", run["id"], "job")
    assert f"job {run['id'][:8]}" in user.cli("memory", "list").out


def test_a_run_that_fails_leaves_the_notes_as_they_were(user, model):
    before = [user.json("memory", "add", "Keep this.")]
    model.script(NOTING, call("memory", action="remove", old_text="Keep"), "Done.")

    run = user.run(tools=["memory"], verifier={"file": "none"}, recovery={"repairs": 0}, code=1)

    assert states(run) == [("memory", "compensated")] * 2
    assert user.json("memory", "list") == before


def test_a_person_corrects_deletes_and_exports(user):
    one, two, three = (user.json("memory", "add", text) for text in ("A", "B\x1b[2J", "März"))
    user.cli("memory", "add", "Dana", "--target", "user")
    assert "B\\x1b[2J" in user.cli("memory", "list").out

    user.cli("memory", "edit", one["id"][:8], "Line one.\r\nLine two.")
    user.cli("memory", "delete", three["id"], "nonsense", code=2)
    user.cli("memory", "delete", two["id"])
    user.cli("memory", "export", "out/notes")

    folder = user.work / "out/notes"
    assert (folder / "MEMORY.md").read_text() == "Line one.\nLine two.\n§\nMärz"
    assert (folder / "USER.md").read_text() == "Dana"


def test_an_export_replaces_no_other_text_unasked(user):
    user.cli("memory", "add", "A note.")
    (mine := user.work / "USER.md").write_text("Written by hand.")

    assert "--force" in user.cli("memory", "export", code=2).err
    assert mine.read_text() == "Written by hand." and not (user.work / "MEMORY.md").exists()
    assert "cannot be written" in user.cli("memory", "export", mine, code=2).err

    user.cli("memory", "export", "--force")
    assert [file["notes"] for file in user.json("memory", "export")] == [1, 0]


def test_bad_input_and_other_peoples_ids_change_nothing(user):
    note = user.json("memory", "add", "Mine.")
    elsewhere = ("--profile", make_profile(user))

    assert "memory.work_limit" in user.cli("memory", "add", "x" * 2200, code=2).err
    assert "is empty" in user.cli("memory", "edit", note["id"], " ", code=2).err
    for command in (("edit", note["id"], "Theirs."), ("delete", note["id"])):
        assert "no note" in user.cli("memory", *command, name="sam", code=2).err
        assert "no note" in user.cli(*elsewhere, "memory", *command, code=2).err

    assert user.json(*elsewhere, "memory", "list") == []
    assert user.json("memory", "list") == [note]
