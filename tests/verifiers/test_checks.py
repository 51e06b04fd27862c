from dataclasses import replace

import pytest

from perdure.verifiers import CallRecord


async def test_a_command_gets_the_report_on_standard_input(verify, tool_env):
    report = "$(touch made)\n" * 50_000
    assert (await verify({"command": "cat > seen"}, report=report)).passed
    assert [path.read_text() for path in tool_env.workspace.iterdir()] == [report]
    assert (await verify({"command": "true"}, report=report)).passed


async def test_a_failed_command_shows_its_output_bounded_and_masked(verify):
    script = "seq 99999; echo broke {secret.SITE_PASS} >&2; exit 1"
    verdict = await verify({"command": script, "contains": "all green"})
    assert verdict.passed is False
    assert verdict.evidence.splitlines()[0].endswith("exited with code 1.")
    assert "Its output must contain `all green`" in verdict.evidence
    assert verdict.evidence.endswith("99999\nbroke [secret:SITE_PASS]")
    assert len(verdict.evidence) <= 4000


async def test_a_command_that_hangs_or_cannot_start_fails(verify):
    assert "within 100ms" in (await verify({"command": "sleep 600", "timeout": "100ms"})).evidence
    assert (await verify({"command": "echo {secret.NOPE}"})).passed is False


async def test_a_command_does_not_see_perdures_home(verify, tool_env):
    check = {"command": "test -s ../home/.env"}
    assert not (await verify(check, tool_env=replace(tool_env, sandbox="none"))).passed
    assert (await verify(check)).passed is False


@pytest.mark.parametrize(
    ("body", "status", "expected", "passed"),
    [
        (b"v2 is live", 200, {"contains": "v2"}, True),
        (b"v1 is live", 200, {"contains": "v2"}, False),
        (b"v2", 503, {"contains": "v2"}, False),
        (b"PK\3\4\0\0", 200, {}, True),
        (b"PK\3\4\0\0", 200, {"contains": "PK"}, False),
        (None, 200, {"timeout": "100ms"}, False),
    ],
)
async def test_a_page_must_answer_as_expected(verify, site, body, status, expected, passed):
    assert (await verify({"url": site.page(body, status), **expected})).passed is passed


async def test_a_dry_run_leaves_files_commands_and_pages_unchecked(verify, site, tool_env):
    for check in ({"file": "out.md"}, {"command": "touch made"}, {"url": site.page()}):
        verdict = await verify(check, dry_run=True)
        assert verdict.passed is None
        assert "dry run" in verdict.evidence
    assert site.requests == list(tool_env.workspace.iterdir()) == []


@pytest.mark.parametrize(
    ("bounds", "passed", "said"),
    [
        ({"at_least": 2, "at_most": 2}, True, "called 2 times (1 staged)."),
        ({"at_least": 3}, False, "Call it 1 more time."),
        ({"at_most": 1}, False, "Withdraw 1 staged call."),
        ({"at_most": 0}, False, "cannot be taken back"),
    ],
)
async def test_calls_are_counted_with_staged_ones(verify, bounds, passed, said):
    calls = [CallRecord("post", {}), CallRecord("post", {}, staged=True), CallRecord("other", {})]
    verdict = await verify({"effect": "post", **bounds}, calls=calls)
    assert verdict.passed is passed
    assert said in verdict.evidence
