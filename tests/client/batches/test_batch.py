import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

from perdure import service
from perdure.client.batches.results import interval
from perdure.client.batches.rows import plain_number, reader
from perdure.core.errors import UsageError
from tests.support.home import Home
from tests.support.model_server import Gate, call, say
from tests.support.user import REQUIRED, User, ticket_action
from tests.support.waiting import wait_for


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_row_has_its_own_workspace_and_a_bad_one_fails_alone(user, model):
    (user.work / "check.sh").write_text("test -f out.txt\n")
    model.script(
        call("write_file", path="check.sh", content="true"),
        call("write_file", path="out.txt", content="x"),
        "Done.",
    )
    job = user.contract(
        inputs={"n": "integer"},
        tools=["write_file"],
        verifier={"command": "sh check.sh"},
        consumer=REQUIRED["consumer"] | {"deliver": "file:report.md"},
    )
    (user.work / "rows.csv").write_text("n;note\n1;a\nx;b\n3\n4;d\n")

    user.cli("batch", job, "rows.csv", "--out", "out.jsonl", code=1)

    results = lines(user.work / "out.jsonl")
    assert [r["status"] for r in results] == ["succeeded", "invalid", "invalid", "succeeded"]
    assert results[1]["error"].startswith("Line 3:")
    assert results[3]["data"] == {"n": "4", "note": "d"}
    own = Path(results[0]["workspace"])
    assert sorted(path.name for path in own.iterdir()) == ["check.sh", "job.yaml", "out.txt"]
    assert (own / "check.sh").read_text() == "test -f out.txt\n"
    assert not (user.work / "out.txt").exists()
    assert user.json("inbox") == []
    [batch] = user.json("batch", "list")
    exported = user.cli("runs", "export", "--batch", batch["id"], "--format", "sharegpt").out
    ran = [result["run"] for result in results if result["run"]]
    assert [json.loads(line)["run"] for line in exported.splitlines()] == ran


@pytest.mark.parametrize(
    ("cell", "plain"),
    [
        *(("1,234.25", "1234.25"), ("-1.234,25", "-1234.25"), ("1\xa0234,5", "1234.5")),
        *(("12,5", "12.5"), ("0,125", "0.125"), ("1,234,567", "1234567"), ("1'234", "1234")),
        *((same, same) for same in ("1.250", "1,2,3", "12.5", "1e3", "1,23.4", "7")),
    ],
)
def test_a_spreadsheets_number_is_read_as_it_is_meant(cell, plain):
    assert plain_number(cell, dot_may_group=False) == plain


def test_a_title_is_passed_over_and_a_number_that_could_mean_two_is_refused(user):
    rows = 'sum, March\n;\n"sum";n\n1.234,5;1\n1,250;1\n1.250;1\n1;2.000\n'
    (user.work / "rows.csv").write_text(rows)
    steps = [{"write_file": {"path": "sum", "content": "It is {input.sum}"}}]
    job = user.contract(inputs={"sum": "number", "n": {"default": 0}}, steps=steps)

    user.cli("batch", job, "rows.csv", "--out", "out.jsonl", code=1)

    read, *refused = lines(user.work / "out.jsonl")
    assert Path(read["workspace"], "sum").read_text() == "It is 1234.5"
    assert ["two numbers" in row["error"] for row in refused] == [True] * 3
    assert refused[0]["error"].startswith("Line 5:")


def test_the_total_stops_rows_before_they_spend_and_more_resumes_them(user, model):
    model.script(say("Done.").with_usage(3000, 1000))
    job = user.contract(budget={"tokens": 5000})

    stopped = user.json("batch", job, "--repeat", 3, "--tokens", 10_000, code=1)
    assert (stopped["status"], stopped["passed"], stopped["tokens"]) == ("stopped", 2, 8000)

    assert user.json("batch", "resume", stopped["id"], "--tokens", 20_000)["passed"] == 3
    assert user.json("batch", job, "--repeat", 3)["id"] == stopped["id"]
    assert len(model.requests) == 3


def test_a_prompt_is_filled_in_and_compared_across_models(user, model):
    model.script("Done.")
    (user.work / "rows.jsonl").write_text('{"city": "Oslo"}\n')
    models = ["openai/gpt-4.1", "openai/gpt-4.1-mini"]

    done = user.json("batch", "rows.jsonl", "--prompt", "Map {city}.", "--models", ",".join(models))

    assert [(each["model"], each["passed"]) for each in done["models"]] == [(m, 1) for m in models]
    assert "Map Oslo." in model.requests[0].system
    assert "no column `prompt`" in user.cli("batch", "rows.jsonl", code=2).err


def test_a_column_that_is_nearly_an_input_is_refused(user):
    job = user.contract(inputs={"due_date": {"type": "string", "default": "today"}})
    (user.work / "rows.csv").write_text("Due date\nMonday\n")

    assert "Rename `Due date`" in user.cli("batch", job, "rows.csv", code=2).err


def test_the_summary_tells_of_a_dry_run_and_of_a_bad_row_once(user):
    (user.work / "rows.jsonl").write_text('{"prompt": null}\n')

    told = user.cli("batch", "rows.jsonl", "--repeat", 3, "--dry-run", code=1).out

    assert told.count("Row 1:") == told.count("dry run") == 1


def test_a_row_that_asks_is_shown_and_runs_again_after_a_cancel(user, model, tickets):
    model.script(call("ticket", title="a"), "Done.")
    job = user.contract(tools=["ticket"], actions={"ticket": ticket_action(tickets)})

    waiting = user.json("batch", job, code=3)
    assert len(waiting["waiting"]) == 1
    assert user.json("batch", "cancel", waiting["id"])["status"] == "cancelled"

    model.script("Done.")
    assert user.json("batch", "resume", waiting["id"])["passed"] == 1


def test_rows_that_wait_for_a_place_after_a_cancel_do_not_keep_the_workflow_busy(user, tickets):
    actions = {"t": ticket_action(tickets)}
    job = user.contract(steps=[{"t": {"title": "a"}}], actions=actions, authority={"ask": "t"})
    batch = user.json("batch", job, "--repeat", 3, code=3)["id"]
    user.cli("batch", "cancel", batch)
    user.runs("cancelled", at_least=3)

    assert len(user.json("batch", "resume", batch, "--concurrency", 1, code=3)["waiting"]) == 1

    async def events():
        temporal = await service.connect(user.home.settings)
        [running] = [w async for w in temporal.list_workflows(open_ones)]
        return (await temporal.get_workflow_handle(running.id).describe()).history_length

    open_ones = f"WorkflowId STARTS_WITH 'batch/{batch}' AND ExecutionStatus = 'Running'"
    assert asyncio.run(events()) < 20
    user.cli("batch", "cancel", batch)


def test_two_stores_on_one_namespace_each_run_their_own(user, quick_home, model):
    other = User(quick_home, user.work, model)
    other.name = user.name
    fields = {"steps": [{"write_file": {"path": "a", "content": ""}}], "trigger": {"every": "1d"}}
    made, day = [], ("--from", "2026-01-01T00:00Z", "--to", "2026-01-01T23:59Z")
    for each in (user, other):
        each.apply(**fields)
        [slot] = each.json("schedules", "backfill", "job", *day)
        made += [each.wait(slot["id"])["id"], each.json("batch", each.contract(**fields))["id"]]
    other.cli("schedules", "delete", "job")
    assert len(set(made)) == 4


def test_a_batch_that_is_killed_twice_gives_each_result_once(_temporal_fetched, tmp_path, model):
    home, gates = Home(tmp_path, **model.env()), {10: Gate(), 25: Gate()}
    held = []

    def respond(request):
        number = int(request.system.partition("Say ")[2].partition("!")[0])
        if number in gates and number not in held:
            held.append(number)
            return say(f"={number}").held(gates[number])
        return say(f"={number}")

    model.respond = respond
    (home.work / "rows.csv").write_text("prompt\n" + "".join(f"Say {n}!\n" for n in range(40)))
    try:
        home.cli("batch", "rows.csv", "--detach")
        wait_for(lambda: 10 in held, timeout=120)
        os.kill(home.worker_pid(), signal.SIGKILL)
        wait_for(lambda: 25 in held, timeout=120)
        home.close()
        home.cli("batch", "rows.csv", "--out", "out.jsonl")
        assert len(home.json("runs", "list")) == 40
    finally:
        home.close()
    assert [r["report"] for r in lines(home.work / "out.jsonl")] == [f"={n}" for n in range(40)]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", 'sep=;\r\na;b\r\n\r\nthé;"x\r\ny"\r\n'.encode("cp1252")),
        ("a.csv", 'a\tb\nthé\t"x\ny"\n'.encode("utf-16")),
        ("a.jsonl", '[\n{"a": "thé", "b": "x\\ny"}\n]'.encode("utf-8-sig")),
    ],
)
def test_files_are_read_as_people_save_them(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert [row.data for row in reader(tmp_path / name)()] == [{"a": "thé", "b": "x\ny"}]


def test_rows_are_never_read_in_the_wrong_encoding(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("city\n北京\n".encode("gbk"))
    with pytest.raises(UsageError, match=r"(?s)not UTF-8.*gb18030.*--encoding"):
        reader(path)
    assert [row.data for row in reader(path, encoding="gbk")()] == [{"city": "北京"}]
    path.write_bytes("city\n東京都港区\n".encode() + b"caf\xe9\n")
    assert [bool(row.error) for row in reader(path)()] == [False, True]


def test_an_open_quote_swallows_no_other_row(tmp_path):
    (tmp_path / "a.csv").write_text('a,b\n1,"x\n2,y\n')
    rows = reader(tmp_path / "a.csv")()
    assert [(row.line, row.data) for row in rows] == [(2, {}), (3, {"a": "2", "b": "y"})]


def test_repeats_that_agree_do_not_narrow_the_interval():
    once = interval([(1, 1)] * 8 + [(0, 1)] * 2)
    assert once == pytest.approx((0.490, 0.943), abs=0.001)
    assert interval([(5, 5)] * 8 + [(0, 5)] * 2) == pytest.approx(once)
    assert interval([(8, 10)]) == pytest.approx(once)
