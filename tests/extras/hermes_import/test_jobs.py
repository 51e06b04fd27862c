import json
import random
from datetime import UTC, datetime
from pathlib import Path

import pytest

from perdure.contracts.loader import load
from perdure.contracts.templates import render
from perdure.contracts.triggers import starts_after
from perdure.core.document import parse_document
from perdure.extras.hermes_import.triggers import timing_of
from perdure.extras.hermes_import.yaml_writer import YamlPage, literal
from tests.extras.hermes_import.sample import why


def cron(expr):
    return {"kind": "cron", "expr": expr}


def once(moment):
    return {"kind": "once", "run_at": moment}


def test_jobs_start_when_they_did_in_hermess_zone(hermes, owner):
    hermes.job("brief", schedule=cron("0 9 * * 1-5"))
    hermes.job("month", schedule=cron("0 0 1 * * 30"))
    hermes.job("watch")
    hermes.job("tax", schedule=once("2061-07-01T06:30:00.25+00:00"))
    hermes.job("twice", schedule=once("2061-10-30T02:30:00+01:00"))

    report = owner.imports()

    after = datetime(2061, 1, 14, 12, tzinfo=UTC)
    triggers = {job["name"]: load(job["file"]).contract.trigger for job in report["jobs"]}
    starts = {name: next(starts_after(each, after, after)) for name, each in triggers.items()}
    assert {name: f"{at.astimezone(UTC):%m-%d %H:%M:%S}" for name, at in starts.items()} == {
        "brief": "01-17 08:00:00",
        "month": "01-31 23:00:00",
        "watch": "01-14 13:30:00",
        "tax": "07-01 06:30:00",
        "twice": "10-30 01:30:00",
    }
    assert "sixth cron field, `30`, is seconds" in why(report, "job month")
    owner.cli("validate", "jobs")
    assert owner.json("schedules", "list") == []


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("0 22-2 * nov-feb SAT-SUN", "0 22-23,0-2 * 11-12,1-2 6,0"),
        ("0 9 */2 * 1", "0 9 1-31/2 * 1"),
        ("*/5 8-18 */2 * *", "*/5 8-18 */2 * *"),
    ],
)
def test_a_cron_line_keeps_the_meaning_that_it_had(theirs, ours):
    assert timing_of({"schedule": cron(theirs)}, None).trigger == {"cron": ours}


def test_a_job_that_would_not_start_in_hermes_is_disabled(hermes, owner):
    hermes.job("paused", enabled=False, state="paused")
    hermes.job("done", state="completed")
    hermes.job("spent", repeat={"times": 2, "completed": 2})
    hermes.job("passed", schedule=once("2020-01-01T10:00:00+01:00"))
    hermes.job("odd", schedule=cron("61 * * * *"))
    hermes.job("failing", state="error", repeat={"times": 5, "completed": 1})

    report = owner.imports()

    enabled = [job["name"] for job in report["jobs"] if load(job["file"]).contract.enabled]
    assert enabled == ["failing"]
    assert owner.written("failing")["stop"]["runs"] == 4
    assert "passed" in why(report, "job passed")
    assert "no `trigger`" in why(report, "job odd")
    owner.cli("validate", "jobs")


def test_what_hermes_does_not_have_is_cautious_and_marked(hermes, owner):
    hermes.skill("ops/disks")
    hermes.job("first", prompt="Read https://Example.org/a, or say [SILENT].")
    hermes.job(
        "second",
        skills=["ops/disks", "gone"],
        context_from=["id1", "id9"],
        enabled_toolsets=["web", "terminal", "image_gen"],
        colour="red",
    )

    report = owner.imports()

    first, second = owner.written("first"), owner.written("second")
    text = (owner.jobs / "first.yaml").read_text()
    for key in ("budget", "verifier", "consumer"):
        assert text.split(f"\n{key}:")[0].splitlines()[-1].startswith("# REVIEW")
    assert (first["consumer"]["quiet"], first["sources"]) == (True, [{"host": "example.org"}])
    assert "quiet" not in second["consumer"]
    assert second["skills"] == ["disks"]
    assert second["sources"] == [{"contract": "first", "required": False}, {"host": "*"}]
    assert second["tools"] == ["web", "terminal", "process"]
    assert second["authority"] == {"ask": ["terminal"]}
    for lost in ("gone", "id9", "image_gen", "colour"):
        assert lost in why(report, "job second")
    owner.cli("validate", "jobs")


def test_results_go_where_they_went(hermes, owner):
    hermes.write(".env", "TELEGRAM_HOME_CHANNEL=123456789\nSIGNAL_HOME_CHANNEL=+4915\n")
    hermes.job("all", deliver="all")
    hermes.job(
        "back", deliver="origin", origin={"platform": "telegram", "chat_id": -7, "thread_id": 2}
    )
    hermes.job("many", deliver="local, telegram,whatsapp:1,matrix:!a:b.org,discord:1:2,origin")

    report = owner.imports()

    assert [owner.written(job["name"])["consumer"]["deliver"] for job in report["jobs"]] == [
        ["telegram:123456789"],
        ["telegram:-7/2"],
        ["telegram:123456789", "matrix:!a:b.org", "discord:2"],
    ]
    assert "signal" in why(report, "job all")
    assert "whatsapp" in why(report, "job many")
    assert "perdure channels add matrix" in [step["command"] for step in report["next"]]
    owner.cli("validate", "jobs")


def test_any_name_gets_a_contract_of_its_own(hermes, owner):
    owner.jobs.mkdir()
    mine = owner.contract("jobs/taken")
    before = mine.read_text()
    for name in ("Büro: Post", "buro post", "日报", "", "../../x\noutcome: y", "2024", "taken"):
        hermes.job(name)

    names = [job["name"] for job in owner.imports()["jobs"]]

    assert names == [
        "buro-post",
        "buro-post-2",
        "job-id3",
        "job-id4",
        "x-outcome-y",
        "2024",
        "taken-2",
    ]
    assert mine.read_text() == before
    assert {each["name"] for each in owner.json("validate", "jobs")} == {*names, "taken"}


def test_a_prompt_stays_text(hermes, owner):
    prompts = [
        "{run} {secret.A}",
        "{{a}} {{.B}} {input.c} { run } {inputs.d}",
        " a\n\tb: #\x1b\u2028c",
    ]
    for prompt in prompts:
        hermes.job("job", prompt=prompt)

    contracts = [load(job["file"]).contract for job in owner.imports()["jobs"]]

    inputs = [{name: each.default for name, each in c.inputs.items()} for c in contracts]
    told = [render(c.instructions, {"input": i}) for c, i in zip(contracts, inputs, strict=True)]
    assert told == [prompt.strip() for prompt in prompts]


def test_any_text_is_read_back_as_it_was():
    pieces = [
        *"{}[]'\"\\#:-|>*&\n\t $“é😀\x7f\x85",
        "{run}",
        "{{",
        "}}",
        "null",
        "1.10",
        ": ",
        "{ a",
    ]
    chance = random.Random(9)
    for _ in range(200):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 8)))
        (page := YamlPage()).put("key", literal(text))

        read = parse_document(str(page), Path()).data()["key"]

        assert render(read, {"input": {"brace": "{"}}) == text


def test_a_damaged_job_stops_no_other(hermes, owner):
    hermes.job("no-script", script="../../elsewhere.sh", no_agent=True)
    hermes.job("bad-count", repeat={"times": "many"})
    hermes.job("fine", context_from=["id1"])
    hermes.job("cut")
    file = hermes.folder / "cron/jobs.json"
    file.write_text(file.read_text()[:-40])

    report = owner.imports()

    assert [job["name"] for job in report["jobs"]] == ["fine"]
    assert "sources" not in owner.written("fine")
    assert all(why(report, what) for what in ("no-script", "bad-count", "cron/jobs.json"))


@pytest.mark.parametrize(
    ("script", "text", "status", "told"),
    [
        ("my depth.sh", "[[ -f near.txt ]] && cat near.txt\r\n", "succeeded", "depth: 3"),
        ("gate.py", "print('a')\nprint('{\"wakeAgent\": false}')", "skipped", None),
        ("silent.sh", "true", "skipped", None),
        ("broken.sh", "echo half; exit 3", "failed", None),
    ],
)
def test_a_model_free_job_runs(hermes, user, script, text, status, told):
    hermes.write(f"scripts/{script}", text)
    hermes.write("scripts/near.txt", "depth: 3\n")
    hermes.job("queue", script=script, no_agent=True, prompt="")
    user.cli("import", "hermes", hermes.folder, "--to", "jobs")

    run = user.json("run", "jobs/queue.yaml", code=None)

    assert (run["status"], run["report"]) == (status, told)
    assert user.model.requests == []


def test_a_script_wakes_the_model_or_lets_it_sleep(hermes, user):
    gate = hermes.write("scripts/gate.py", "print(open('news.txt').read())")
    hermes.job("gated", script=str(gate))
    user.cli("import", "hermes", hermes.folder, "--to", "jobs")
    news = user.work / "jobs/scripts/news.txt"
    user.model.respond = lambda request: f"Seen: {'two orders' in str(request.turns)}"

    news.write_text(json.dumps({"wakeAgent": False}))
    assert user.json("run", "jobs/gated.yaml", code=None)["status"] == "skipped"
    news.write_text(json.dumps({"wakeAgent": False}) + "\ntwo orders")
    assert user.json("run", "jobs/gated.yaml")["report"] == "Seen: True"
