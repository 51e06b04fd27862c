import os
import shutil
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from perdure.client import Client
from perdure.client.home import doctor
from tests.support.model_server import ModelServer
from tests.support.waiting import wait_for

CUT_OFF = """\
outcome: The job is done.
actions:
  hang: {do: {run: [sleep, "60"]}, timeout: 200ms}
authority: {alone: hang}
steps: [hang]
budget: {time: 5m}
verifier: {effect: hang}
consumer: {name: reader, decides: What to do.}
"""


def examine(home, exit_code=0):
    found = home.json("doctor", check=exit_code)
    assert found["ok"] is (exit_code == 0)
    return {each["check"]: each for each in found["checks"]}


def having(status, checks):
    return [name for name, each in checks.items() if each["status"] == status]


async def examine_here():
    return {each.check: each for each in await doctor.examine(Client())}


def test_a_fresh_home_gets_advice_and_is_left_uncreated(home):
    checks = examine(home)

    assert list(checks) == list(doctor.CHECKS)
    assert checks["model"]["status"] == "advice"
    said = home.cli("doctor").stdout
    assert "perdure config set model" in said
    assert "No problems" not in said and said.endswith("Run `perdure setup`.\n")
    assert not home.path.exists()


def test_each_broken_file_is_reported_once_with_a_fix(home):
    home.path.mkdir(mode=0o700)
    (home.path / "config.yaml").write_text("modle: ollama/qwen3\n")
    (home.path / ".env").write_text("just-a-secret\n")

    checks = examine(home, 1)

    assert having("problem", checks) == ["config.yaml", ".env"]
    assert "Did you mean `model`?" in checks["config.yaml"]["detail"]
    assert checks["model"]["detail"] == "Not checked: see .env."
    assert checks["disk"]["status"] != "skipped"
    assert "just-a-secret" not in str(checks)


def test_a_home_that_is_a_file_is_one_problem(home):
    home.path.write_text("")

    assert having("problem", examine(home, 1)) == ["home"]


def test_a_home_that_others_can_enter_is_pointed_out(home):
    home.path.mkdir()
    home.path.chmod(0o755)

    assert examine(home)["home"]["fix"] == f"chmod 700 {home.path}"


def test_a_newer_or_damaged_store_is_a_problem(home):
    home.cli("runs", "list")
    assert examine(home)["store"]["detail"].startswith("SQLite, schema")

    with closing(sqlite3.connect(home.path / "store.db")) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    checks = examine(home, 1)
    assert having("problem", checks) == ["store"]
    assert "newer Perdure" in checks["store"]["detail"]

    for file in home.path.glob("store.db*"):
        file.write_bytes(b"not a database" * 100)
    assert "backup" in examine(home, 1)["store"]["fix"]


@pytest.mark.parametrize(
    ("model", "status", "fix"),
    [("gpt-4.1", "ok", None), ("home-made", "advice", "models.openai/home-made.price")],
)
async def test_the_model_is_checked_and_never_called(monkeypatch, model, status, fix):
    with ModelServer() as server:
        for name, value in server.env(model=model).items():
            monkeypatch.setenv(name, value)
        found = (await examine_here())["model"]

    assert (found.status, server.requests) == (status, [])
    assert fix in found.fix if fix else found.fix is None


@pytest.mark.parametrize(
    ("name", "value", "check", "status", "said"),
    [
        ("PERDURE_MODEL", "anthropic/claude-sonnet-5-6", "model", "problem", "ANTHROPIC_API_KEY"),
        ("PERDURE_MODEL", "antropic/x", "model", "problem", "`anthropic`"),
        ("PERDURE_TEMPORAL_BIN", "no-such-program", "temporal", "problem", "unset it"),
        ("PERDURE_CACHE", "empty", "temporal", "advice", "perdure up"),
        ("PERDURE_DATABASE_URL", "nonsense", "store", "problem", "postgresql://"),
        ("PATH", "empty", "sandbox", "advice", "Install"),
    ],
)
async def test_a_wrong_setting_gets_its_fix(
    monkeypatch, tmp_path, name, value, check, status, said
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PERDURE_TEMPORAL_BIN", raising=False)
    monkeypatch.setenv(name, value)

    found = (await examine_here())[check]

    assert found.status == status
    assert said in found.fix
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("free", "status"), [(5e7, "problem"), (5e8, "advice"), (5e9, "ok")])
async def test_a_filling_disk_is_advice_and_then_a_problem(monkeypatch, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))

    assert (await examine_here())["disk"].status == status


async def test_a_check_that_crashes_does_not_hide_the_others(monkeypatch):
    async def broken(_client):
        raise KeyError("oops")

    monkeypatch.setitem(doctor.CHECKS, "python", broken)

    checks = await examine_here()

    assert (checks["python"].status, checks["python"].detail) == ("problem", "KeyError: 'oops'")
    assert checks["effects"].status == "ok"


def test_a_cluster_is_asked_for_its_namespace(quick_home, temporal_address):
    assert temporal_address in examine(quick_home)["temporal"]["detail"]

    quick_home.env["TEMPORAL_NAMESPACE"] = "absent"
    assert "absent" in examine(quick_home, 1)["temporal"]["detail"]
    assert quick_home.supervisor_pid() is None


def test_a_service_that_has_lost_its_supervisor_is_a_problem_until_up(home):
    home.cli("up")
    assert f"worker pid {home.worker_pid()}" in examine(home)["service"]["detail"]

    os.kill(home.supervisor_pid(), signal.SIGKILL)
    wait_for(lambda: home.supervisor_pid() is None)

    assert "perdure up" in examine(home, 1)["service"]["fix"]
    assert home.supervisor_pid() is None
    home.cli("up")
    assert examine(home)["service"]["status"] == "ok"


def test_a_waiting_run_and_its_effect_in_doubt_are_named(quick_home):
    (quick_home.work / "job.yaml").write_text(CUT_OFF)
    run = quick_home.json("run", "job.yaml", check=3)

    checks = examine(quick_home, 1)

    assert having("problem", checks) == ["effects"]
    assert f"effects resolve {run['effects'][0]['id'][:8]}" in checks["effects"]["fix"]
    assert f"runs watch {run['id'][:8]}" in checks["runs"]["fix"]
