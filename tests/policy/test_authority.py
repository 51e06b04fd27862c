from itertools import combinations

import pytest

from perdure.contracts.model import Authority
from perdure.policy.authority import AuthorityLevel, PolicyDecision, decide_authority
from perdure.tools import tool_names
from perdure.tools.send_file import SendFile
from tests.support.books import Send
from tests.support.workbench import Workbench

TOOLS = {**tool_names.built_ins(), "send": Send(), "send_file": SendFile()}


@pytest.fixture
def bench(tmp_path):
    return Workbench(tmp_path)


@pytest.fixture
def rule(bench):
    def rule(authority, name, confined=True, **arguments):
        tool = TOOLS[name]
        facets = tool.facets(bench.call(tool, **arguments))
        return decide_authority(
            Authority.model_validate(authority), tool, facets, confined=confined
        )

    return rule


def when(tool, **patterns):
    return {"tool": tool, "when": patterns}


def test_reads_and_file_changes_run_alone_and_the_rest_ask(rule):
    assert rule({}, "read_file", path="a").level is AuthorityLevel.ALONE
    assert rule({}, "write_file", path="a", content="").level is AuthorityLevel.ALONE
    assert rule({}, "terminal", command="ls").level is AuthorityLevel.ASK
    assert rule({}, "send", to="ops").level is AuthorityLevel.ASK


@pytest.mark.parametrize(("laxer", "stricter"), list(combinations(AuthorityLevel, 2)))
def test_refuse_wins_then_a_pattern_beats_a_name_then_the_stricter(rule, laxer, stricter):
    def winner(lax, strict):
        return rule({laxer.value: [lax], stricter.value: [strict]}, "send", to="ops").level

    pattern = when("send", to="o*")
    assert winner("send", "send") is stricter
    assert winner(pattern, pattern) is stricter
    assert winner("send", pattern) is stricter
    assert winner(pattern, "send") is (stricter if stricter is AuthorityLevel.REFUSE else laxer)
    assert winner("send", when("send", to="sales")) is laxer


def test_a_file_that_may_not_be_read_may_not_be_sent(rule):
    authority = {"refuse": when("read_file", path="private/*"), "ask": when("read_file", path="b")}
    levels = [rule(authority, "send_file", path=path).level for path in ("private/x", "b", "c")]
    assert levels == ["refuse", "ask", "alone"]


def test_every_argument_of_a_pattern_must_match(rule):
    authority = {"alone": [when("send", to="ops", text="Hello*")]}
    assert rule(authority, "send", to="ops", text="Hello all").level is AuthorityLevel.ALONE
    for arguments in ({"to": "ops", "text": "Bye"}, {"to": "ops"}, {"to": "OPS", "text": "Hello"}):
        assert rule(authority, "send", **arguments).level is AuthorityLevel.ASK


@pytest.mark.parametrize(
    ("command", "level"),
    [
        ("git", AuthorityLevel.ALONE),
        ("git status && git commit -m 'a; rm x'", AuthorityLevel.ALONE),
        ("gitk", AuthorityLevel.ASK),
        ("git status; rm x", AuthorityLevel.ASK),
        ("git log | sh", AuthorityLevel.ASK),
        ("git log $(rm x)", AuthorityLevel.ASK),
        ("git log > notes.md", AuthorityLevel.ASK),
        ("PAGER=rm git log", AuthorityLevel.ASK),
        ("git status; git push origin", AuthorityLevel.REFUSE),
        ("git log $(git push)", AuthorityLevel.REFUSE),
    ],
)
def test_a_script_is_ruled_by_the_strictest_command_in_it(rule, command, level):
    authority = {
        "alone": [when("terminal", command="git *")],
        "refuse": [when("terminal", command="git push *")],
    }
    assert rule(authority, "terminal", command=command).level is level


def test_a_command_that_could_hide_a_refused_one_does_not_run_alone(rule):
    lenient = {"alone": ["terminal"]}
    guarded = {**lenient, "refuse": [when("terminal", command="rm *")]}
    assert rule(lenient, "terminal", command="$TOOL x").level is AuthorityLevel.ALONE
    assert rule(guarded, "terminal", command="$TOOL x").level is AuthorityLevel.ASK


@pytest.mark.parametrize("command", ["git push; make", "git push $REMOTE"])
def test_having_to_ask_does_not_let_a_command_run_before_the_verifier(rule, command):
    authority = {"after_verify": [when("terminal", command="git push *")]}
    decision = rule(authority, "terminal", command=command)
    assert (decision.level, decision.staged) == (AuthorityLevel.ASK, True)


def test_with_no_sandbox_a_command_asks_unless_the_contract_wants_none(rule):
    def level(**authority):
        return rule(authority, "terminal", confined=False, command="ls").level

    assert level(alone=["terminal"]) is AuthorityLevel.ASK
    assert level(alone=["terminal"], sandbox="none") is AuthorityLevel.ALONE
    assert level(refuse=["terminal"]) is AuthorityLevel.REFUSE


@pytest.mark.parametrize(
    ("path", "level"),
    [
        ("docs/a.md", AuthorityLevel.ALONE),
        ("./other/../docs/deep/a.md", AuthorityLevel.ALONE),
        ("docs/../other", AuthorityLevel.ASK),
        ("docs/../secret", AuthorityLevel.REFUSE),
        ("docs/link", AuthorityLevel.REFUSE),
        ("{root}/secret", AuthorityLevel.REFUSE),
    ],
)
def test_a_path_is_matched_by_where_it_leads(bench, rule, path, level):
    bench.by_hand("mkdir docs other; touch secret; ln -s ../secret docs/link")
    authority = {
        "alone": [when("files", path="docs/*")],
        "ask": ["files"],
        "refuse": [when("files", path="secret")],
    }
    path = path.format(root=bench.root)
    assert rule(authority, "write_file", path=path, content="").level is level
    assert rule(authority, "read_file", path=path).level is level


@pytest.mark.parametrize("authority", [{"ask": ["terminal"]}, {"alone": ["terminal"]}])
def test_an_approver_is_warned_that_a_command_will_not_be_confined(rule, authority):
    decision = rule(authority, "terminal", confined=False, command="ls")
    assert decision.warnings == ("there is no sandbox on this machine",)
    assert decision.why.count("no sandbox") == 1 and decision.subjects == ("ls",)


@pytest.mark.parametrize(
    ("level", "earlier", "added", "subjects"),
    [
        ("alone", (), ("b",), ("b",)),
        ("ask", ("a",), ("b", "a"), ("a", "b")),
        ("ask", (), ("b",), ()),
        ("ask", ("a",), (), ()),
    ],
)
def test_a_standing_approval_must_cover_every_reason_to_ask(level, earlier, added, subjects):
    before = PolicyDecision(AuthorityLevel(level), "of the contract", subjects=earlier)

    after = before.require_approval("of a host", added)

    assert (after.level, after.subjects, after.warnings) == ("ask", subjects, ("of a host",))
