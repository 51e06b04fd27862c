import codecs
import json
from datetime import timedelta

import pytest

from perdure.contracts.loader import InvalidContract, load
from perdure.contracts.model import FileCheck, HttpCall, Rule, Step

REQUIRED = {
    "outcome": "A café is chosen.",
    "budget": "{usd: 1}",
    "verifier": "{file: out.md}",
    "consumer": "{name: me, decides: Where to go.}",
}


def complete(text):
    """The text, followed by whichever required sections it lacks."""
    rest = [f"{key}: {value}" for key, value in REQUIRED.items() if f"\n{key}:" not in f"\n{text}"]
    return "\n".join([text, *rest, ""])


@pytest.fixture
def read(tmp_path):
    def read(text="", name="job.yaml", check=None):
        (tmp_path / name).write_text(complete(text), encoding="utf-8")
        return load(tmp_path / name, check)

    return read


def problems_of(action, *args, **options):
    with pytest.raises(InvalidContract) as caught:
        action(*args, **options)
    assert caught.value.exit_code == 2
    return caught.value.problems


def test_a_short_contract_gets_every_default(read, tmp_path):
    loaded = read()
    contract, budget = loaded.contract, loaded.contract.budget
    assert (loaded.path, loaded.workspace, loaded.warnings) == (tmp_path / "job.yaml", tmp_path, [])
    assert (contract.name, contract.trigger.kind, contract.approver) == ("job", "manual", "me")
    assert (budget.model_calls, budget.time, budget.retries) == (None, timedelta(days=1), 3)
    assert contract.authority.wait == timedelta(hours=24)
    assert contract.verifier == (FileCheck(file="out.md"),)


@pytest.mark.parametrize(
    ("text", "pick", "expected"),
    [
        ("enabled: no", lambda c: c.enabled, False),
        ("enabled: on", lambda c: c.enabled, True),
        (
            "state: {on: no, t: 6:30, z: 007}",
            lambda c: c.state,
            {"on": "no", "t": "6:30", "z": "007"},
        ),
        ("sources:", lambda c: c.sources, ()),
        ("sources: {command: true}", lambda c: c.sources[0].command, "true"),
        (
            "verifier: {file: a, contains: [1.10, True]}",
            lambda c: c.verifier[0].contains,
            ("1.10", "True"),
        ),
        ("inputs: {v: {type: string, default: 1.10}}", lambda c: c.inputs["v"].default, "1.10"),
        ("budget: {usd: $0.25}", lambda c: c.budget.usd, 0.25),
        ("budget: {tokens: 50k}", lambda c: c.budget.tokens, 50_000),
        ("budget: {tokens: 1,050,000, usd: 1}", lambda c: c.budget.tokens, 1_050_000),
        ("budget:\n  tokens: 50,000", lambda c: c.budget.tokens, 50_000),
        ("budget: {usd: 1, per_day: 5}", lambda c: c.budget.per_day.usd, 5),
        ("stop: {unread: never}", lambda c: c.stop.unread, None),
        ("authority: {alone: terminal}", lambda c: c.authority.alone, (Rule(tool="terminal"),)),
        (
            "steps: {a: {b: {run}}}",
            lambda c: c.steps,
            (Step(tool="a", arguments={"b": "{run}"}),),
        ),
        ("verifier: {effect: a, at_most: 2}", lambda c: c.verifier[0].at_least, 0),
        (
            "consumer: {name: a, decides: b, deliver: {file: c}}",
            lambda c: c.consumer.deliver,
            ("file:c",),
        ),
        ('instructions: "\\ud83d\\ude00"', lambda c: c.instructions, "\U0001f600"),
        ("actions: {a: {do: {get: 'http://h/'}}}", lambda c: c.actions["a"].read_only, True),
        (
            "actions: {a: {params: {t: string}, do: {post: 'http://h/', json: {t: {param.t}}}}}",
            lambda c: c.actions["a"].do,
            HttpCall(method="post", url="http://h/", json={"t": "{param.t}"}),
        ),
        (
            "sources: [&a {file: x, required: no}, {<<: *a, file: y}]",
            lambda c: [(source.file, source.required) for source in c.sources],
            [("x", False), ("y", False)],
        ),
    ],
)
def test_what_people_write_gets_its_obvious_meaning(read, text, pick, expected):
    assert pick(read(text).contract) == expected


@pytest.mark.parametrize(
    ("text", "line", "column", "words"),
    [
        ("trigger:\n  at: 6:30", 2, 7, 'cron: "30 6 * * *"'),
        ("trigger:\n  cron: */5 * * * *", 2, 9, "quotes"),
        ("trigger:\n  cron: * * * * *", 2, 9, "'* * * * *'"),
        ("trigger:\n  cron: @daily", 2, 9, "'@daily'"),
        ("trigger:\n  cron: \u201c0 9 * * *\u201d", 2, 9, "straight quotes"),
        ("trigger:\n  cron:", 2, 3, "empty"),
        ("trigger:\n\tevery: 5m", 2, 1, "Use spaces"),
        ("trigger: {every: 0m}", 1, 18, "longer than zero"),
        ("trigger: {every: 30}", 1, 18, "`30m`"),
        ("trigger: {every: 1h, cron: '@daily'}", 1, 11, "only one of"),
        ("trigger: {overlap: que}", 1, 20, "Did you mean `queue`?"),
        ("trigger: {when: changed}", 1, 17, "Add `sources`"),
        ("tools: a\ntools: b", 2, 1, "line 1"),
        ("tools: a, b", 1, 8, "[a, b]"),
        ("tool: a", 1, 1, "Did you mean `tools`?"),
        ("tools: a\n---\ntools: b", 2, 1, "second YAML document"),
        ("instructions: {run} is the id", 1, 15, "'{run} is the id'"),
        ("instructions: Note: be brief", 1, 19, "'Note: be brief'"),
        ('instructions: "C:\\Users"', 1, 20, "single quotes"),
        ("instructions: 'open", 1, 15, "never closed"),
        ("instructions: !important", 1, 15, "quotes"),
        ("instructions: a\x07", 1, 16, "U+0007"),
        ("steps: {a: {text: hello, world}}", 1, 26, "comma ends a value"),
        ("name:\xa0job", 1, 6, "non-breaking space"),
        ("```yaml", 1, 1, "code fence"),
        ("version: 2", 1, 10, "Upgrade"),
        ("name: My Job", 1, 7, "lower-case"),
        ("model: gpt-4.1", 1, 8, "provider/model"),
        ("workspace: nowhere", 1, 12, "no folder"),
        ("python: [tools.py]", 1, 10, "no file"),
        ("verifier: {report: {schema: s.json}}", 1, 29, "no file"),
        ("budget: {retries: 1}", 1, 1, "at least one of"),
        ("budget: {usd: 0,25}", 1, 15, "cents or thousands"),
        ("budget: {usd: -1}", 1, 15, "at least 0"),
        ("budget: {usd: nan}", 1, 15, "usd"),
        ("budget: {tokens: 50.000}", 1, 18, "whole number"),
        ("verifier: []", 1, 1, "needs a check"),
        ("verifier: {fiel: a}", 1, 12, "Did you mean `file`?"),
        ("verifier:\n  file: a\n  contains: # Title", 3, 3, "needs quotes"),
        ("verifier: {file: a, matches: '('}", 1, 30, "not a regular expression"),
        ("verifier: {file: a, matches: 'a{999999999}'}", 1, 30, "lower count"),
        ("verifier: {file: a, schema: {type: text}}", 1, 30, "JSON Schema"),
        ("verifier: {effect: a, at_least: 2, at_most: 1}", 1, 36, "never pass"),
        ("consumer: {name: me}", 1, 1, "`consumer.decides` is required"),
        ("inputs: {n: {type: integer, default: x}}", 1, 38, "whole number"),
        ("inputs: {city: string}\noutcome: In {input.cty}", 2, 10, "Did you mean `city`?"),
        ("outcome: In {inputs.city}", 1, 10, "Did you mean `{input.city}`?"),
        ("outcome: Use {secret.TOKEN}", 1, 10, "shown to the model"),
        ("steps:\n  - a: {b: '{secret.TOKEN}'}", 2, 12, "stored"),
        ("actions: {a: {do: {post: 'http://h/{result.id}'}}}", 1, 26, "only in an action's `undo`"),
        ("actions: {a: {do: {run: [x, '{param.p}']}}}", 1, 29, "not one of the `params`"),
        ("actions: {a: {do: {run: ls -l}}}", 1, 25, '["ls", "-l"]'),
        ("actions: {a: {do: {post: 'http://h/', json: 1, body: x}}}", 1, 48, "one body"),
        ("actions: {a: {do: {get: 'http://h/'}, check: {run: x}}}", 1, 39, "is a read"),
        ("actions: {a: {do: {run: x}, once_for: 1d}}", 1, 39, "Add `once_per`"),
        ("steps: a\ninstructions: b", 2, 15, "no model"),
        ("authority: {escalate: a}", 1, 23, "escalate_to"),
    ],
)
def test_a_mistake_is_reported_once_with_its_place_and_fix(read, text, line, column, words):
    [problem] = problems_of(read, text)
    assert words in str(problem)
    assert f"job.yaml:{line}:{column}: " in str(problem)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("trigger: {at: 2020-01-01 09:00}", "has passed"),
        ("instructions: Look at bug #12", "as a comment"),
        ("instructions: Use {{input.city}}", "doubled braces"),
        ("authority: {alone: a, refuse: a}", "stricter"),
    ],
)
def test_a_likely_mistake_is_a_warning(read, text, words):
    [warning] = read(text).warnings
    assert words in warning.cause


def test_broken_parts_do_not_hide_what_the_callers_check_finds(read):
    def check(loaded):
        known = {"write_file", *loaded.contract.actions}
        for index, tool in enumerate(loaded.contract.tools):
            if tool not in known:
                yield loaded.problem(("tools", index), f"No tool {tool}.")

    text = "budget: {usb: 1}\ntools: [a b, broken, wrte_file]\nactions: {broken: {do: 1}, 1x: 2}"
    found = problems_of(read, text, check=check)
    assert [(p.line, p.column) for p in found] == [
        (1, 10),
        (2, 9),
        (2, 22),
        (3, 24),
        (3, 28),
        (3, 32),
    ]
    assert found[2].cause == "No tool wrte_file."


def test_a_location_in_the_model_leads_to_its_place_in_the_file(read):
    loaded = read("steps:\n  - first\n  - second:\n      path: here")
    places = [
        ("steps", 0, "tool"),
        ("steps", 1, "tool"),
        ("steps", 1, "arguments", "path"),
        ("model",),
    ]
    problems = [loaded.problem(place, "Wrong.") for place in places]
    assert [(p.line, p.column) for p in problems] == [(2, 5), (3, 5), (4, 13), (1, 1)]


def test_a_quoted_merge_key_is_an_ordinary_key(read):
    state = read("""state: {signs: {"<<": {a: 1}, <<: {b: 2}}}""").contract.state
    assert state == {"signs": {"<<": {"a": 1}, "b": 2}}


def test_secret_names_lists_every_secret_in_use(read):
    text = (
        "sources: {url: '{secret.BASE}/a', headers: {X-Key: '{secret.KEY}'}}\n"
        "actions: {a: {do: {run: x, env: {T: '{secret.KEY} {{secret.TEXT}}'}}}}"
    )
    assert read(text).contract.secret_names == ("BASE", "KEY")


def test_any_file_name_gives_a_usable_name_of_its_own(read):
    assert read(name="My Job.yaml").contract.name == "my-job"
    assert read(name="Café_2.v1.yml").contract.name == "cafe-2-v1"
    stems = ["日報", "週報", "a" * 80, "a" * 81]
    assert len({read(name=f"{stem}.yaml").contract.name for stem in stems}) == 4


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_files_from_any_editor_read_the_same(read, tmp_path, encoding, newline):
    expected = read().contract
    (tmp_path / "job.yaml").write_bytes(complete("---").replace("\n", newline).encode(encoding))
    assert load(tmp_path / "job.yaml").contract == expected


def aliases(first):
    levels = (f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]" for n in range(20))
    return "\n".join([f"a0: &a0 {first}", *levels]).encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param(b"", "empty", id="empty"),
        pytest.param(b"# only a comment\n", "empty", id="comment"),
        pytest.param(b"- a\n", "not a mapping", id="list"),
        pytest.param(b"\x89PNG\0\0\x81", "not a text file", id="binary"),
        pytest.param(codecs.BOM_UTF16_LE + b"a", "not a text file", id="cut"),
        pytest.param(b"#" * (1024 * 1024 + 1), "1 MB", id="large"),
        pytest.param(b"a: " + b"[" * 100_000, "50 levels", id="deep"),
        pytest.param(b"a: &a [*a]", "alias", id="cycle"),
        pytest.param(aliases("x"), "aliases expanded", id="many values"),
        pytest.param(aliases("x" * 10_000), "aliases expanded", id="much text"),
        pytest.param(
            "\n".join(["0: &0 x", *(f"{n + 1}: &{n + 1} [*{n}]" for n in range(60))]).encode(),
            "50 levels",
            id="deep by alias",
        ),
    ],
)
def test_a_file_that_is_no_contract_is_refused(tmp_path, content, words):
    (tmp_path / "job.yaml").write_bytes(content)
    [problem] = problems_of(load, tmp_path / "job.yaml")
    assert words in problem.cause


def test_a_wrong_path_says_what_is_there(read, tmp_path):
    read()
    assert problems_of(load, tmp_path / "job.yml")[0].fix == "Did you mean `job.yaml`?"
    assert "folder" in problems_of(load, tmp_path)[0].cause


@pytest.mark.parametrize(
    ("skips", "warned"),
    [(["^$"] * 3, 3), ([r"\A\s*\Z", None], 1), (["^$"], 0), (["closed", None], 0), ([None] * 2, 0)],
)
def test_a_feed_whose_silence_would_skip_the_news_of_another_is_warned_of(read, skips, warned):
    feeds = [{"feed": f"https://example.com/{n}", "skip_if": s} for n, s in enumerate(skips)]
    warnings = read(f"sources: {json.dumps(feeds)}").warnings
    assert ["`when: changed`" in each.fix for each in warnings] == [True] * warned
