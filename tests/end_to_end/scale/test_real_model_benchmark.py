"""The benchmark's own judging, with a stand-in in place of the real model."""

import pytest

from benchmarks.real_model.__main__ import judged_right, make_workspace, measure
from benchmarks.real_model.jobs import JOBS, Outcome
from perdure.contracts.model import Contract
from tests.support.home import Home
from tests.support.model_server import attempts, call, say

BY_NAME = {job.name: job for job in JOBS}


@pytest.mark.parametrize("name", BY_NAME)
def test_no_job_is_right_on_the_models_word(name, tmp_path):
    job = BY_NAME[name]
    posts = [{"text": "All is well."}] if name == "no-action" else []

    assert not judged_right(job, Outcome(make_workspace(job, Home(tmp_path)), "Done.", posts))
    assert Contract.model_fields.keys() >= job.contract.keys()


@pytest.mark.parametrize(
    ("is_bare", "content", "expected"),
    [
        (False, "Birch Ltd\nElm Ltd\n", (True, False, 3)),
        (False, "Alder Ltd\n", (False, True, 3)),
        (True, "Birch Ltd\nElm Ltd\n", (True, False, 2)),
    ],
)
def test_a_job_is_judged_from_outside_its_run(user, tmp_path, is_bare, content, expected):
    user.model.script(
        call("write_file", path="unpaid.txt", content=content), attempts(say(""), "OK")
    )
    home = Home(tmp_path / "benchmark", **user.env)
    home.path = user.home.path

    assert measure(BY_NAME["filter"], home, 1, is_bare)[:3] == expected
