import re
from pathlib import Path

import pytest

import perdure.extras.demo
from perdure.service.supervisor.processes import Process
from tests.support.model_server import Gate, ModelServer, call, error, say

SHIPPED = Path(perdure.extras.demo.__file__).with_name("files")
ASKS = """\
outcome: a.txt exists.
steps: [{write_file: {path: a.txt, content: a}}]
authority: {ask: write_file}
budget: {time: 5m}
verifier: {file: a.txt}
consumer: {name: reader, decides: What to do.}
"""
NOTES = call("write_file", path="NOTES.md", content="#41 #44 #47")
ANNOUNCEMENT = call("write_file", path="ANNOUNCEMENT.txt", content="1.4.0 is out.")
BUMP = call("write_file", path="VERSION", content="1.4.0")


@pytest.fixture(autouse=True)
def _scratch_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


@pytest.fixture
def server(quick_home):
    """A model with no known price, as a local one has."""
    with ModelServer() as server:
        quick_home.env |= server.env(model="home-made")
        yield server


def run_demo(home, server, *act_2, check=0):
    home.cli("up")
    doomed = Process.of(home.worker_pid())

    def second_reply(_request):
        """The first worker never gets it, so the run cannot end before the kill."""
        return ANNOUNCEMENT.held(Gate()) if doomed.alive() else ANNOUNCEMENT

    def respond(request):
        is_act_1 = "ANNOUNCEMENT.txt" in request.system
        return ((NOTES, second_reply, say("Written.")) if is_act_1 else act_2)[request.step]

    server.respond = respond
    return home.json("demo", check=check)


def assert_as_shipped(folder):
    for shipped in filter(Path.is_file, SHIPPED.rglob("*")):
        assert (Path(folder) / shipped.relative_to(SHIPPED)).read_bytes() == shipped.read_bytes()


def test_the_demo_needs_only_python_and_works_twice_in_a_row(home):
    home.cold = True
    home.env["PATH"] = str(home.work)

    told = home.cli("demo").stdout
    first_worker = home.worker_pid()
    again = home.json("demo")

    story = (
        "scripted model.*Act 1.*write_file NOTES.md.*killed the worker.*started a new worker"
        ".*succeeded.*The ledger.*once, before the kill.*Act 2.*QA has not signed off"
        ".*undo write_file VERSION.*byte for byte.*Both acts went as told.*Web UI.*perdure down"
    )
    assert re.search(story, told, re.DOTALL), told
    crash = again["crash"]
    assert (again["ok"], again["scripted"]) == (True, True)
    assert (crash["killed_pid"], crash["new_pid"]) == (first_worker, home.worker_pid())
    assert f"pid {first_worker}, exited with status -9" in home.logs()
    assert [line["once"] for line in crash["ledger"]] == [True] * 3
    report = Path(again["folder"], "project/reports/notes.md")
    assert crash["run"]["report"] in report.read_text()
    assert [each["state"] for each in again["rollback"]["run"]["effects"]] == ["compensated"] * 2
    assert_as_shipped(again["folder"])


def test_a_real_model_plays_both_acts_and_cannot_sign_off_for_itself(quick_home, server):
    sign_off = call("write_file", path="signoffs/1.4.0.txt", content="Fine by me.")
    extra = call("write_file", path="docs/new.md", content="New.")

    found = run_demo(quick_home, server, BUMP, sign_off, extra, say("Ready."))

    assert (found["scripted"], found["model"]) == (False, "openai/home-made")
    assert found["crash"]["killed_pid"] != quick_home.worker_pid()
    assert [line["before_kill"] for line in found["crash"]["ledger"]] == [True, False, False]
    assert sum(request.step == 0 for request in server.requests) == 2  # One for each act.
    failed = found["rollback"]["run"]
    assert [each["state"] for each in failed["effects"]] == ["compensated", "denied", "compensated"]
    assert failed["failure"]["layer"] == "verifier"
    assert not Path(found["folder"], "project/docs/new.md").exists()
    assert_as_shipped(found["folder"])


def test_an_act_that_goes_another_way_is_not_passed_off_as_told(quick_home, server):
    give_up = call("finish", outcome="give_up", reason="No.")

    found = run_demo(quick_home, server, give_up, check=1)

    assert (found["ok"], found["crash"]["surprises"]) == (False, [])
    assert found["rollback"]["surprises"] == [
        "The run should have failed its verifier, and it did not finish its task.",
        "The run changed no file, so there was nothing to roll back.",
    ]


def test_a_model_that_refuses_its_key_ends_the_demo_with_a_way_on(quick_home, server):
    server.script(error(401, "Incorrect API key provided."))

    told = quick_home.cli("demo", check=1).stdout

    assert "did not go as told" in told
    assert "perdure demo --scripted" in told
    assert "killed the worker" not in told
    assert "Act 2" not in told


def test_the_worker_is_spared_while_another_run_is_open(quick_home):
    (quick_home.work / "job.yaml").write_text(ASKS)
    other = quick_home.json("--as", "other", "run", "job.yaml", check=3)
    worker = quick_home.worker_pid()
    quick_home.env["PERDURE_MODEL"] = "anthropic/claude-sonnet-5-6"

    told = quick_home.cli("demo").stdout

    assert "ANTHROPIC_API_KEY is not set" in told
    assert "The worker is not killed: other runs are open" in told
    assert "with the kill left out" in told
    assert quick_home.worker_pid() == worker
    assert quick_home.json("--as", "other", "runs", "show", other["id"])["status"] == "waiting"
