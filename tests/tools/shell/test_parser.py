import random
import shutil
import subprocess
from fnmatch import fnmatchcase

import pytest

from perdure.tools.shell.parser import commands
from perdure.tools.shell.terminal import Terminal


def texts(script):
    return [command.text for command in commands(script)]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("git   status", ["git status"]),
        ("git commit -m 'a; b' -m \"c\"", ["git commit -m a; b -m c"]),
        ("git status; rm x", ["git status", "rm x"]),
        ("a && b || c | d &\ne # f", ["a", "b", "c", "d", "e"]),
        ("git log \\\n  --stat 2>&1 >/dev/null", ["git log --stat"]),
        ("a && git >/dev/null push", ["a", "git push"]),
        ("if [ -f x ]; then (ls *.py); fi", ["[ -f x ]", "ls *.py"]),
        ("cat <<'EOF'\n$(rm x)\nEOF\n", ["cat"]),
        ("timeout 5 git fetch", ["timeout 5 git fetch", "git fetch"]),
        ("./scripts/test -q", ["./scripts/test -q"]),
        ("git show HEAD@{1} '$x' é", ["git show HEAD@{1} $x é"]),
    ],
)
def test_an_ordinary_script_is_plain_and_lists_its_commands(script, expected):
    assert texts(script) == expected
    assert all(command.plain for command in commands(script))


@pytest.mark.parametrize(
    "script",
    [
        *('r""m x', r"\rm x", "'rm' x", r"$'\x72m' x", "r\\\nm x", "/bin/rm x", "A=1 rm x"),
        *("echo $(rm x)", 'echo "`rm x`"', "cat <(rm x)", r"echo `echo \`rm x\``", "a=$(rm x)"),
        *("for f in a; do rm x; done", "f() { rm x; }", "case a in a) rm x;; esac", "! rm x"),
        *("cat <<E\n$(rm x)\nE", "cat <<E\n`rm x`\nE", "cat <<E\n  $(rm x)\nE"),
        *("cat <<E | rm x\na\nE", "echo ${a:-`rm x`}", ">/dev/null rm x", "rm >/dev/null x"),
        *("env -u B A=1 rm x", "env -S 'rm x'", "sudo -Eu root rm x", "xargs -n 1 rm x"),
        *("timeout -s KILL 5 rm x", "nohup nice -n 5 /bin/rm x", "command rm x", "exec rm x"),
        *("sh -c 'a; rm x'", "bash -eo pipefail -c 'rm x'", "eval 'rm x'", "time rm x"),
        *(r"find . -exec a {} + -exec rm x \;", "trap 'rm x' EXIT", "rm x; if"),
    ],
)
def test_a_refusal_sees_the_command_however_it_is_written(script):
    assert "rm x" in texts(script)


@pytest.mark.parametrize(
    "script",
    [
        *("git 'status", "$GIT status", "gi? status", "git $action", "git {push,x}", ""),
        *("GIT_SSH_COMMAND=x git fetch", "PATH=.; git status", "export PATH=.; git status"),
        *("for PATH in .; do git status; done", "printf -v PATH .; git status"),
        *("git log > x", "git log >> x", "git log &> x", "git log >& x", "(git log) > x"),
        *("git() { git x; }", "env A=1 git x", "xargs git", "'git status' x", "git x ${A:=b}"),
        *(r"git x \ #; rm x", "git x\r#; rm x", "git x $((a))", "git log | sh"),
        *('!"git" x', "git <<< $ push x"),
        "git x " + "$(" * 5000 + ")" * 5000,
        "env " * 2000 + "git x",
    ],
    ids=lambda script: repr(script[:40]),
)
def test_no_pattern_vouches_for_a_script_that_hides_something(script):
    assert not all(command.plain for command in commands(script))


def test_whatever_bash_runs_of_a_plain_script_was_listed(tmp_path):
    """Bash is the judge. With no PATH, it reports each made-up command and runs nothing."""
    report = "command_not_found_handle() { printf '%s\\0' \"$*\" >&9; }; PATH=/nowhere\n"
    pieces = [*["aa", "bb ", " ", " cc"] * 4, *";&|\n()'\"\\#`{}$!=-\t", "&&", "\\\n", "$(", "''"]
    pieces += [" >/dev/null", " 2>&1", " <<E\n", " <<'E'\n", "\nE\n", " <<<", "\\ ", "$'", " <&-"]
    generator, checked = random.Random(1), 0
    while checked < 300:
        script = "aa" + "".join(generator.choices(pieces, k=generator.randint(2, 9)))
        found = commands(script)
        if not all(command.plain for command in found):
            continue
        checked += 1
        argv = [shutil.which("bash"), "-c", f"exec 9>&1 >/dev/null; {report}{script}"]
        ran = subprocess.run(argv, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
        assert set(ran.stdout.decode().split("\0")[:-1]) <= set(texts(script)), repr(script)


def test_the_terminal_has_a_facet_for_each_command(bench):
    facets = Terminal().facets(bench.call(Terminal(), command="git status; rm x"))
    assert [fnmatchcase(facet.arguments["command"], "git *") for facet in facets] == [True, False]
