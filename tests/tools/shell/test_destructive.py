import pytest

from perdure.tools.shell import parser
from perdure.tools.shell.destructive import is_destructive


def destroys(script):
    return any(is_destructive(command.text) for command in parser.commands(script))


@pytest.mark.parametrize(
    "script",
    [
        "rm -rf build",
        "ls && /bin/rm x",
        "find . -name '*.pyc' -delete",
        "find . | xargs rm",
        "sudo sh -c 'dd if=/dev/zero of=x'",
        "git reset --hard HEAD~1",
        "git -C sub clean -fd",
        "git checkout -- .",
        "git push --force-with-lease",
        "sqlite3 a.db 'DROP TABLE t'",
        "$TOOL x",
    ],
)
def test_a_command_that_deletes_or_hides_its_program_is_destructive(script):
    assert destroys(script)


@pytest.mark.parametrize(
    "script",
    [
        "ls -la > listing",
        "echo rm",
        "grep -r 'rm -rf' .",
        "git checkout -b topic",
        "git commit -m 'clean up, and rm the rest'",
        "git log --grep restore",
        "for f in *.py; do wc -l $f; done",
        "[ -f x ] && make clean",
    ],
)
def test_a_command_that_only_mentions_deleting_is_not(script):
    assert not destroys(script)
