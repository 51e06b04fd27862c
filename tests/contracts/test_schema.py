import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from perdure.contracts.loader import load
from perdure.contracts.model import Contract
from perdure.contracts.schema import json_schema

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/guides/contracts.md").read_text(encoding="utf-8")
REFERENCE = (ROOT / "docs/reference/contract.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
SHORTHANDS = """
outcome: A ticket is open.
enabled: no
trigger: manual
actions:
  open:
    params: {title: string}
    do: {post: "https://example.com/t", json: {title: "{param.title}"}}
    undo: {run: [close, 1, "{result.id}"]}
    timeout: 1m30s
authority: {alone: open, ask: [{tool: terminal, when: {command: git *}}]}
budget: {usd: $1, per_day: 5}
verifier: {report: {contains: 404}}
consumer: {name: me, decides: Whom to call., deliver: "file:out.md"}
"""


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(json_schema())
    return Draft202012Validator(json_schema())


def test_the_committed_schema_is_current():
    committed = json.loads((ROOT / "contracts/contract.schema.json").read_text(encoding="utf-8"))
    assert committed == json_schema(), "Run: perdure schema > contracts/contract.schema.json"


def test_every_field_is_described_in_the_schema_and_the_manual():
    schema = json_schema()
    for name in Contract.model_fields:
        field = schema["properties"][name]
        assert field.get("description") or schema["$defs"][name.title()]["description"]
        assert f"| `{name}` |" in REFERENCE


def test_the_examples_pass_the_schema_and_the_loader(validator, tmp_path):
    assert EXAMPLES
    for example in [*EXAMPLES, SHORTHANDS]:
        (tmp_path / "job.yaml").write_text(example, encoding="utf-8")
        loaded = load(tmp_path / "job.yaml")
        assert loaded.warnings == []
        validator.validate(loaded.document.data())


@pytest.mark.parametrize(
    "change",
    [
        {"tool": "a"},
        {"budget": {"time": 30}},
        {"verifier": [{"file": "a", "url": "https://example.com"}]},
        {"actions": {"a": {"do": {"headers": {}}}}},
    ],
)
def test_the_schema_flags_a_wrong_shape(validator, change):
    consumer = {"name": "a", "decides": "b"}
    valid = {"outcome": "a", "budget": {"usd": 1}, "verifier": {"file": "a"}, "consumer": consumer}
    assert validator.is_valid(valid)
    assert not validator.is_valid({**valid, **change})
