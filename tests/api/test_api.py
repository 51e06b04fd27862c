import dataclasses
import inspect
import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest

import perdure
from perdure.core.errors import Layer
from perdure.core.states import RunStatus
from tests.support.model_server import Gate, call, say
from tests.support.tls_proxy import tls_proxy
from tests.support.user import ticket_action, titles
from tests.support.waiting import wait_for

PAGE = (Path(__file__).parents[2] / "docs/guides/python.md").read_text()
REFERENCE = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
FILES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE, re.DOTALL))
EXAMPLES = re.findall(r"```python\n(?!#)(.*?)```\n\n```text\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def runtime(user):
    with (
        mock.patch.dict(os.environ, user.env, clear=True),
        perdure.Perdure(principal=user.name) as opened,
    ):
        yield opened


@pytest.fixture
def folder(user):
    for name, text in FILES.items():
        (user.work / name).write_text(text)
    return user.work


def test_a_plain_script_prints_what_the_page_says_and_ends_quietly(user, folder):
    code, printed = EXAMPLES[0]

    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=user.env, capture_output=True, text=True
    )

    assert (done.stderr, done.stdout, done.returncode) == ("", printed, 0)


@pytest.mark.parametrize("number", range(1, len(EXAMPLES)))
def test_each_other_example_prints_what_the_page_says(user, folder, capsys, number):
    code, printed = EXAMPLES[number]

    with mock.patch.dict(os.environ, user.env, clear=True), chdir(folder):
        exec(code, {})

    assert capsys.readouterr().out == printed


def test_the_reference_has_every_name_and_the_guide_no_example_that_is_not_run():
    assert PAGE.count("```python") == len(EXAMPLES) + sum(name.endswith(".py") for name in FILES)
    for name in perdure.__all__:
        section = REFERENCE.split(f"\n## {name}\n")[1].split("\n## ")[0]
        if name != "ToolContext" and dataclasses.is_dataclass(kind := getattr(perdure, name)):
            assert [f.name for f in dataclasses.fields(kind) if f"`{f.name}`" not in section] == []


def test_a_state_prints_as_a_plain_string():
    failure = perdure.Failure(Layer.CONTRACT, "")

    assert repr([RunStatus.FAILED, failure.layer]) == "['failed', 'contract']"


def test_both_doors_have_the_same_methods():
    def methods(kind):
        public = (name for name in vars(kind) if not name.startswith("_"))
        return {name: [*inspect.signature(getattr(kind, name)).parameters] for name in public}

    assert methods(perdure.Perdure) == methods(perdure.AsyncPerdure)
    assert all(f"`{name}(" in REFERENCE for name in methods(perdure.Perdure))


async def test_a_wait_times_out_and_the_reply_streams_inside_a_running_loop(user, model, runtime):
    gate = Gate()
    model.script(say("The first half, and the second.").held(gate, mid_stream=True))
    run = runtime.start(user.contract())

    with pytest.raises(TimeoutError, match="goes on"):
        runtime.wait(run, timeout=0.05)
    events = runtime.stream(run.id[:8])
    draft = next(events)
    gate.release()
    reply, check = (event for event in events if event.kind != "draft")

    assert draft.kind == "draft" and reply.text.startswith(draft.text)
    assert (reply.kind, check.kind, check.ok) == ("reply", "check", True)
    ended = runtime.wait(run, timeout=0)
    assert (ended.ok, ended.report, ended.usage.model_calls) == (True, reply.text, 1)


def test_a_doubt_is_ruled_on_and_what_cannot_be_undone_is_listed(user, model, runtime, tickets):
    tickets.fail("POST *", 504, after=True)
    model.script(call("open", title="a"), "Opened.")
    action = ticket_action(tickets)
    del action["undo"]
    contract = user.contract(
        tools=["open"],
        actions={"open": action},
        authority={"alone": ["open"]},
        consumer={"name": "reader", "decides": "What next.", "deliver": f"webhook:{tickets.url}/x"},
    )

    waiting = runtime.wait(runtime.start(contract))
    runtime.resolve(*waiting.doubts, happened=True)
    ended = runtime.wait(waiting)
    left = runtime.compensate(ended)

    assert (waiting.ended, ended.status, titles(tickets.created)) == (False, "succeeded", ["a"])
    assert len(ended.undelivered) == 1
    assert (left.undone, [change.label for change in left.cannot_undo]) == ((), ["open a"])


def test_a_stream_tells_of_each_try_that_falls_into_doubt(user, runtime, tickets):
    for nth in (1, 2):
        tickets.fail("POST *", 504, nth=nth, after=nth == 2)
    job = {"actions": {"open": ticket_action(tickets)}, "authority": {"alone": "open"}}
    run = runtime.start(user.contract(steps=[{"open": {"title": "a"}}], **job))
    doubts = (event.doubt for event in runtime.stream(run) if event.kind == "doubt")

    runtime.resolve(first := next(doubts), happened=False)
    runtime.wait(run)
    with pytest.raises(perdure.UsageError, match="in doubt again"):
        runtime.resolve(first, happened=False)
    runtime.resolve(next(doubts), happened=True, result={"id": 1})

    assert ([*doubts], titles(tickets.created)) == ([], ["a"])
    runtime.compensate(run)
    assert tickets.open == []


def test_only_the_approver_approves_and_a_stranger_finds_nothing(user, runtime):
    steps = [{"write_file": {"path": "a", "content": "a"}}]
    contract = user.contract(steps=steps, authority={"ask": ["write_file"], "approver": "boss"})
    run = runtime.wait(runtime.start(contract))

    with pytest.raises(perdure.UsageError, match="Only boss"):
        runtime.approve(*run.approvals)
    other = perdure.Perdure(user.home.path, principal="stranger")
    with other, pytest.raises(perdure.NotFound):
        other.get(run)
    with pytest.raises(perdure.UsageError, match="closed"):
        other.get(run)
    runtime.cancel(run)

    assert runtime.wait(run).status == "cancelled"


def test_an_answer_that_temporal_cannot_be_told_of_is_stored_and_goes_on(user, runtime, tmp_path):
    steps = [{"write_file": {"path": "a", "content": "a"}}]
    run = runtime.wait(runtime.start(user.contract(steps=steps, authority={"ask": "write_file"})))
    with tls_proxy(user.env["TEMPORAL_ADDRESS"], tmp_path) as (variables, _):
        with mock.patch.dict(os.environ, variables, PERDURE_AUTOSTART="false"):
            cut_off = perdure.Perdure(user.home.path, principal=user.name)
        cut_off.start(user.contract(steps=[{"read_file": {"path": "job.yaml"}}]))  # To connect.

    with cut_off, pytest.raises(perdure.StoredOnly, match="Do not send it again"):
        cut_off.approve(*run.approvals)
    wait_for(lambda: runtime.get(run).ok, timeout=60)


def test_a_key_stands_for_one_request(user, runtime):
    contract = user.contract(steps=[{"write_file": {"path": "a", "content": "a"}}])
    runtime.start(contract, dry_run=True, idempotency_key="k")

    with pytest.raises(perdure.UsageError, match="different request"):
        runtime.start(contract, idempotency_key="k")


def test_an_invalid_contract_names_its_problems_and_nothing_is_made(tmp_path):
    (tmp_path / "bad.yaml").write_text("outcom: Something.\n")

    with perdure.Perdure(tmp_path / "home") as runtime, pytest.raises(perdure.InvalidContract) as e:
        runtime.load(tmp_path / "bad.yaml")

    assert any(problem.line == 1 and "outcome" in str(problem) for problem in e.value.problems)
    assert not (tmp_path / "home").exists()
