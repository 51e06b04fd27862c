import json

import pytest

from perdure.contracts.loader import InvalidContract, load
from perdure.contracts.model import Contract
from perdure.contracts.objects import document_of
from perdure.contracts.templates import render
from tests.support.user import REQUIRED

DOOR = {"name": "door", "file": "door.json"}
FIRST = {"name": "first", "read_file": {"path": "a"}}


def write(text):
    return {"write_file": {"path": "out", "content": text}}


@pytest.fixture
def loaded(tmp_path):
    def loaded(**fields):
        (tmp_path / "job.yaml").write_text(json.dumps(REQUIRED | {"sources": [DOOR]} | fields))
        return load(tmp_path / "job.yaml")

    return loaded


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"steps": []}, "`steps` is empty"),
        ({"steps": write("{source.1}")}, "names no source.*Use `door`"),
        ({"steps": write("{source.dor}")}, "Did you mean `door`"),
        ({"steps": write("{source.a}"), "sources": []}, "Give the source a `name`"),
        ({"steps": write("{sources.door}")}, "Write `{source.door}`"),
        ({"steps": write("{sorce.door}")}, "Write `{source.door}`"),
        ({"steps": write("{ source.door }")}, "Write `{source.door}`"),
        ({"steps": write("{source.door[*]}")}, "Write `{source.door}`"),
        ({"steps": write("{door}")}, "Write `{source.door}`"),
        ({"steps": write("{step.1}")}, "has not ended"),
        ({"steps": [write("{step.first}"), FIRST]}, "has not ended"),
        ({"steps": [FIRST, write("{step.0}")]}, "names no step"),
        ({"steps": [FIRST, write("{steps.first}")]}, "Write `{step.first}`"),
        ({"steps": [FIRST, FIRST]}, "Two steps"),
        ({"sources": [DOOR, DOOR]}, "Two sources"),
        ({"steps": write("{source.a}"), "sources": {"name": "a", "host": "a.org"}}, "`host`"),
        ({"outcome": "Say {source.door}."}, "only in a step"),
        (
            {
                "steps": [write("a"), write("{step.1}")],
                "authority": {"after_verify": "write_file"},
            },
            "waits for the verifier",
        ),
    ],
)
def test_a_placeholder_without_a_value_is_an_error(loaded, fields, words):
    with pytest.raises(InvalidContract, match=f"(?s){words}"):
        loaded(**fields)


@pytest.mark.parametrize(
    "step",
    [
        write("{source.door.a[0]} {step.first} {step.1.id} {{source.other}} {name}"),
        {"terminal": {"command": "python -c \"print(f'{row.id} {source}')\" ${source}"}},
    ],
)
def test_known_placeholders_and_other_braces_pass(loaded, step):
    assert loaded(steps=[FIRST, step]).warnings == []


def test_braces_that_name_no_source_or_step_get_only_a_warning(loaded):
    assert len(loaded(steps=write("From {source}, in {steps}: {steps.total}")).warnings) == 3


def test_outside_steps_such_braces_stay_text(loaded):
    text = "Write each line as {source.title}: {step.text}."
    assert len(loaded(instructions=text).warnings) == 2
    assert render(text, {"input": {}}) == text


def test_a_dump_loads_again_and_has_no_unused_field(loaded, tmp_path):
    plain = loaded(sources={"file": "a"}).contract
    assert load(document_of(plain, tmp_path)).contract.dump() == plain.dump()
    assert not {"name", "select"} & plain.dump()["sources"][0].keys()
    contract = loaded(steps=[FIRST, write("a")]).contract
    assert ["name" in step for step in contract.dump()["steps"]] == [True, False]
    assert Contract.model_validate(contract.dump()) == contract


def test_a_broken_source_or_step_is_one_mistake(loaded):
    steps = [{"name": "first", "read_file": "a"}, write("{source.door} {step.first}")]
    with pytest.raises(InvalidContract) as caught:
        loaded(sources=[DOOR | {"select": "a["}], steps=steps)
    assert [problem.location[:2] for problem in caught.value.problems] == [
        ("sources", 0),
        ("steps", 0),
    ]
