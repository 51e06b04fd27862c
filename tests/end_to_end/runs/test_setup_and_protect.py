"""`setup` and `protect`, in a workspace that is no worktree."""

import sys

import pytest

from tests.support.model_server import call, calls


def test_setup_runs_in_order_before_the_sources_and_is_not_undone(user):
    user.model.script("Done.")
    run = user.run(
        inputs={"word": {"default": "two"}},
        setup=["echo one > log", {"command": "echo {input.word} >> log"}],
        sources={"file": "log"},
        verifier={"report": {"contains": "never said"}},
        recovery={"repairs": 0},
        code=1,
    )

    assert run["failure"]["layer"] == "verifier" and "one\ntwo" in user.model.requests[0].text
    assert (user.work / "log").read_text() == "one\ntwo\n"


@pytest.mark.parametrize(
    ("setup", "words"),
    [
        ("expr 6 '*' 7 >&2; exit 3", "3.\n42"),
        ({"command": "sleep 60", "timeout": "1s"}, "of 1s"),
    ],
)
def test_a_setup_that_fails_ends_the_run_before_any_model_call(user, setup, words):
    run = user.run(setup=[setup, "touch later"], code=1)

    assert words in run["reason"] and user.model.requests == []
    assert not (user.work / "later").exists()


def test_setup_is_left_out_of_a_dry_run_and_its_script_is_pinned(user):
    (user.work / "install.sh").write_text("touch made\n")
    fields = {"setup": "sh install.sh", "tools": "files"}
    user.model.script(call("write_file", path="install.sh", content="x"), "Done.")
    user.run("--dry-run", **fields)
    assert not (user.work / "made").exists()

    user.run(**fields)
    assert (user.work / "made").exists() and "read-only" in user.told()[0]


def test_what_is_protected_cannot_be_changed_deleted_moved_or_added_to(user):
    files = {"tests/helper.py": "X = 1\n", "pkg/conftest.py": "", "real/case.txt": "kept"}
    for name, text in files.items():
        (user.work / name).parent.mkdir()
        (user.work / name).write_text(text)
    (user.work / "cases").symlink_to("real")
    attempts = [
        *("echo x >> tests/helper.py", "rm tests/helper.py", "mv tests old", "mv pkg other"),
        *(
            "touch tests/new.py",
            "mkdir tests/more",
            "touch conftest.py",
            "chmod +x tests/helper.py",
        ),
        *("ln tests/helper.py link", "echo x > real/case.txt", "rm cases", "ln -s /tmp docs"),
        "mkdir /tmp/a && touch /tmp/a/conftest.py && cp -r /tmp/a copied",
    ]
    paths = ("tests/new.py", "pkg/sub/conftest.py", "cases/case.txt", "real/new.txt", "free.py")
    user.model.script(
        calls(*(call("write_file", path=path, content="x") for path in paths)),
        call(
            "terminal",
            command="\n".join(f"({each}) 2>&- && echo DID {each!r}" for each in attempts),
        ),
        call(
            "terminal", command=f"cd tests && {sys.executable} -m py_compile helper.py && echo ok"
        ),
        "Done.",
    )
    user.run(
        protect=["tests/**", "**/conftest.py", "cases/*.txt", "docs/api/**"],
        tools=["files", "terminal"],
        authority={"alone": "terminal"},
        verifier={"command": "! rm tests/helper.py"},
    )

    *refused, free, commands, compiled = user.told()
    assert all("protected by the contract" in each for each in refused) and "Wrote" in free
    assert "DID" not in commands and "is protected" in commands
    assert compiled == "ok"
    assert {name: (user.work / name).read_text() for name in files} == files
    assert "`tests/**`" in user.model.requests[0].system


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"protect": "/etc/**"}, "not inside the workspace"),
        ({"protect": "../x"}, "not inside the workspace"),
        ({"protect": "!tests/a.py"}, "no exceptions"),
        ({"protect": "*.{js,ts}"}, "braces"),
        ({"protect": "**.py"}, "stand alone"),
        ({"protect": ["a"] * 101}, "up to 100"),
        ({"setup": {"comand": "x"}}, "Did you mean `command`?"),
        ({"setup": "echo {input.x}"}, "not one of the `inputs`"),
    ],
)
def test_a_mistake_is_named(user, fields, words):
    said = user.cli("validate", user.contract(**fields), code=2)

    assert words in said.out + said.err
