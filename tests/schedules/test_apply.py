import asyncio
import json
from datetime import datetime, timedelta

import pytest
from temporalio.client import Client, ScheduleIntervalSpec, ScheduleSpec, ScheduleUpdate
from temporalio.service import RPCError

from tests.support.model_server import Gate, say
from tests.support.user import REQUIRED
from tests.support.waiting import wait_for

YEARLY = {"cron": "0 9 1 6 *", "timezone": "Europe/Berlin"}


@pytest.fixture
def in_temporal(temporal_address):
    """Calls a method of a Schedule's handle, as the Web UI's buttons do."""

    def act(schedule, method, *args):
        async def call():
            temporal = await Client.connect(temporal_address)
            return await getattr(temporal.get_schedule_handle(schedule["schedule_id"]), method)(
                *args
            )

        return asyncio.run(call())

    return act


def actions(changes):
    return {change["contract"]: change["action"] for change in changes}


def test_a_version_earns_its_schedule_by_a_run_and_a_change_of_timing_needs_no_other(user):
    user.applied.add("job")
    user.model.script("Done.")
    contract = user.contract(trigger=YEARLY)
    user.cli("run", contract, "--dry-run")

    assert f"perdure run {contract}" in user.cli("apply", contract, code=2).err
    assert user.json("schedules", "list") == []
    user.cli("run", contract)
    assert actions(user.json("apply", contract)) == {"job": "create"}
    [change] = user.json("apply", user.contract(trigger=YEARLY | {"cron": "0 8 1 6 *"}))
    assert change["differences"] == ['trigger.cron: "0 9 1 6 *" → "0 8 1 6 *"']
    user.cli("apply", user.contract(trigger=YEARLY, outcome="Something else."), code=2)


def test_a_run_on_another_model_or_with_another_script_proves_nothing(user):
    (user.work / "replies.yaml").write_text("- Done.\n")
    (user.work / "check.sh").write_text("true\n")
    user.model.script("Done.")
    contract = user.contract(trigger=YEARLY, verifier={"command": "sh check.sh"})
    user.cli("run", contract, "--model", "scripted/replies.yaml")
    assert user.json("apply", contract, "--plan")[0]["proofs_needed"] == 1

    user.cli("run", contract)
    assert user.json("apply", contract, "--plan")[0]["proofs_needed"] == 0
    (user.work / "check.sh").write_text("exit 0\n")
    assert user.json("apply", contract, "--plan")[0]["proofs_needed"] == 1


def test_applying_makes_a_real_schedule_and_applying_twice_changes_nothing(user, in_temporal):
    change = user.apply(trigger=YEARLY)
    [schedule] = user.json("schedules", "list")
    before = in_temporal(schedule, "describe").info

    assert before.next_action_times[0] == datetime.fromisoformat(change["next"][0])
    assert user.apply(trigger=YEARLY)["action"] == "unchanged"
    assert in_temporal(schedule, "describe").info.last_updated_at == before.last_updated_at
    assert user.json("schedules", "list") == [schedule]


def test_a_glob_is_checked_as_a_run_expands_it(user):
    contract = user.contract(trigger=YEARLY, sources=[{"file": "caf\u00e9*.md"}])
    assert "a run would fail" in user.cli("apply", contract, "--plan", code=2).err

    (user.work / "cafe\u0301 1.md").write_text("Named on a Mac.")
    user.cli("apply", contract, "--plan")


def test_the_plan_shows_starts_and_the_worst_month_and_changes_nothing(user):
    contract = user.contract(trigger={"cron": "0 9 * * *"}, budget={"usd": 0.25})
    [change] = user.json("apply", contract, "--plan")

    assert (change["worst_monthly_usd"], len(change["next"])) == (7.75, 3)
    assert "$7.75 a month" in user.cli("apply", contract, "--plan").out
    assert user.json("schedules", "list") == user.json("grants", "list") == []
    capped = user.contract(trigger={"every": "1m"}, budget={"usd": 0.25, "per_day": 1})
    assert user.json("apply", capped, "--plan")[0]["worst_monthly_usd"] == 31


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"trigger": {"every": "0m"}}, "longer than zero"),
        ({"skills": ["unknown"]}, "skills"),
        ({"tools": "wrte_file"}, "Did you mean `write_file`?"),
        ({"consumer": {"name": "a", "decides": "b", "deliver": "telegarm:1"}}, "`telegram`"),
        ({"sources": {"url": "http://127.0.0.1:1/{secret.ABSENT}"}}, "ABSENT is not set"),
        ({"sources": {"file": "absent.md"}}, "absent.md"),
        ({"inputs": {"city": "string"}}, "Give it a `default`."),
        ({"trigger": {"after": "godo"}}, "Did you mean `good`?"),
        ({"name": "good"}, "is named `good` too"),
        ({"model": "openai/unpriced", "budget": {"per_day": 1, "time": "1m"}}, "price"),
    ],
)
def test_one_invalid_file_changes_nothing(user, fields, said):
    user.contract("good", trigger=YEARLY | {"proof": 0})
    (user.work / "worse.yaml").write_text(json.dumps(REQUIRED | fields))

    assert said in user.cli("apply", user.work, code=2).err
    assert user.json("schedules", "list") == []


def test_contracts_that_start_each_other_are_refused(user):
    user.contract("a", trigger={"after": "b"})
    user.contract("b", trigger={"after": "a"})

    assert "circle" in user.cli("apply", user.work, "--unproven", code=2).err


def test_prune_removes_only_what_is_gone_from_the_folder(user, in_temporal):
    (user.work / "jobs").mkdir()
    for name in ("jobs/stays", "jobs/goes", "elsewhere"):
        user.apply(name, trigger=YEARLY)
    user.applied = {"stays", "goes", "elsewhere"}
    gone = user.json("schedules", "show", "goes")
    (user.work / "jobs/goes.yaml").unlink()

    assert actions(user.json("apply", "jobs")) == {"stays": "unchanged"}
    assert actions(user.json("apply", "jobs", "--prune"))["goes"] == "remove"
    assert [each["contract"] for each in user.json("schedules", "list")] == ["elsewhere", "stays"]
    with pytest.raises(RPCError):
        in_temporal(gone, "describe")


def test_a_run_in_flight_keeps_its_version(user):
    gate = Gate()
    user.model.script(say("Done.").held(gate))
    user.apply(trigger=YEARLY, verifier={"report": {"contains": "Done"}})
    run = user.json("schedules", "trigger", "job")
    wait_for(gate.reached.is_set)
    user.apply(trigger=YEARLY, verifier={"report": {"contains": "Never"}}, recovery={"repairs": 0})
    gate.release()

    assert user.wait(run["id"])["status"] == "succeeded"
    assert user.trigger(code=1)["failure"]["layer"] == "verifier"


def test_a_pause_stands_through_apply_unless_enabled_changes(user, in_temporal):
    assert user.apply(trigger=YEARLY, enabled=False)["paused"]
    assert not user.apply(trigger=YEARLY)["paused"]
    paused = user.json("schedules", "pause", "job")

    assert in_temporal(paused, "describe").schedule.state.paused
    assert user.apply(trigger=YEARLY, outcome="Another.")["paused"]
    assert user.json("schedules", "resume", "job")["status"] == "active"
    assert not in_temporal(paused, "describe").schedule.state.paused


@pytest.fixture
def trusted(user):
    user.cli("config", "set", "PERDURE_TRUST_TEMPORAL", "true")
    yield
    user.cli("config", "unset", "PERDURE_TRUST_TEMPORAL")


def test_what_is_done_in_the_web_ui_shows_as_such(user, in_temporal, trusted):
    user.model.script("Done.")
    user.apply(trigger=YEARLY)
    [schedule] = user.json("schedules", "list")

    def status():
        return user.json("schedules", "show", "job")["status"]

    in_temporal(schedule, "trigger")
    assert "Web UI" in user.runs("succeeded", at_least=1)[0]["woke"]
    for button, shown in (("pause", "paused"), ("unpause", "active"), ("delete", "active")):
        in_temporal(schedule, button)
        wait_for(lambda shown=shown: status() == shown)
    assert in_temporal(schedule, "describe").info.next_action_times


@pytest.mark.parametrize(("earlier", "later"), [("resume", "pause"), ("pause", "resume")])
def test_an_older_state_in_temporal_is_not_taken_for_a_persons_doing(
    user, in_temporal, trusted, earlier, later
):
    user.apply(trigger=YEARLY)
    schedule = user.json("schedules", earlier, "job")
    older = in_temporal(schedule, "describe").schedule
    wanted = user.json("schedules", later, "job")["paused"]
    in_temporal(schedule, "update", lambda _: ScheduleUpdate(older))

    assert user.json("schedules", "show", "job")["paused"] == wanted
    assert in_temporal(schedule, "describe").schedule.state.paused == wanted


def test_apply_warns_when_nothing_will_keep_the_service_or_its_key(user):
    user.applied.add("job")
    warned = user.cli("apply", user.contract(trigger=YEARLY), "--unproven").err

    assert "up --at-login" in warned and "OPENAI_API_KEY is only exported" in warned


def test_a_one_shot_in_the_past_is_a_warning_and_schedules_nothing(user):
    user.apply(trigger={"at": (datetime.now().astimezone() - timedelta(days=1)).isoformat()})

    assert user.json("schedules", "show", "job")["status"] == "finished"
    assert user.runs() == []


def test_times_that_are_edited_in_temporal_are_put_back_and_start_nothing(user, in_temporal):
    user.apply(trigger=YEARLY)
    [schedule] = user.json("schedules", "list")

    def hurry(update):
        edited = update.description.schedule
        edited.spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=5))])
        return ScheduleUpdate(edited)

    in_temporal(schedule, "update", hurry)
    wait_for(lambda: in_temporal(schedule, "describe").info.num_actions)
    first = datetime.fromisoformat(schedule["next"][0])
    wait_for(lambda: in_temporal(schedule, "describe").info.next_action_times[0] == first)
    assert user.runs() == []


def test_applying_again_takes_a_new_path(user):
    user.apply(trigger=YEARLY)
    user.env["PATH"] += ":/opt/new/bin"

    assert user.apply(trigger=YEARLY)["differences"][0].startswith("PATH: ")


def test_another_file_with_its_name_cannot_change_an_applied_contracts_state(user):
    user.apply(state={"count": 0})
    (user.work / "copy").mkdir()

    assert (
        "is applied from"
        in user.cli("run", user.contract("copy/job", state={"count": 0}), code=2).err
    )


def test_a_moved_folder_is_flagged_and_needs_no_new_proof_unless_it_differs(user):
    def diagnosis():
        return {d["check"]: d for d in user.json("doctor", code=None)["checks"]}["job files"]

    user.applied.add("job")
    (old := user.work / "old").mkdir()
    (old / "read.sh").write_text("echo news")
    fields = {"trigger": YEARLY, "sources": {"command": "sh read.sh"}}
    (old / "job.yaml").write_text(json.dumps(REQUIRED | fields))
    user.model.script("Done.")
    user.cli("run", old / "job.yaml")
    user.cli("apply", old)
    new = old.rename(user.work / "new")

    assert (diagnosis()["status"], str(old) in diagnosis()["detail"]) == ("problem", True)
    (new / "read.sh").write_text("echo other news")
    assert "For its proof" in user.cli("apply", new, code=2).err
    (new / "read.sh").write_text("echo news")
    assert actions(user.json("apply", new)) == {"job": "update"}
    assert (diagnosis()["status"], user.trigger()["status"]) == ("ok", "succeeded")
