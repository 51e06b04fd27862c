import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from perdure.client.home import readiness
from perdure.config.settings import Settings
from perdure.contracts.model import Budget, Contract
from perdure.contracts.schema import json_schema
from perdure.providers.models import resolve

SMALL = """\
outcome: out.md exists.
budget: {time: 5m}
verifier: {file: out.md}
consumer: {name: reader, decides: What to do.}
"""
WEEKDAYS = SMALL + 'trigger: {cron: "0 9 * * 1-5", timezone: Europe/Berlin}\n'
TOOLED = """\
outcome: A ticket is open.
model: scripted/replies.yaml
inputs: {team: {default: core}}
trigger: {every: 1h, timezone: UTC}
stop: {unread: 10}
tools: [read_file, write_file, terminal, open_ticket, page]
actions:
  open_ticket:
    do: {run: [./ticket.sh, open]}
    undo: {run: [./ticket.sh, close]}
    idempotent: true
  page:
    do: {run: [./ticket.sh, page]}
authority:
  alone: [terminal]
  after_verify: [open_ticket]
  ask: [{tool: write_file, when: {path: "docs/*"}}]
  escalate: [page]
  refuse: [{tool: write_file, when: {path: "*.lock"}}]
  escalate_to: lead
budget: {usd: 0.25}
verifier: {effect: open_ticket}
consumer: {name: reader, decides: What to do.}
"""


def write(home, name, text):
    path = home.work / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def words(done):
    return " ".join(done.stdout.split())


@pytest.fixture
def tooled(home):
    write(home, "replies.yaml", "- Done.\n")
    write(home, "ticket.sh", "#!/bin/sh\n").chmod(0o755)
    write(home, "job.yaml", TOOLED)
    return home


def test_validate_lists_every_problem_of_every_file(home):
    write(home, "good.yaml", SMALL)
    write(home, "bad.yaml", SMALL + "tools: [write_fil]\ntrigger: {every: 0m}\n")
    files = "bad.yaml", "gone.yaml", "good.yaml"

    bad, gone, good = home.json("validate", *files, check=2)

    assert [problem["line"] for problem in bad["problems"]] == [5, 6]
    assert "no such file" in gone["problems"][0]["cause"]
    assert (good["valid"], good["warnings"][0]["cause"]) == (True, "No model is set.")
    said = home.cli("validate", *files, check=2).stdout
    for expected in ("bad.yaml:5:9:", "`write_file`?", "warning: good.yaml", "1 of 3 are valid"):
        assert expected in said


def test_validate_finds_a_folders_contracts_even_broken_ones_and_nothing_else(home):
    write(home, "jobs/good.yml", SMALL)
    write(home, "jobs/deep/typo.yaml", SMALL.replace("outcome", "outcom"))
    write(home, "jobs/syntax.yaml", SMALL + "tools: [\n")
    write(home, "jobs/json.yaml", json.dumps(YAML(typ="safe").load(SMALL)))
    write(home, "jobs/replies.yaml", "- call:\n    finish: {outcome: give_up}\n")
    write(home, "jobs/chart.yaml", "{{ if .Values.on }}\nconsumer: [\n")
    write(home, "jobs/lock.yaml", "package: 1\n" * 200_000)
    write(home, "jobs/.venv/other.yaml", "outcome: x\n")

    found = home.json("validate", "jobs", "jobs/good.yml", check=2)

    assert [(each["file"], each["valid"]) for each in found] == [
        ("jobs/good.yml", True),
        ("jobs/json.yaml", True),
        ("jobs/syntax.yaml", False),
        ("jobs/deep/typo.yaml", False),
    ]


def test_a_folder_with_no_contract_does_not_pass(home):
    assert "holds no contract" in home.cli("validate", ".", check=2).stdout


def test_what_a_python_file_prints_stays_out_of_the_json(home):
    tool = "@perdure.tool\ndef ping() -> str:\n    '''Pings.'''\n    return 'pong'\n"
    write(home, "tools.py", f"import perdure\nprint('loading')\n{tool}")
    write(home, "job.yaml", SMALL + "python: tools.py\ntools: ping\n")

    assert home.json("validate", "job.yaml")[0]["valid"]
    assert home.json("explain", "job.yaml")["tools"] == ["ping"]


@pytest.mark.parametrize("command", ["validate", "explain"])
def test_reading_a_contract_makes_no_home_and_loads_neither_temporal_nor_sql(tooled, command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "perdure", command, "job.yaml"],
        capture_output=True,
        text=True,
        cwd=tooled.work,
        env=tooled.env,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"temporalio", "sqlalchemy"}
    assert not tooled.path.exists()


def test_explain_resolves_every_field_and_gives_each_tools_facts(tooled):
    found = tooled.json("explain", "job.yaml")

    assert found.keys() >= Contract.model_fields.keys()
    assert (found["workspace"], found["scripted"]) == (str(tooled.work), True)
    assert (found["authority"]["approver"], found["budget"]["model_calls"]) == ("reader", None)
    assert found["budget"].keys() == Budget.model_fields.keys()
    assert list(found["pins"]) == [str(tooled.work / "ticket.sh")]
    facts = {tool["name"]: tool for tool in found["tool_facts"]}
    assert {name: (tool["effect_class"], tool["undo"]) for name, tool in facts.items()} == {
        "read_file": ("read", "none"),
        "write_file": ("checkable", "exact"),
        "terminal": ("opaque", "workspace"),
        "open_ticket": ("keyed", "declared"),
        "page": ("opaque", "none"),
    }
    assert facts["write_file"]["who_allows"] == [
        "If `path` matches `*.lock`, it is refused.",
        "Else if `path` matches `docs/*`, it needs the approval of reader or whoever started the "
        "run.",
        "Any other call runs alone, because it can be restored exactly.",
    ]


def test_explain_puts_all_ten_sections_in_words(tooled):
    done = tooled.cli("explain", "job.yaml")

    titles = [line for line in done.stdout.splitlines()[1:] if line[:1].isalpha()]
    ten = "Outcome Trigger Sources State Tools Authority Budget Verifier Recovery Consumer"
    assert " ".join(titles) == ten
    for sentence in (
        "(scripted: replies are played from a file",
        '`team`: string, optional, by default "core"',
        "is held back until the verifier has passed",
        "needs the approval of lead",
        "It is never repeated blindly",
        "It cannot be undone.",
        str(tooled.work / "ticket.sh"),
        "pauses itself after 10 results that nobody opened",
    ):
        assert sentence in words(done)


def test_explain_says_that_commands_ask_where_there_is_no_sandbox(tooled):
    tooled.env["PATH"] = str(tooled.work)

    terminal = tooled.json("explain", "job.yaml")["tool_facts"][2]

    assert terminal["level"] == "ask"
    assert terminal["who_allows"][0].startswith("There is no sandbox on this machine")


def test_explain_shows_a_standing_revocation_to_its_principal_alone(tooled):
    tooled.cli("grants", "revoke", "write_file")

    assert "No call runs now. The grant for write_file was revoked" in words(
        tooled.cli("explain", "job.yaml")
    )
    others = tooled.json("--as", "other", "explain", "job.yaml")["tool_facts"]
    assert [tool["not_granted"] for tool in others] == [None] * 5


def test_explain_masks_a_pasted_secret(home):
    home.env["SHOP_TOKEN"] = "s3cr3t-0123456789"
    write(home, "job.yaml", SMALL + "instructions: Use s3cr3t-0123456789.\n")

    for options in ((), ("--json",)):
        said = home.cli("explain", "job.yaml", *options).stdout
        assert "SHOP_TOKEN" in said
        assert "s3cr3t" not in said


@pytest.mark.parametrize(
    ("moment", "first"),
    [
        ("2030-03-29", "2030-03-29T09:00:00+01:00"),
        ("2030-03-29 08:30", "2030-03-29T09:00:00+01:00"),
        ("2030-03-29T08:30:00Z", "2030-04-01T09:00:00+02:00"),
    ],
)
def test_the_next_ten_starts_keep_their_hour_across_a_clock_change(home, moment, first):
    write(home, "job.yaml", WEEKDAYS)

    starts = home.json("explain", "job.yaml", "--from", moment)["next"]

    assert (len(starts), starts[0], starts[-1][10:]) == (10, first, "T09:00:00+02:00")


def test_explain_refuses_a_time_or_a_contract_that_it_cannot_read(home):
    write(home, "job.yaml", WEEKDAYS + "tool: x\n")

    assert "2030-01-31" in home.cli("explain", "job.yaml", "--from", "soon", check=2).stderr
    assert "job.yaml:6:1" in home.cli("explain", "job.yaml", check=2).stderr


def test_schema_prints_the_schema_with_or_without_the_json_flag(home):
    assert json.loads(home.cli("schema").stdout) == home.json("schema") == json_schema()


def test_the_starter_runs_by_the_very_command_that_init_gives(quick_home):
    started = quick_home.json("init", "my jobs/first one")
    explain, run, *_ = (shlex.split(command)[1:] for command in started["next"])

    assert quick_home.json(*explain)["name"] == "first-one"
    assert quick_home.json(*run)["status"] == "succeeded"
    assert "first one.yaml" in (quick_home.work / "my jobs/folder-overview.md").read_text()


def test_the_starter_points_editors_at_a_schema_that_accepts_it(home):
    home.cli("init")

    text = (home.work / "hello.yaml").read_text()
    schema = home.work / text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    validator = Draft202012Validator(json.loads(schema.read_text()))
    assert validator.is_valid(YAML(typ="safe").load(text))
    assert [each["file"] for each in home.json("validate", ".")] == ["hello.yaml"]


def test_init_never_overwrites(home):
    names = "taken.yaml", "perdure.schema.json", "new.replies.yaml"
    mine = [write(home, name, "mine") for name in names]

    assert "exists already" in home.cli("init", "taken", check=2).stderr
    assert "Cannot write" in home.cli("init", "taken.yaml/below", check=2).stderr
    assert home.json("init", "new")["written"] == ["new.yaml"]
    assert [path.read_text() for path in mine] == ["mine"] * 3


def test_init_notices_a_key_and_needs_no_script_once_a_model_is_set(make_home):
    home = make_home(OPENAI_API_KEY="sk-not-a-real-key")

    assert "but OPENAI_API_KEY is" in home.cli("init", "one").stdout
    home.cli("config", "set", "model", "openai/gpt-5")
    second = home.json("init", "two.yml")
    assert (second["replies"], second["next"][-1]) == (None, "perdure run two.yml")


@pytest.mark.parametrize("key", ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"])
def test_the_model_that_is_suggested_for_a_key_is_usable_and_priced(key, monkeypatch):
    monkeypatch.setenv(key, "sk-not-a-real-key")
    settings = Settings()

    [command] = readiness.how_to_set_a_model(settings).commands
    model = resolve(command.split()[-1], settings)

    assert model.priced
    assert model.missing_credentials(settings) is None


def test_validate_gives_a_warning_once_for_an_anchor_and_its_alias(tooled):
    done = tooled.cli("validate", Path(__file__).parents[3] / "contracts/ticket-triage.yaml")
    assert (done.stdout + done.stderr).count("TICKETS_TOKEN is not set") == 1
