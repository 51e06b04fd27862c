import os
from contextlib import chdir
from pathlib import Path
from unittest import mock

import pytest

import perdure
from perdure.contracts import loader, objects
from tests.support.model_server import call
from tests.support.user import REQUIRED

JOB = {"name": "note", **REQUIRED}


def test_an_object_runs_in_the_folder_where_it_was_loaded_and_writes_no_contract(user):
    user.model.script(call("write_file", path="note.txt", content="milk"), "Done.")
    job = JOB | {"tools": ["write_file", "terminal"]}
    with (
        mock.patch.dict(os.environ, user.env, clear=True),
        perdure.Perdure(principal=user.name) as runtime,
    ):
        with chdir(user.work):
            loaded = runtime.load(perdure.ContractModel.model_validate(job))
        run = runtime.wait(runtime.start(loaded, idempotency_key="one"))

        assert (run.contract, run.ok) == ("note", True)
        assert [file.name for file in user.work.iterdir()] == ["note.txt"]
        assert runtime.start(loaded, idempotency_key="one").id == run.id
        with chdir(user.work), pytest.raises(perdure.UsageError, match="different request"):
            runtime.start(job | {"outcome": "Another."}, idempotency_key="one")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (REQUIRED, "has no `name`"),
        (JOB | {"budgt": {}}, "Did you mean `budget`"),
        (JOB | {"outcome": object()}, "not plain data"),
        (JOB | {"outcome": "\ud800"}, "not plain data"),
        (JOB | {"outcome": "x" * 2**20}, "may have 1,048,576 bytes"),
        ([JOB], "is no contract"),
    ],
)
def test_a_wrong_object_says_why(tmp_path, given, cause):
    with perdure.Perdure(tmp_path) as runtime, pytest.raises(perdure.UsageError, match=cause):
        runtime.load(given)


def test_text_and_numbers_arrive_unchanged():
    data = {"name": "a", "values": ['😀\x7f\x85\u2028\t\\"', "null", "007", 1e-5, None, True]}

    assert objects.document_of(data, Path()).data() == data


def test_the_model_of_a_file_means_what_the_file_does():
    file = loader.load(Path(__file__).parents[2] / "contracts/ticket-triage.yaml")
    unstated = perdure.ContractModel.model_validate(JOB)

    assert (
        loader.load(objects.document_of(file.contract, file.path.parent)).contract == file.contract
    )
    assert not loader.load(
        objects.document_of(unstated, Path())
    ).contract.budget.states_default_retries
