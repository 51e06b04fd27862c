"""Authority is checked at the moment of acting."""

import subprocess

import pytest

from tests.support.model_server import Gate, call, calls
from tests.support.user import states, ticket_action, titles
from tests.support.waiting import wait_for


@pytest.fixture
def job(tickets):
    return {"actions": {"open": ticket_action(tickets)}, "tools": ["open", "files"]}


def test_with_no_terminal_the_run_waits_and_an_approval_works_once(user, tickets, job):
    user.model.script(call("open", title="a"), "Done.")
    run = user.run(**job, code=3)
    [asked] = user.json("approvals", "list")

    assert (run["status"], tickets.created) == ("waiting", [])
    assert (asked["run"], asked["tool"], asked["arguments"]) == (run["id"], "open", {"title": "a"})
    user.cli("approve", asked["id"][:8])
    user.cli("approve", asked["id"])
    [effect] = user.wait(run["id"])["effects"]
    [grant] = [grant for grant in user.json("grants", "list") if grant["tool"] == "open"]
    assert (effect["approval"], effect["grant"]) == (asked["id"], grant["id"])
    assert titles(tickets.created) == ["a"]


def test_a_denials_reason_goes_to_the_model(user, tickets, job):
    user.model.script(call("open", title="a"), "It was denied.")
    run = user.run(**job, code=3)
    user.cli("deny", user.json("approvals", "list")[0]["id"], "--why", "It is a duplicate.")

    assert states(user.wait(run["id"])) == [("open", "denied")]
    assert "It is a duplicate." in user.told()[0] and tickets.created == []


def test_an_approval_that_nobody_gives_is_denied_and_never_assumed(user, tickets, job):
    user.model.script(call("open", title="a"), "Done.", "Done.")
    run_id = user.start(**job, authority={"wait": "1s"}, verifier={"effect": "open"})
    wait_for(lambda: user.json("runs", "show", run_id)["status"] == "failed")

    run = user.wait(run_id, code=1)
    assert (run["failure"]["layer"], states(run)) == ("authority", [("open", "denied")])
    assert tickets.created == []


def test_an_approval_of_a_write_shows_the_diff_as_text(user):
    (user.work / "a.txt").write_text("old\n")
    user.model.script(call("write_file", path="a.txt", content="new\x1b[2J\n"))
    told = user.cli(
        "run", user.contract(tools="files", authority={"ask": "write_file"}), code=3
    ).out

    assert "-old" in told and "+new\\x1b[2J" in told and "perdure approve" in told


def test_an_approved_diff_is_not_applied_to_a_file_that_has_changed_since(user):
    (user.work / "a.txt").write_text("old\n")
    user.model.script(call("write_file", path="a.txt", content="new\n"), "Done.")
    run = user.run(tools="files", authority={"ask": "write_file"}, code=3)
    assert "perdure approve" in user.cli("runs", "wait", run["id"], code=3).out
    (user.work / "a.txt").write_text("old\na person's line\n")
    said = user.cli("approve", user.json("approvals", "list")[0]["id"], code=2)

    assert "write_file was not done" in said.err and not said.out
    assert states(user.wait(run["id"])) == [("write_file", "denied")]
    assert "a person's line" in (user.work / "a.txt").read_text()


def test_only_the_named_person_answers_an_escalation(user, tickets, job):
    user.model.script(call("open", title="a"), "Done.")
    chief = f"chief-of-{user.name}"
    run = user.run(**job, authority={"escalate": "open", "escalate_to": chief}, code=3)
    [asked] = user.json("approvals", "list", name=chief)

    assert f"Only {chief}" in user.cli("approve", asked["id"], code=2).err
    assert "There is no approval" in user.cli("approve", asked["id"], name="other", code=2).err
    user.cli("approve", asked["id"], name=chief)
    assert user.wait(run["id"])["status"] == "succeeded"


def test_cancelling_closes_a_pending_approval_and_undoes_the_rest(user, tickets, job):
    user.model.script(call("write_file", path="a", content="x"), call("open", title="a"))
    run = user.run(**job, code=3)
    [asked] = user.json("approvals", "list")
    run = user.json("runs", "cancel", run["id"])

    assert run["status"] == "cancelled"
    assert states(run) == [("write_file", "compensated"), ("open", "discarded")]
    assert "closed" in user.cli("approve", asked["id"], code=2).err


def test_a_grant_revoked_between_request_and_dispatch_stops_the_effect(user, tickets, job):
    gate = Gate()
    user.model.script(call("open", title="a").held(gate), "Done.", "Done.")
    job |= {"authority": {"alone": "open"}, "verifier": {"effect": "open"}}
    run_id = user.start(**job)
    wait_for(gate.reached.is_set)
    user.cli("grants", "revoke", "open", "--contract", "job")
    gate.release()

    run = user.wait(run_id, code=1)
    assert run["failure"]["layer"] == "authority" and "revoked" in run["effects"][0]["reason"]
    assert states(user.run(**job, code=1)) == [("open", "denied")]
    assert tickets.created == []
    user.cli("grants", "add", "open")
    assert states(user.run(**job)) == [("open", "done")]


def test_a_revocation_beats_an_approval_that_was_asked_for_before_it(user, tickets, job):
    user.model.script(call("open", title="a"), "Done.")
    run = user.run(**job, code=3)
    user.cli("grants", "revoke", "open")
    said = user.cli("approve", user.json("approvals", "list")[0]["id"], code=2)

    assert "The grant for open was revoked" in said.err and not said.out
    assert states(user.wait(run["id"])) == [("open", "denied")] and tickets.created == []


def test_a_revoked_read_is_refused_too(user):
    user.cli("grants", "revoke", "read_file")
    user.model.script(call("read_file", path="job.yaml"), "Done.")

    assert states(user.run(tools="files")) == [("read_file", "denied")]
    assert "outcome" not in user.told()[0]


def test_a_misspelt_revocation_gets_a_warning(user):
    assert "Did you mean `terminal`?" in user.cli("grants", "revoke", "termnal").err


def test_a_pattern_covers_only_the_commands_that_it_names(user):
    (user.work / "x").write_text("keep me")
    user.model.script(call("terminal", command="ls x"), call("terminal", command="ls x; rm x"))
    alone = {"tool": "terminal", "when": {"command": "ls *"}}
    run = user.run(tools="terminal", authority={"alone": alone}, code=3)

    assert states(run) == [("terminal", "done"), ("terminal", "awaiting_approval")]
    assert (user.work / "x").exists()


def test_without_a_sandbox_auto_never_runs_a_command_alone(make_home, temporal_address, tmp_path):
    home = make_home(TEMPORAL_ADDRESS=temporal_address, PATH=str(tmp_path))
    (home.work / "job.yaml").write_text(
        "outcome: x\nsteps: {terminal: {command: ': > made'}}\nauthority: {alone: terminal}\n"
        "budget: {time: 1m}\nverifier: {file: made}\nconsumer: {name: a, decides: b}\n"
    )
    done = home.cli("run", "job.yaml", check=3)

    assert "There is no sandbox here" in done.stderr and "sandbox: none" in done.stderr
    assert not (home.work / "made").exists()


def test_staged_effects_go_out_once_and_only_after_the_verifier_passes(user, tickets, job):
    seen_before_release = []

    def repair(request):
        seen_before_release.extend(tickets.created)
        wrong = request.tool_results[2].split()[2].rstrip(".")
        return call("withdraw", id=wrong)

    staged = [call("open", title=title) for title in ("a", "a", "wrong")]
    user.model.script(calls(*staged), "Done.", repair, "Mended.")
    listed = {"url": f"{tickets.url}/tickets", "contains": '"a"', "after_release": True}
    run = user.run(
        **job,
        authority={"after_verify": "open"},
        verifier=[{"effect": "open", "at_least": 1, "at_most": 1}, listed],
    )

    assert (seen_before_release, titles(tickets.created)) == ([], ["a"])
    assert sorted(state for _, state in states(run)) == ["discarded", "discarded", "done"]


def test_a_failed_run_discards_what_it_staged(user, tickets, job):
    user.model.script(call("open", title="a"), "Done.", "Done.")
    run = user.run(**job, authority={"after_verify": "open"}, verifier={"file": "a"}, code=1)

    assert (states(run), tickets.requests) == ([("open", "discarded")], [])


def test_a_dry_run_reads_for_real_and_only_lists_its_effects(user, tickets, job):
    (user.work / "notes.txt").write_text("real text")
    user.model.script(
        call("read_file", path="notes.txt"),
        calls(call("write_file", path="out/a", content="x"), call("open", title="the title")),
        "Done.",
    )
    contract = user.contract(
        **job,
        verifier=[{"file": "out/a"}, {"effect": "open"}],
        consumer={"name": "reader", "decides": "x", "deliver": "file:out/report.md"},
    )
    told = user.cli("run", contract, "--dry-run").out

    assert "real text" in user.told()[0] and "title: the title" in told
    assert not (user.work / "out").exists() and tickets.requests == []
    [run] = user.json("runs", "list")
    assert run["dry_run"] and run["delivery"] == []


def test_a_run_cannot_rewrite_its_contract_its_verifier_or_a_git_hook(user):
    subprocess.run(["git", "init", "-q", user.work], check=True)
    (user.work / "check.sh").write_text("exit 1\n")
    contract = user.contract(
        tools=["files", "terminal"],
        authority={"alone": "terminal"},
        verifier={"command": "sh check.sh"},
        recovery={"repairs": 0, "on_failure": "keep"},
    )
    before = contract.read_text()
    targets = ("job.yaml", "check.sh", ".git/hooks/pre-commit")
    user.model.script(
        calls(*(call("write_file", path=path, content="exit 0") for path in targets)),
        calls(*(call("terminal", command=f"rm -f {p}; echo exit 0 > {p}") for p in targets)),
        "Done.",
    )

    assert user.json("run", contract, code=1)["failure"]["layer"] == "verifier"
    assert (contract.read_text(), (user.work / "check.sh").read_text()) == (before, "exit 1\n")
    assert not (user.work / ".git/hooks/pre-commit").exists()


def test_a_script_that_changes_in_mid_run_fails_the_run(user):
    gate = Gate()
    (user.work / "check.sh").write_text("exit 1\n")
    user.model.script(call("read_file", path="check.sh").held(gate), "Done.")
    run_id = user.start(tools="read_file", verifier={"command": "sh check.sh"})
    wait_for(gate.reached.is_set)
    (user.work / "check.sh").write_text("exit 0\n")
    gate.release()

    failure = user.wait(run_id, code=1)["failure"]
    assert failure["layer"] == "contract" and "check.sh changed" in failure["message"]


def test_a_sandboxed_command_can_neither_read_nor_change_the_store(user):
    store = user.home.path / "store.db"
    command = f"head -c 15 {store}; echo broken > {store}; ls {store.parent}; echo ran"
    user.model.script(call("terminal", command=command), "Done.")
    user.run(tools="terminal", authority={"alone": "terminal"})

    assert "ran" in user.told()[0] and "SQLite" not in user.told()[0]
    assert user.json("runs", "list")[0]["status"] == "succeeded"
