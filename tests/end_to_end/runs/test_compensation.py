import pytest

from tests.support.model_server import call
from tests.support.user import states, ticket_action, titles
from tests.support.waiting import wait_for


@pytest.fixture
def job(tickets):
    """A contract's fields, for steps that open tickets."""

    def fields(*opened, **options):
        return {
            "actions": {"open": ticket_action(tickets, **options)},
            "authority": {"alone": "open"},
            "steps": [{"open": {"title": title}} for title in opened],
        }

    return fields


def test_a_failed_run_is_undone_newest_first(user, tickets, job):
    run = user.run(**job("a", "b", "c"), verifier={"file": "never"}, code=1)

    assert titles(tickets.undone) == ["c", "b", "a"]
    assert states(run) == [("open", "compensated")] * 3


def test_files_are_restored_and_what_the_run_wrote_stays_readable(user):
    (user.work / "a.txt").write_bytes(b"before\r\n")
    (user.work / "b.txt").write_text("doomed")
    user.model.script(
        call("write_file", path="a.txt", content="a rejected draft"),
        call("terminal", command="rm b.txt; mkdir new; echo more >> a.txt; echo made > new/c"),
        call("finish", outcome="give_up"),
    )
    run = user.run(tools=["files", "terminal"], authority={"alone": "terminal"}, code=1)

    assert sorted(path.name for path in user.work.iterdir()) == ["a.txt", "b.txt", "job.yaml"]
    assert (user.work / "a.txt").read_bytes() == b"before\r\n"
    shown = user.cli("runs", "show", run["id"]).out
    assert "a rejected draft" in shown and "Restored a.txt, b.txt. Removed new/" in shown


def test_keep_leaves_the_effects_of_a_failed_run(user, tickets, job):
    keep = {"on_failure": "keep"}
    told = user.cli("run", user.contract(**job("a"), verifier={"file": "x"}, recovery=keep), code=1)

    assert titles(tickets.open) == ["a"] and "Not undone" in told.out


def test_the_plan_changes_nothing_and_lists_what_cannot_be_undone(user, tickets, job):
    fields = job("a")
    fields["actions"]["shout"] = ticket_action(tickets, undo=None)
    fields["authority"]["alone"] = ["open", "shout"]
    fields["steps"].append({"shout": {"title": "b"}})
    run = user.run(**fields)
    plan = user.json("compensate", run["id"], "--plan")

    assert [item["tool"] for item in plan["undo"]] == ["open"]
    assert [item["tool"] for item in plan["cannot_undo"]] == ["shout"]
    assert "--yes" in user.cli("compensate", run["id"], code=2).err
    assert tickets.undone == []
    assert user.json("compensate", run["id"], "--yes")["cannot_undo"] == plan["cannot_undo"]
    assert user.json("compensate", run["id"], "--yes")["undone"] == []
    assert titles(tickets.undone) == ["a"]


def test_a_failed_undo_stops_no_other_is_reported_and_can_be_tried_again(user, tickets, job):
    run = user.run(**job("a", "b", "c"))
    tickets.fail("DELETE /tickets/2", 400, body={"title": "It is locked"})
    report = user.json("compensate", run["id"], "--yes", code=1)

    assert "It is locked" in report["failed"][0]["note"] and titles(tickets.open) == ["b"]
    user.cli("compensate", run["id"], "--yes")
    assert tickets.open == []


def test_a_persons_later_edit_is_never_overwritten(user):
    run = user.run(steps=[{"write_file": {"path": name, "content": "run"}} for name in "ab"])
    (user.work / "b").write_text("a person's edit")
    user.cli("compensate", run["id"], "--yes", code=1)

    assert (user.work / "b").read_text() == "a person's edit" and not (user.work / "a").exists()


def test_compensating_an_open_run_cancels_it_first(user, tickets, job):
    fields = job("a") | {"recovery": {"on_failure": "keep"}}
    fields["steps"].append({"terminal": {"command": "true"}})
    run = user.run(**fields, code=3)
    user.cli("compensate", run["id"], "--yes")

    assert user.wait(run["id"], code=1)["status"] == "cancelled" and tickets.open == []


def test_once_per_holds_across_runs_until_its_effect_is_undone(user, tickets, job):
    fields = job("a", once_per="{param.title}")
    first = user.run(**fields)
    second = user.run(**fields, verifier={"file": "never"}, code=1)

    assert second["effects"][0]["repeat_of"] == first["effects"][0]["id"]
    assert titles(tickets.created) == titles(tickets.open) == ["a"]
    user.cli("compensate", first["id"], "--yes")
    user.run(**fields)
    assert (titles(tickets.created), titles(tickets.open)) == (["a", "a"], ["a"])


def test_an_effect_in_doubt_that_nobody_rules_on_blocks_its_tool(user, tickets, job):
    fields = job("a")
    fields["authority"]["wait"] = "1s"
    tickets.fail("POST *", 504, after=True)
    run_id = user.start(**fields)
    wait_for(lambda: user.json("runs", "show", run_id)["status"] == "failed")
    [doubt] = user.json("effects", "list", "--state", "in_doubt")

    assert "effects resolve" in user.run(**fields, code=1)["failure"]["message"]
    assert len(tickets.created) == 1
    user.cli("effects", "resolve", doubt["id"], "--happened")
    assert user.run(**fields)["status"] == "succeeded"


def test_a_python_tool_is_checked_and_undone_like_an_action(user):
    (user.work / "tools.py").write_text(
        "import perdure\n\n\n"
        "@perdure.tool\n"
        "def book(room: int, context: perdure.ToolContext) -> str:\n"
        "    '''Books a room.'''\n"
        "    (context.workspace / f'room-{room}').touch()\n"
        "    return 'booked'\n\n\n"
        "@book.undo\n"
        "def release(room: int, context: perdure.ToolContext) -> None:\n"
        "    (context.workspace / f'room-{room}').unlink()\n"
    )
    run = user.run(python="tools.py", steps={"book": {"room": 7}}, authority={"alone": "book"})
    assert (user.work / "room-7").exists()

    user.cli("compensate", run["id"], "--yes")
    assert not (user.work / "room-7").exists()


def test_a_ruling_frees_the_once_per_key_of_a_program_that_failed(user):
    action = {"do": {"run": ["test", "-e", "ready"]}, "once_per": "always"}
    fields = {"actions": {"go": action}, "steps": "go", "authority": {"alone": "go"}}
    [failed] = user.run(**fields, code=1)["effects"]
    (user.work / "ready").touch()

    assert f"resolve {failed['id'][:8]}" in user.run(**fields, code=1)["reason"]
    user.cli("effects", "resolve", failed["id"], "--did-not-happen")
    assert user.run(**fields)["status"] == "succeeded"


def test_a_cancelled_run_stops_resending_what_nothing_would_undo(user, tickets, job):
    for _ in range(10):
        tickets.fail("POST *", 500)
    fields = job("a", idempotent=True) | {"recovery": {"on_failure": "keep"}}
    run_id = user.start(**fields, budget={"time": "5m", "retries": 9})
    wait_for(lambda: tickets.requests)

    assert "in doubt" in user.cli("runs", "cancel", run_id).out
    assert len(tickets.requests) < 10
