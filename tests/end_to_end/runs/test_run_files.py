"""`runs diff`, the list of changed files, and `recover`."""

import json
import shutil
import subprocess
from datetime import timedelta

from perdure import Perdure
from perdure.client import Client
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.gateway.chat import cards
from perdure.maintenance import pruning
from tests.end_to_end.runs.test_undo_plans import ALONE, COMMIT, command, sh, steps_of, write
from tests.gateway.web.visitor import Visitor, words
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.waiting import eventually


def by_path(user, run):
    return {file["path"]: file for file in user.json("runs", "diff", run)["files"]}


def test_a_diff_is_the_net_change_whatever_happens_to_the_workspace_later(user):
    (top := user.work / "top").mkdir()
    before = {"edit.txt": "a\n\tb\n", "log.txt": "1\n", "gone.txt": "bye\n", "from.txt": "m\n"}
    for name, text in (before | {"same.txt": "s\n", "swap.txt": "old\n"}).items():
        (top / name).write_text(text)
    shutil.copytree(top, copy := user.work / "copy")
    steps = [
        write("edit.txt", "a\n\tB\n"),
        write("same.txt", "other\n"),
        command("echo 2 >> log.txt; rm gone.txt; mv from.txt to.txt; echo new > tmp; echo t > t"),
        command("echo c >> edit.txt; echo s > same.txt; mv tmp swap.txt; rm t; echo 3 >> log.txt"),
    ]
    run = user.run(steps=steps, authority=ALONE, workspace="top")["id"]
    first = user.cli("runs", "diff", run).out

    assert {path: file["status"] for path, file in by_path(user, run).items()} == {
        **dict.fromkeys(("edit.txt", "log.txt", "swap.txt"), "modified"),
        "gone.txt": "deleted",
        "to.txt": "moved",
    }
    subprocess.run(["git", "apply"], input=first.encode(), cwd=copy, check=True)
    (copy / "from.txt").rename(copy / "to.txt")
    assert {p.name: p.read_text() for p in copy.iterdir()} == {
        p.name: p.read_text() for p in top.iterdir()
    }
    assert "5 files changed, +5 -3" in user.cli("runs", "diff", run, "--stat").out
    (top / "swap.txt").write_text("a person's\n")
    assert user.cli("runs", "diff", run).out == first
    user.cli("compensate", run, "--yes", code=1)
    assert user.cli("runs", "diff", run).out == first
    shutil.rmtree(top)
    assert user.cli("runs", "diff", run).out == first
    with Perdure(user.home.path, principal=user.name) as runtime:
        assert "-bye\n" in runtime.diff(run).files[1].patch


def test_a_diff_masks_secrets_and_controls_and_says_what_it_cannot_show(user):
    user.env["SHOP_API_KEY"] = secret = "sk-0123456789abcdef"
    (user.work / "key.txt").write_text(f"{secret}\n")
    script = (
        r"rm key.txt; printf '\033[2Jhi\n' > $(printf 'e\033x'); printf '\0\1\2' > data.bin; "
        "seq 400000 > large.txt; seq 50000 > lost.txt; ln -s large.txt link"
    )
    run = user.run(steps=[command(script + "; seq 3 >> key2")], authority=ALONE)["id"]
    (user.work / "lost.txt").unlink()
    files, printed = by_path(user, run), user.cli("runs", "diff", run).out

    assert secret not in printed and "-[secret:SHOP_API_KEY]" in printed
    assert "\x1b" not in printed and r"+\x1b[2Jhi" in files[r"e\x1bx"]["patch"]
    assert "binary" in files["data.bin"]["note"] and "too large" in files["large.txt"]["note"]
    assert files["lost.txt"]["note"] == "Its later content is not known."
    assert "+large.txt" in files["link"]["patch"]


def test_with_no_supervisor_a_diff_knows_neither_the_author_nor_what_was_overwritten(user):
    (user.work / "a.txt").write_text("old\n")
    steps = [command("echo newer > a.txt; echo b > b.txt")]
    files = by_path(user, user.run(steps=steps, authority=ALONE | {"sandbox": "none"})["id"])

    assert files["a.txt"]["note"].endswith("not known. Its earlier content is not known.")
    assert "+b\n" in files["b.txt"]["patch"] and not files["b.txt"]["is_author_known"]


def test_a_persons_edit_between_two_calls_is_no_part_of_the_diff(user):
    steps = [write("a.txt", "one\n"), command("echo three >> a.txt")]
    run = user.run(steps=steps, authority={"ask": "terminal"}, code=3)["id"]
    (user.work / "a.txt").write_text("one\nmine\n")
    user.cli("approve", user.json("approvals", "list")[0]["id"])
    user.wait(run)

    printed = user.cli("runs", "diff", run).out
    assert "+one" in printed and "+three" in printed and "+mine" not in printed


def test_a_report_ends_with_the_changed_files_and_stays_the_models_own(user, served, receiver):
    script = "mkdir many; (cd many; seq 1213 | xargs touch); touch top.txt; echo x >> job.yaml"
    user.model.script(call("terminal", command=script), "I changed nothing.")
    targets = ["file:out.md", "file:out.csv", f"webhook:{receiver.url}"]
    consumer = {"name": "reader", "decides": "What next.", "deliver": targets}
    printed = user.cli("run", user.contract(tools="terminal", authority=ALONE, consumer=consumer))
    [run] = user.runs()

    assert run["report"] == "I changed nothing." and run["changed_files"]["total"] == 1214
    page = words(Visitor(served, user.name).get(f"/runs/{run['id']}"))
    inbox, delivered = user.cli("inbox", run["id"]).out, (user.work / "out.md").read_text()
    for text in (printed.out, inbox, delivered, page):
        listed = text.split("Files changed")[1]
        assert "top.txt" in listed and "and 1,204 more" in listed
        assert "job.yaml is protected" in listed
    assert (user.work / "out.csv").read_text() == "I changed nothing.\n"
    sent = json.loads(receiver.requests[0].body)["data"]
    assert (sent["text"], sent["changed_files"]) == (run["report"], run["changed_files"])


def test_ask_prints_the_reply_alone_and_the_files_on_standard_error(user):
    converse(user.model, {"go": [call("write_file", path="a.txt", content="a"), "Done."]})
    said = user.cli("ask", "go")

    assert said.out == "Done.\n" and "added    a.txt" in said.err
    assert "Files changed" not in user.cli("ask", "--continue", "hello").err


async def test_a_turn_says_that_a_background_command_may_change_more(user, talker):
    script = (
        "echo 1 > early.txt; until [ -e go ]; do sleep 0.05; done; "
        "echo 2 > late.txt; echo >> job.yaml"
    )
    wait = call("terminal", command="until [ -s early.txt ]; do sleep 0.05; done")
    user.contract()
    converse(user.model, {"go": [call("terminal", command=script, background=True), wait]})
    me = talker(chat={"authority": ALONE})
    turn = await me.say("go")

    assert "added early.txt" in (card := cards.ending(turn, "")) and "still running" in card
    plan = await me.client.effects.plan(turn.id)
    assert [(step.action, step.name) for step in plan.undo[0].steps] == [("remove", "early.txt")]
    (user.work / "go").touch()

    async def ended():
        found = await me.client.run_files.diff(turn.id)
        return not found.notes and found

    assert [file.path for file in (await eventually(ended)).files] == ["early.txt", "late.txt"]
    [warning] = (await me.say("and now?")).changed_files.warnings
    assert "job.yaml is or would be a Perdure contract" in warning
    assert (await me.say("once more")).changed_files is None


def test_recover_gets_back_files_and_commits_even_after_pruning(user):
    sh(user, f"git init -qb main && echo job.yaml > .gitignore && {COMMIT} first")
    steps = [command(f"echo {n} > a.txt; {COMMIT} {n}") for n in ("one", "two")]
    run = user.run(steps=steps, authority=ALONE)["id"]
    assert "nothing to recover" in user.cli("recover", run).out
    plan = user.json("compensate", run, "--plan")
    assert [action for action, name in steps_of(plan["undo"]) if "commit" in name] == ["remove"] * 2
    user.cli("reject", run, "--why", "No.", "--compensate")
    user.run(steps=[command("true")], authority=ALONE)
    client = Client(Settings(user.env), user.name)
    assert client.store.write_now(pruning.prune_run, run, now() + timedelta(days=1))
    client.store.close()

    assert "There is no run" in user.cli("recover", run, name="reader", code=2).err
    said, folder = user.cli("recover", run).out, user.work / f"recovered-{run[:8]}"
    assert [(folder / name).read_text() for name in ("a.txt", "a.txt.~1~")] == ["two\n", "one\n"]
    sh(user, "git reflog expire --expire=now --all && git gc -q --prune=now")
    sh(user, " && ".join(line for line in said.splitlines() if line.startswith("  git fetch")))
    sh(user, 'test "$(git show recovered/main:a.txt)" = two')

    assert user.json("recover", run)["folder"] == f"{folder}-2"
    (user.work / "a.txt").write_text("mine")
    assert "a.txt.~2~" in user.json("recover", run, "--to", ".")["files"]
    assert (user.work / "a.txt").read_text() == "mine"
    assert "not a folder" in user.cli("recover", run, "--to", "a.txt", code=2).err


def test_installed_files_do_not_crowd_out_the_runs_own_work(user):
    script = "mkdir -p env src/a; touch env/pyvenv.cfg $(seq -f env/%g 20); echo x > src/a/b.py"
    run = user.run(steps=[command(script)], authority=ALONE)
    assert run["changed_files"]["files"][0]["path"] == "src/a/b.py"
    files = by_path(user, run["id"])
    assert list(files) == ["src/a/b.py", "env/"] and "21" in files["env/"]["note"]


def test_a_diff_is_read_in_the_encoding_that_the_call_named(user, model):
    (user.work / "a").write_bytes("name=東京\n".encode("shift_jis"))
    model.script(
        call("patch", path="a", old_string="東京", new_string="大阪", encoding="sjis"), "Done."
    )
    run = user.run(tools=["patch"])
    assert "-name=東京\n+name=大阪\n" in user.cli("runs", "diff", run["id"]).out
