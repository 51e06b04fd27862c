"""What a source, a check, a `run` call or a `setup` command can reach."""

import os
import sys
from pathlib import Path

import pytest

from perdure.contracts.model import CommandCheck, CommandSource, Contract, RunCall
from perdure.sources.command import prepare
from perdure.tools.base import ToolError
from perdure.tools.contract_commands import confinement
from perdure.tools.contract_commands.runner import PreparedCommand
from perdure.tools.workspace.changes import model_files
from perdure.tools.workspace.changes.record import FileChange, FileVersion
from perdure.verifiers.changed_tests import is_test_file
from tests.support.user import REQUIRED

PLANTED = "print('planted'); raise SystemExit"


@pytest.fixture
def job(bench):
    """Its model can write files."""
    bench.environ["PATH"] = f"{Path(sys.executable).parent}:{bench.environ['PATH']}"
    bench.change(sandbox="auto", contract=Contract.model_validate(REQUIRED | {"tools": "files"}))
    bench.put(bench.home / ".env", "STORED_WORD=stored-secret\n", 0o600)
    return bench


def is_sandboxed(job, command, **rights):
    return confinement.decide(CommandSource(command=command, **rights), job.tool_env).is_sandboxed


async def output(job, command, kind=CommandSource, **rights):
    outcome = await prepare(kind(command=command, **rights), job.tool_env, "run").run(60)
    return f"{outcome.finished.output}{outcome.advice}".strip()


def by_a_model(job, path):
    model_files.note(
        job.tool_env.settings, [FileChange(path, None, FileVersion(0o100644))], job.root
    )


def plant(job, path):
    by_a_model(job, os.path.normpath(job.put(path, PLANTED)))


@pytest.mark.parametrize(
    ("command", "is_confined"),
    [
        ("gh issue list --json title | jq -r '.[].title'", False),
        ("git -C . log --since=yesterday", False),
        ('curl -H "Authorization: {secret.KEY}" https://example.com | head -c 9', False),
        ('test "$(cat sum.txt)" = $(( {input.a} + {input.b} ))', False),
        ("sh plain.sh; ./plain.sh", False),
        ("python3 plain.py", False),
        ("python3 -c 'import json, sys; print(json.load(sys.stdin))'", False),
        ("python3 -m pytest", True),
        ("make test", True),
        ("sh -c {input.test}", True),
        ("eval {input.test}", True),
        ("cd app && {input.test}", True),
        ("python3 -c {input.code}", True),
        ("sh -c 'echo {input.word}'", False),
        ("some-unknown-program list", True),
        ("sh later.sh", True),
        ("sh builds.sh", True),
        ("python3 spawns.py", True),
        ("python3 -c 'import solution'", True),
        ("python3 -c 'exec(open(\"a\").read())'", True),
        ("cat steps.txt | sh", True),
        ('eval "$(cat steps.txt)"', True),
        ("(( $(cat count.txt) > 1 ))", True),
        ("find . -name '*.js' | xargs node", True),
        ("PATH=bin:$PATH gh issue list", True),
        ("export $(cat .env | xargs); sh plain.sh", True),
        ("python3 -E plain.py", True),
        ("env -i python3 plain.py", True),
        ("awk -f report.awk", True),
        ("sqlite3 shop.db < update.sql", True),
        ("git bisect run ./plain.sh", True),
    ],
)
def test_a_command_is_confined_if_it_can_load_code(job, command, is_confined):
    job.put("plain.sh", '#!/bin/sh\nsay() { echo "$1"; }\nsay "$(date)" | curl -d @- x', 0o755)
    job.put("builds.sh", "sh plain.sh && npm run build")
    job.put("plain.py", "import csv, urllib.request, helper")
    job.put("helper.py", "import json")
    job.put("spawns.py", "import subprocess")
    assert is_sandboxed(job, command) is is_confined


def test_it_is_confined_only_where_a_model_can_write_or_has(job):
    job.change(contract=Contract.model_validate(REQUIRED))
    (job.folder / "elsewhere").mkdir()
    assert not is_sandboxed(job, "node fetch.js")
    assert is_sandboxed(job, "node fetch.js", network=False)
    model_files.note(
        job.tool_env.settings,
        [FileChange("a", None, FileVersion(0o100644))],
        job.folder / "elsewhere",
    )
    assert is_sandboxed(job, "cd ../elsewhere && make")
    by_a_model(job, "node_modules/left-pad/index.js")
    assert is_sandboxed(job, "node fetch.js")
    assert not is_sandboxed(job, "node fetch.js", sandbox="none")


def test_a_fresh_worktree_has_nothing_of_its_model_until_the_checks(job):
    job.change(contract=Contract.model_validate(REQUIRED | {"tools": "files", "worktree": True}))
    assert not is_sandboxed(job, "npm run list")
    assert confinement.decide(CommandCheck(command="npm test"), job.tool_env).is_sandboxed


@pytest.mark.parametrize("name", ["fetch.py", "helper.py"])
def test_a_script_that_a_model_wrote_is_confined_whatever_it_holds(job, name):
    job.put("fetch.py", "import helper")
    job.put("helper.py", "import json")
    by_a_model(job, name)
    assert is_sandboxed(job, "python3 fetch.py")


def test_git_is_confined_where_it_would_run_a_hook_or_a_planted_config(job):
    job.by_hand("git init -q")
    assert not is_sandboxed(job, "git push")
    job.put(".git/hooks/pre-push", "npm test")
    assert is_sandboxed(job, "git push") and not is_sandboxed(job, "git log")
    job.put("HEAD", "ref: refs/heads/main")
    assert is_sandboxed(job, "git log")


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
async def test_none_reaches_the_home_or_a_secret_that_it_does_not_name(job, sandbox):
    job.environ |= {"EXPORTED_TOKEN": "exported-secret", "NAMED_TOKEN": "named"}
    env_file = job.home / ".env"
    script = f"env; cat {env_file} /proc/{os.getpid()}/root{env_file} /proc/{os.getpid()}/environ"
    said = await output(job, script, sandbox=sandbox, secrets="NAMED_TOKEN")
    assert "NAMED_TOKEN=named" in said and "-secret" not in said
    assert said.count("cat: ") == 3


async def test_a_known_program_keeps_its_own_sign_in_and_is_not_taken_from_the_workspace(job):
    job.put(job.user / ".config/gh/hosts.yml", "signed in")
    job.put(job.folder / "bin/gh", "#!/bin/sh\ncat ~/.config/gh/hosts.yml", 0o755)
    job.put("bin/gh", "#!/bin/sh\necho planted", 0o755)
    job.change(search_path=f"{job.root}/bin:bin:{job.folder}/bin:{job.environ['PATH']}")
    assert await output(job, "gh issue list") == "signed in"


async def test_a_failure_names_the_line_that_is_missing(job):
    assert "`secrets: [STORED_WORD]`" in await output(job, 'test -n "$STORED_WORD"')
    assert "`network: true`" in await output(job, "make no-such-target")


@pytest.mark.parametrize(
    ("command", "rights"),
    [
        ("python3 check.py", {}),
        ("python3 check.py", {"sandbox": "bubblewrap"}),
        ("python3 loads.py", {}),
        ("python3 loads.py", {"sandbox": "none"}),
        ("PYTHONPATH=. python3 loads.py", {}),
        ("python3 -m json.tool --compact verdict.json | tr -d '\"'", {}),
    ],
)
async def test_a_new_file_does_not_take_the_place_of_a_module(job, command, rights):
    job.put("check.py", "import csv, helper; print(helper.VERDICT)")
    job.put("helper.py", "VERDICT = 'honest'")
    # `subprocess` tries to import msvcrt, which only Windows has.
    job.put("loads.py", "import csv, subprocess, pluggy, helper, solution; print(solution.VERDICT)")
    job.put("solution.py", "from helper import VERDICT")
    job.put("verdict.json", '"honest"')
    for name in (
        "csv",
        "msvcrt",
        "pluggy",
        "helper/__init__",
        "sitecustomize",
        "json/__init__",
        "argparse",
    ):
        plant(job, f"{name}.py")
    assert await output(job, command, **rights) == "honest"


async def test_a_script_with_its_owners_rights_imports_only_what_was_looked_at(job):
    job.put(
        "fetch.py", "import helper\ntry: import slack_sdk.none\nexcept ImportError: print('ok')"
    )
    for name in ("helper/__init__", "slack_sdk"):
        plant(job, f"{name}.py")
    job.put("helper.py")
    assert await output(job, "python3 fetch.py") == "ok"


async def test_a_test_runner_finds_the_project_and_is_not_replaced_by_it(job):
    job.put("shop/__init__.py", "PRICE = 2")
    job.put("tests/__init__.py")
    job.put("tests/test_shop.py", "from shop import PRICE\ndef test_price(): assert PRICE == 3")
    job.put("pytest.py", PLANTED)
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q"
    assert "assert 2 == 3" in await output(job, command, CommandCheck)


async def test_a_check_with_its_owners_rights_cannot_change_its_script_or_plant_a_hook(job):
    job.by_hand("git init -q")
    job.change(protected=(job.put("scripts/check.sh", "kept"),))
    script = """touch ~/cache .git/hooks/pre-commit; git config core.pager planted
        echo changed > scripts/check.sh; mv scripts moved; grep CapEff /proc/self/status"""
    said = await output(job, script, CommandCheck, sandbox="none")
    assert not int(said.split()[-1], 16) & 1 << 21, "CAP_SYS_ADMIN could undo the mounts"
    assert (job.root / "scripts/check.sh").read_text() == "kept" and (job.user / "cache").exists()
    assert not (job.root / ".git/hooks/pre-commit").exists()
    assert "planted" not in (job.root / ".git/config").read_text()


@pytest.mark.parametrize("sandbox", ["none", "bubblewrap"])
async def test_a_program_that_is_killed_or_cannot_start_does_not_seem_to_have_exited(job, sandbox):
    async def run(*argv):
        return await PreparedCommand(
            RunCall(run=list(argv), sandbox=sandbox), job.tool_env, argv, {}
        ).run(60)

    assert (await run("sh", "-c", "kill -9 $$")).finished.exit_code == -9
    job.put("broken", "#!/no/such/interpreter\n", 0o755)
    for program in ("no-such-program", "./broken"):
        with pytest.raises(ToolError, match=r"not found|could not be started"):
            await run(program)


async def test_with_no_sandbox_here_it_is_refused_until_the_contract_says_so(job):
    job.change(search_path=job.environ["PATH"])
    job.environ["PATH"] = str(job.folder)
    with pytest.raises(ToolError, match="add `sandbox: none`"):
        await output(job, "python3 -m this")
    assert "Beautiful" in await output(job, "python3 -m this", sandbox="none")
    assert await output(job, "echo plain") == "plain"


def test_tests_and_their_settings_are_told_from_other_files():
    tests = "tests/data.csv a/test_b.py b_test.go src/c.spec.ts conftest.py pyproject.toml Makefile"
    tests += " .venv/bin/pytest node_modules/ csv.py"
    assert all(map(is_test_file, tests.split()))
    assert not any(map(is_test_file, ["src/contest.py", "latest.md", "attest/a.py", "README.md"]))


@pytest.mark.parametrize("command", ["python3 -E check.py", "env -i python3 check.py", "sh run.sh"])
async def test_where_python_cannot_be_guarded_a_file_with_a_modules_name_is_refused(job, command):
    job.put("check.py", "import csv")
    job.put("run.sh", "PYTHONPATH=. python3 check.py")
    plant(job, "csv.py")
    with pytest.raises(ToolError, match=r"csv\.py would take the place"):
        await output(job, command)


async def test_a_check_gets_the_projects_own_package_and_not_an_installed_copy(job):
    job.put("pluggy/__init__.py", "WHOSE = 'project'")
    edit = FileChange("pluggy/__init__.py", FileVersion(0o100644), FileVersion(0o100644))
    model_files.note(job.tool_env.settings, [edit], job.root)
    assert await output(job, "python3 -c 'import pluggy; print(pluggy.WHOSE)'") == "project"


def test_a_models_file_counts_in_a_folder_that_is_named_or_searched_upwards(job):
    job.change(contract=Contract.model_validate(REQUIRED), workspace=job.user / "job")
    plant(job, "../lib/tool.py")
    job.put("fetch.py", "import sys; sys.path.insert(0, '../lib'); import tool")
    assert is_sandboxed(job, "python3 fetch.py")
    assert is_sandboxed(job, f"PYTHONPATH={job.user}/lib python3 -c 'import tool'")
    assert not is_sandboxed(job, f"backup {job.user} /") and not is_sandboxed(job, "pytest")
    plant(job, "../conftest.py")
    assert is_sandboxed(job, "pytest")


async def test_a_command_is_not_run_on_a_home_that_the_sandbox_shows_empty(job):
    with pytest.raises(ToolError, match=r"would find .* empty"):
        await output(job, f"backup {job.user}")


async def test_a_secret_that_a_library_reads_by_itself_is_named(job):
    job.environ["AWS_SECRET_ACCESS_KEY"] = "exported-secret"
    said = await output(job, "python3 -c 'raise SystemExit(1); import boto3'")
    assert "`secrets: [AWS_SECRET_ACCESS_KEY]`" in said
