import os
from datetime import timedelta

import pytest

from perdure.core.clock import now
from tests.support.waiting import wait_for

HOUR = timedelta(hours=1)


@pytest.fixture
def wrote(tool_env, verify):
    async def wrote(content, name="out.md", **expected):
        (tool_env.workspace / name).write_bytes(content)
        return await verify({"file": f"./{name}", **expected}, written={name: None})

    return wrote


async def test_a_file_that_the_ledger_knows_passes(wrote):
    verdict = await wrote(b"# Digest\r\n- one\r\n", contains="Digest", matches="^- one$")
    assert verdict.passed
    assert verdict.evidence == "This run wrote out.md (17 bytes). It meets 2 expectations."


async def test_yesterdays_file_fails_and_says_why(verify, tool_env):
    (tool_env.workspace / "out.md").write_text("old")
    later = [(now() + HOUR, now() + 2 * HOUR)]
    verdict = await verify({"file": "out.md", "contains": "new"}, windows=later)
    assert verdict.passed is False
    assert verdict.evidence.startswith("out.md exists, but this run did not write it.\n")
    assert "must contain `new`" in verdict.evidence


async def test_a_file_written_during_a_command_passes_even_with_an_old_mtime(verify, tool_env):
    start = now()
    (tool_env.workspace / "out.md").write_text("copied")
    os.utime(tool_env.workspace / "out.md", (1e9, 1e9))
    assert (await verify({"file": "out.md"}, windows=[(start, now())])).passed


async def test_a_missing_file_names_what_was_written_instead(verify):
    verdict = await verify({"file": "{input.a}-{run}.md"}, {"a": "x"}, written={"x.md": ""})
    assert verdict.passed is False
    assert "x-r1.md was not written" in verdict.evidence
    assert "changed: x.md" in verdict.evidence


@pytest.mark.parametrize("content", [b"", b" \n"])
async def test_an_empty_file_fails(wrote, content):
    verdict = await wrote(content)
    assert verdict.passed is False
    assert "empty" in verdict.evidence


async def test_a_binary_file_passes_unless_text_is_expected(wrote):
    assert (await wrote(b"PK\3\4\0\0")).passed
    assert (await wrote(b"PK\3\4\0\0", contains="PK")).passed is False


async def test_every_unmet_expectation_is_told_at_once(wrote):
    schema = {"required": ["id"], "properties": {"n": {"type": "integer"}}}
    verdict = await wrote(b'{"n": "x"}', contains=["N", "n"], matches=r"\d", schema=schema)
    assert verdict.evidence.splitlines()[1:] == [
        "- It must contain `N`. Upper and lower case count.",
        r"- It must match the regular expression `\d`.",
        "- At `$`: 'id' is a required property.",
        "- At `$.n`: 'x' is not of type 'integer'.",
    ]


async def test_a_yaml_file_is_checked_against_a_schema(wrote):
    schema = {"properties": {"day": {"type": "string"}}}
    assert (await wrote(b"day: 2030-01-31", "o.yml", schema=schema)).passed
    assert "valid YAML: Line 1" in (await wrote(b"day: 'x", "o.yml", schema=schema)).evidence


async def test_neither_a_symlink_nor_an_input_leads_out(verify, tool_env, tmp_path):
    (tmp_path / "other.md").write_text("theirs")
    (tool_env.workspace / "out.md").symlink_to(tmp_path / "other.md")
    windows = [(now() - HOUR, now() + HOUR)]
    for name in ("out.md", "{input.p}"):
        verdict = await verify({"file": name}, {"p": "../other.md"}, windows=windows)
        assert verdict.passed is False
        assert "leaves" in verdict.evidence
    assert (await verify({"file": str(tmp_path / "other.md")}, windows=windows)).passed


@pytest.mark.parametrize("own", ["true", "echo mine > out.md; rm out.md", "rm out.md"])
def test_a_persons_save_during_a_command_is_not_the_runs_work(user, own):
    (out := user.work / "out.md").write_text("yesterday's")
    waits = "touch begun; until [ -e go ]; do sleep 0.05; done"
    steps = [{"terminal": {"command": command}} for command in (own, waits)]
    run = user.start(steps=steps, authority={"alone": "terminal"}, verifier={"file": "out.md"})
    wait_for((user.work / "begun").exists, timeout=120)
    out.write_text("a person's")
    (user.work / "go").touch()

    assert "this run did not write it" in user.wait(run, code=1)["reason"]


def test_a_file_counts_however_many_others_its_command_wrote(user):
    command = "touch $(seq 300); mkdir -p a/b; echo text > a/b/out.md; mv a c"
    steps = [{"terminal": {"command": command}}]
    run = user.run(steps=steps, authority={"alone": "terminal"}, verifier={"file": "c/b/out.md"})

    assert run["status"] == "succeeded"


async def test_text_and_names_that_look_the_same_meet_a_check(tool_env, verify):
    (tool_env.workspace / "e\u0301.md").write_text("cafe\u0301: 10\u202f000")
    check = {"file": "./é.md", "contains": "café: 10 000", "matches": "^café"}
    assert (await verify(check, written={"e\u0301.md": None})).passed


async def test_a_file_of_an_unknown_encoding_fails_with_the_cause(wrote):
    verdict = await wrote("name=東京".encode("shift_jis"), contains="東京")
    assert not verdict.passed and "config set encoding" in verdict.evidence
