"""A plan and a result of an undo say what is true, on each surface."""

import subprocess

import pytest

from perdure import Perdure
from perdure.config import host_name
from perdure.core.labels import distinct_labels
from perdure.store.database import Store
from tests.gateway.web.visitor import Visitor, words
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.user import ticket_action
from tests.support.waiting import wait_for

ALONE = {"alone": "terminal"}
COMMIT = "git add -A . && git -c user.name=A -c user.email=a@example.com commit -qm"


def sh(user, script):
    subprocess.run(script, shell=True, cwd=user.work, check=True, capture_output=True)


def command(text):
    return {"terminal": {"command": text}}


def write(path, content):
    return {"write_file": {"path": path, "content": content}}


def steps_of(items):
    return [(step["action"], step["name"]) for item in items for step in item["steps"]]


def test_a_plan_names_what_is_restored_removed_and_left_and_the_undo_agrees(user, served):
    (user.work / "old.txt").write_text("old\n")
    steps = [
        write("edited.md", "run\n"),
        write("twice.md", "one\n"),
        command("echo two >> twice.md; rm old.txt; echo a > made.txt; echo b > taken.txt"),
    ]
    run = user.run(steps=steps, authority=ALONE)["id"]
    for name in ("edited.md", "taken.txt"):
        (user.work / name).write_text("a person's\n")

    plan = user.json("compensate", run, "--plan")
    assert steps_of(plan["undo"]) == [
        ("remove", "made.txt"),
        ("restore", "old.txt"),
        ("restore", "twice.md"),
        ("leave", "taken.txt"),
        ("remove", "twice.md"),
    ]
    assert steps_of(plan["cannot_undo"]) == [("leave", "edited.md")] and plan["outside"] == []
    printed, asked = user.cli("compensate", run, "--plan").out, user.cli("compensate", run, code=2)
    assert printed in asked.err
    for text in (printed, words(Visitor(served, user.name).get(f"/runs/{run}/undo"))):
        will, will_not = text.split("Will be undone")[1].split("Cannot be undone")
        assert "edited.md" not in will and "leave taken.txt" in " ".join(will_not.lower().split())
        assert "edited.md" in will_not and "somebody else has changed it since" in will_not
    with Perdure(user.home.path, principal=user.name) as runtime:
        assert runtime.undo_plan(run).cannot_undo[0].steps[0].action == "leave"

    said = user.cli("reject", run, "--why", "No.", "--compensate", code=1).out
    assert "Left taken.txt" in said and "Left edited.md" in said
    left = {path.name for path in user.work.iterdir()}
    assert left == {"job.yaml", "old.txt", "edited.md", "taken.txt"}


def test_the_plan_of_a_run_in_a_worktree_follows_its_branch(user):
    sh(user, f"git init -qb main repo && cd repo && touch a && {COMMIT} first")
    run = user.run(steps=[write("b.txt", "b\n")], workspace="repo", worktree=True)
    planned = steps_of(user.json("compensate", run["id"], "--plan")["undo"])

    assert {("remove", f"branch {run['branch']}"), ("remove", "its change to b.txt")} < {*planned}
    assert "+b\n" in user.cli("runs", "diff", run["id"]).out
    sh(user, f"git -C repo merge -q {run['branch']}")
    assert user.json("compensate", run["id"], "--plan")["undo"] == []


def test_a_ticket_whose_id_is_lost_is_not_promised(user, tickets):
    tickets.fail("POST *", 504, after=True)
    fields = {"actions": {"open": ticket_action(tickets)}, "authority": {"alone": "open"}}
    run = user.run(**fields, steps=[{"open": {"title": "a"}}], code=3)
    user.cli("effects", "resolve", run["effects"][0]["id"], "--happened")
    user.wait(run["id"])

    plan = user.json("compensate", run["id"], "--plan")
    assert plan["undo"] == [] and "{result.id}" in plan["cannot_undo"][0]["note"]
    assert "Will be undone" not in user.cli("compensate", run["id"], "--plan").out


def test_a_python_tool_whose_result_is_lost_is_not_promised(user):
    (user.work / "tools.py").write_text(
        "import perdure\n\n\n"
        "@perdure.tool\n"
        "def book() -> str:\n"
        "    '''Books a room.'''\n"
        "    raise TimeoutError\n\n\n"
        "@book.undo\n"
        "def release(result: str) -> None: ...\n"
    )
    run = user.run(python="tools.py", steps="book", authority={"alone": "book"}, code=3)
    user.cli("effects", "resolve", run["effects"][0]["id"], "--happened")
    user.wait(run["id"])

    plan = user.json("compensate", run["id"], "--plan")
    assert plan["undo"] == [] and "not recorded" in plan["cannot_undo"][0]["note"]


def test_two_calls_of_one_action_are_told_apart(user, tickets):
    action = ticket_action(tickets, params={"name": "string", "title": "string"})
    steps = [{"label": {"name": "bug", "title": title}} for title in ("Roof", "Door")]
    run = user.run(actions={"label": action}, authority={"alone": "label"}, steps=steps)
    labels = ["label bug (title: Door)", "label bug (title: Roof)"]

    assert [
        each["label"] for each in user.json("compensate", run["id"], "--plan")["undo"]
    ] == labels
    assert [each["label"] for each in user.json("compensate", run["id"], "-y")["undone"]] == labels
    assert [each["label"] for each in run["effects"]] == labels[::-1]


def test_a_label_shows_no_file_content_and_no_more_arguments_than_it_must():
    writes = [("write_file", {"path": "a", "content": text}) for text in ("x", "y")]
    sends = [("send", {"to": "ops", "id": n, "body": f"private {n}"}) for n in (1, 2)]

    assert distinct_labels([*writes, *sends]) == [
        "write_file a (call 1 of 2)",
        "write_file a (call 2 of 2)",
        "send ops (id: 1)",
        "send ops (id: 2)",
    ]


@pytest.mark.parametrize("reach", [{"network": True}, {"sandbox": "none"}])
def test_a_command_that_could_reach_outside_is_never_called_wholly_undone(user, served, reach):
    write = {"write_file": {"path": "a", "content": ""}}
    fields = {"steps": [write, command("true")], "authority": ALONE | reach}
    run, me = user.run(**fields)["id"], Visitor(served, user.name)
    plan = user.json("compensate", run, "--plan")
    assert [item["tool"] for item in plan["undo"]] == ["write_file"]
    page = me.press(me.get(f"/runs/{run}/undo"), "Undo 1 effect")
    said = wait_for(lambda: "Undoing…" not in (text := words(me.get(page.url))) and text)

    assert "Each of its changes" not in said and "outside the workspace" in said
    assert said.count("terminal true") == 1
    assert len(user.json("compensate", run, "--yes")["outside"]) == 1
    failed = user.cli("run", user.contract(**fields, verifier={"file": "never"}), code=1).out
    assert "What these did outside the workspace" in failed
    [notice] = user.json("inbox")[0]["notices"]
    assert "Not known:\n- terminal true: What it did outside" in notice


def test_with_no_sandbox_nothing_promises_an_undo_and_the_notice_names_what_stays(user):
    sh(user, f"git init -qb main && touch a && {COMMIT} first")
    steps = [command(f"echo x > made.txt; {COMMIT} second; echo : > .git/hooks/pre-push")]
    file = user.contract(steps=steps, authority={"sandbox": "none"}, verifier={"file": "never"})

    assert "Commands cannot be undone" in "".join(
        vars(user.cli("validate", file))[k] for k in ("out", "err")
    )
    explained = " ".join(user.cli("explain", file).out.split())
    assert "cannot be undone" in explained and "are put back" not in explained
    run = user.json("run", file, code=3)["id"]
    [approval] = user.json("approvals", "list")
    assert "cannot be undone" in approval["preview"]
    user.cli("approve", approval["id"])
    user.wait(run, code=1)

    shown = user.cli("inbox", run).out
    assert "Not undone: 1." in shown and "branch main and its commits" in shown
    assert "made.txt (author not known)" in shown
    assert "warning: " in shown and ".git/hooks/pre-push changed" in shown
    assert user.json("compensate", run, "--plan")["undo"] == []


def test_files_on_another_host_are_said_not_to_be_looked_at(user, monkeypatch):
    run = user.run(steps=[write("a.md", "run\n")])["id"]
    monkeypatch.setattr(Store, "has_hosts", True, raising=False)
    monkeypatch.setattr(host_name, "own", lambda _: "elsewhere")

    [item] = user.json("compensate", run, "--plan")["undo"]
    assert "were not looked at" in item["note"] and item["steps"] == []
    assert "were not looked at" in user.cli("runs", "diff", run).err
    assert "Run this command there" in user.cli("recover", run, code=2).err


async def test_undo_in_a_chat_does_not_claim_a_commit_that_stays(user, talker):
    sh(user, f"git init -qb main && touch a && {COMMIT} first")
    scripts = {
        "write": [call("write_file", path="b.txt", content="b\n")],
        "commit": [call("terminal", command=f"{COMMIT} second")],
    }
    converse(user.model, scripts)
    me = talker(chat={"authority": ALONE})
    await me.say("write")
    await me.say("commit")
    sh(user, f"touch c && {COMMIT} third")

    said = (await me.ended(await me.talk.undo(me.session))).reply
    assert "taken back" not in said and '"second"' in said.split("Not undone:")[1]
    said = (await me.ended(await me.talk.undo(me.session))).reply
    assert "goes with a commit" in said and (user.work / "b.txt").exists()
