"""A file that changed since the model saw it is not overwritten."""

import os
import sys
import threading

import pytest

from tests.support.conversations import is_sub_agent, latest_message, make_profile
from tests.support.model_server import call
from tests.support.user import User
from tests.support.waiting import wait_for

READ = call("read_file", path="todo.md")
REFUSED = "Nothing was written, because todo.md"
THEIRS = "- milk\n- call mum\n"
ALONE = {"tools": ["files", "terminal"], "authority": {"alone": ["files", "terminal"]}}


def write(content="- tea\n"):
    return call("write_file", path="todo.md", content=content)


def patch(old, new):
    return call("patch", path="todo.md", old_string=old, new_string=new)


def sh(command):
    return call("terminal", command=command)


@pytest.fixture
def todo(user):
    (path := user.work / "todo.md").write_text("- milk\n")
    return path


def play(user, *steps):
    """Each step is a reply. One that is a function is something a person does before the next."""
    left = list(steps)

    def respond(request):
        while left and callable(left[0]):
            left.pop(0)()
        return left.pop(0) if left else "Done."

    user.model.respond = respond


def adds_a_line(path):
    return lambda: path.write_text(f"{path.read_text() if path.exists() else ''}- call mum\n")


def refusals(user):
    return [number for number, told in enumerate(user.told()) if REFUSED in told]


@pytest.mark.parametrize("look", [READ, sh("cat todo.md")], ids=["read_file", "cat"])
def test_a_line_that_the_owner_added_is_kept_until_the_model_has_read_it(user, todo, look):
    kept = []
    play(
        user,
        *(look, adds_a_line(todo), write(), lambda: kept.append(todo.read_text())),
        *(look, write(f"{THEIRS}- tea\n")),
    )
    user.run(**ALONE)

    assert kept == [THEIRS] and refusals(user) == [1] and "Read it again" in user.told()[1]
    assert todo.read_text() == f"{THEIRS}- tea\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([write("- milk\n- eggs\n")], []),
        ([patch("milk", "oat milk")], []),
        ([sh("echo '- eggs' > todo.md")], []),
        ([sh("rm todo.md"), READ], []),
        ([READ], [patch("milk", "oat milk")]),
        ([READ], [sh("echo '- eggs' >> todo.md")]),
        ([READ], [sh("cat todo.md > /dev/null")]),
    ],
    ids=[
        "written",
        "patched",
        "by a command",
        "missing",
        "then patched",
        "then added to",
        "unshown",
    ],
)
def test_however_the_model_came_to_know_the_file(user, todo, before, after):
    play(user, *before, adds_a_line(todo), *after, write())
    user.run(**ALONE)

    assert refusals(user) == [len(before + after)] and "call mum" in todo.read_text()


def test_a_read_in_the_same_reply_as_the_write_has_not_been_seen(user, todo):
    play(user, READ, adds_a_line(todo), [READ, write()])
    user.run(**ALONE)

    assert todo.read_text() == THEIRS


def test_the_runs_own_changes_need_no_second_read(user, todo):
    play(
        user,
        *(write("1\n"), READ, [write("2\n"), write("3\n")], patch("3", "4"), write("5\n")),
        *(sh("sed -i s/5/6/ todo.md"), sh("echo 7 >> todo.md"), patch("7", "8"), write("9\n")),
        *(sh("echo 10 > new; mv new todo.md"), sh("chmod +x todo.md"), write("11\n")),
        *(todo.unlink, write("12\n")),
    )
    user.run(**ALONE)

    assert refusals(user) == [] and todo.read_text() == "12\n"


@pytest.mark.parametrize("source", ["todo.md", "*.md", "missing"])
def test_a_source_counts_as_a_read_and_a_model_that_cannot_read_is_told_so(user, todo, source):
    job = {"tools": ["write_file"], "sources": [{"file": source}]}
    if source == "missing":
        todo.unlink()
        job["sources"] = [{"file": "todo.md", "required": False}]
    play(user, adds_a_line(todo), write())
    user.run(**job)
    assert "call mum" in todo.read_text() and "You have no tool to read it" in user.told()[0]

    play(user, write("1\n"), write("2\n"))
    run = user.run(**job)
    assert todo.read_text() == "2\n"

    play(user, write("3\n"))
    user.cli("runs", "fork", run["id"], "--from-step", 1, "--for-real")
    assert todo.read_text() == "3\n"


def test_fixed_steps_write_what_they_say(user, todo):
    steps = [
        {"read_file": {"path": "todo.md"}},
        {"terminal": {"command": "echo more >> todo.md"}},
        {"write_file": {"path": "todo.md", "content": "fixed"}},
    ]
    user.run(steps=steps, authority={"alone": ["files", "terminal"]})

    assert todo.read_text() == "fixed"


def test_a_staged_write_goes_by_what_the_model_had_read_when_it_asked(user, todo):
    staging = {"tools": ["files"], "authority": {"after_verify": "write_file"}}
    play(user, READ, write("1\n"), write("- milk\n"))
    user.run(**staging)

    play(user, READ, write(), adds_a_line(todo), READ)
    assert REFUSED in user.run(code=1, **staging)["reason"]
    assert todo.read_text() == THEIRS


def test_an_edit_while_an_approval_waits_outlasts_the_worker(
    make_home, temporal_address, store_settings, model
):
    url = store_settings.get("PERDURE_DATABASE_URL")
    home = make_home(
        TEMPORAL_ADDRESS=temporal_address, **{"PERDURE_DATABASE_URL": url} if url else {}
    )
    user = User(home, home.work, model)
    (todo := user.work / "todo.md").write_text("- milk\n")
    play(user, READ, write())
    run_id = user.start(tools=["files"], authority={"ask": "write_file"})
    [approval] = wait_for(lambda: user.json("approvals", "list"), timeout=120)
    user.cli("down")
    adds_a_line(todo)()
    user.cli("up")
    user.cli("approve", approval["id"], code=2)
    user.wait(run_id)

    assert refusals(user) == [1] and todo.read_text() == THEIRS


@pytest.mark.parametrize("sub_agents_call", [READ, write()], ids=["reads", "writes"])
def test_a_sub_agents_read_is_not_its_parents(user, todo, sub_agents_call):
    def respond(request):
        step = latest_message(request)[1]
        if is_sub_agent(request):
            return "Done." if step else sub_agents_call
        if step == 1:
            adds_a_line(todo)()
        return [READ, call("delegate_task", tasks=[{"goal": "Look."}]), write(), "Done."][step]

    user.model.respond = respond
    user.run(tools=["files", "delegate_task"])

    assert refusals(user) == [2] and todo.read_text() == THEIRS


async def test_a_conversation_remembers_its_reads_and_forgets_those_of_an_undone_turn(
    user, talker, todo
):
    me = talker()

    async def turn(*steps):
        play(user, *steps)
        await me.say("Go on.")
        return REFUSED in user.told()[-1]

    async def undo():
        await me.ended(await me.talk.undo(me.session))

    assert not await turn(READ)
    assert not await turn(write("1\n"))
    await undo()
    assert todo.read_text() == "- milk\n"
    assert not await turn(write("- milk\n- eggs\n"))

    adds_a_line(todo)()
    assert await turn(write())
    assert not await turn(READ, write())
    await undo()
    assert await turn(write()) and "call mum" in todo.read_text()


def test_it_holds_on_another_host(make_home, temporal_address, model, tmp_path):
    """The backend's `ssh` is a stand-in, which runs the far side here."""
    (far := tmp_path / "far").mkdir()
    (ssh := tmp_path / "ssh").write_text('#!/bin/sh\nfor last; do :; done; exec sh -c "$last"\n')
    ssh.chmod(0o755)
    home = make_home(TEMPORAL_ADDRESS=temporal_address, PATH=f"{tmp_path}:{os.environ['PATH']}")
    user = User(home, home.work, model)
    there = {"type": "ssh", "host": "127.0.0.1", "folder": str(far), "python": sys.executable}
    (todo := far / "todo.md").write_text("- milk\n")
    play(user, READ, write("- milk\n"), adds_a_line(todo), write(), READ, write(f"{THEIRS}- tea\n"))
    profile = make_profile(user, backends={"there": there})
    user.run(profile=profile, tools=["files"], authority={"sandbox": "there"})

    assert refusals(user) == [2] and todo.read_text() == f"{THEIRS}- tea\n"


def test_a_command_does_not_overwrite_an_unseen_edit_either(user, todo):
    adding, wiping = sh("echo - tea >> todo.md"), sh("echo - tea > todo.md")
    play(user, READ, lambda: todo.write_text(THEIRS), wiping, adding)
    user.run(**ALONE)
    assert "todo.md was not overwritten" in user.told()[1]
    assert todo.read_text() == THEIRS + "- tea\n"

    play(user, READ, wiping, wiping)
    user.run(**ALONE)
    assert todo.read_text() == "- tea\n" and "not overwritten" not in str(user.told())


@pytest.mark.parametrize(
    "command",
    [
        "echo - tea > new; mv new todo.md",
        "for each in *.md; do echo - tea > $each; done",
        "rm to*.md",
        "echo - tea | dd of=todo.md conv=notrunc",
        "chmod 600 todo.md; echo >> todo.md; cp /dev/null todo.md",
    ],
)
def test_however_the_command_overwrites_it(user, todo, command):
    play(user, READ, lambda: todo.write_text(THEIRS), sh(command))
    user.run(**ALONE)
    assert "todo.md was not overwritten" in user.told()[1]
    assert todo.read_text().startswith(THEIRS)


def test_an_edit_that_is_saved_while_the_command_runs_is_kept(user, todo):
    def edit_once_it_has_begun():
        wait_for((user.work / "begun").exists)
        todo.write_text(THEIRS)

    owner = threading.Thread(target=edit_once_it_has_begun)
    command = "touch begun; until grep -q mum todo.md; do sleep 0.01; done; echo - tea > todo.md"
    play(user, READ, owner.start, sh(command))
    user.run(**ALONE)
    owner.join()
    assert "todo.md was not overwritten" in user.told()[1] and todo.read_text() == THEIRS


def test_a_command_changes_a_file_that_the_model_has_seen_as_often_as_it_likes(user, todo):
    edits = "echo - tea >> todo.md; sed -i s/tea/jam/ todo.md; sed -i s/jam/rice/ todo.md"
    play(user, READ, sh(edits), sh("sed -i /milk/d *.md"))
    user.run(**ALONE)
    assert todo.read_text() == "- rice\n"
