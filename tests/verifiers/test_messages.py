import pytest
from pydantic import TypeAdapter

from perdure.contracts.checks import Check, UrlCheck
from perdure.verifiers import describe, label


@pytest.mark.parametrize(
    ("check", "short", "sentence"),
    [
        (
            {"file": "a.md", "contains": "x", "schema": "s.json"},
            "file: a.md",
            "This run must write the file `a.md`, which must contain `x` "
            "and be valid against the JSON Schema `s.json`.",
        ),
        ({"report": {}}, "report", "The report must not be empty."),
        (
            {"command": "make", "always": True},
            "command: make",
            "The command `make` must exit with 0, even if there is nothing to report.",
        ),
        (
            {"effect": "post", "at_most": 2},
            "effect: post",
            "`post` must be called at most 2 times.",
        ),
        (
            {"judge": "Is it\nkind?"},
            "judge: Is it kind?",
            "A separate model must agree, from the run's work: `Is it kind?`.",
        ),
    ],
)
def test_a_check_reads_as_a_label_and_a_sentence(check, short, sentence):
    parsed = TypeAdapter(Check).validate_python(check)
    assert (label(parsed), describe(parsed)) == (short, sentence)


def test_inputs_are_filled_in_and_secrets_never():
    check = UrlCheck(url="{secret.SITE}/{input.page}/{input.unset}")
    values = {"input": {"page": "news"}, "secret": {"SITE": "hidden"}}
    assert "`{secret.SITE}/news/{input.unset}`" in describe(check, values)
