"""Follows docs/tutorial.md: saves its files, runs its commands, and compares what it shows."""

import re
import shlex
import subprocess
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
AFTER_THE_INSTALL = PAGE[PAGE.index("## Write a job") :]


def type_in(user, line):
    words = shlex.split(line, comments=True)
    if words[0] != "perdure":
        return subprocess.check_output(line, shell=True, cwd=user.work, text=True)
    if "RUN" in words:
        words[words.index("RUN")] = user.json("runs", "list")[0]["id"][:8]
    return user.cli(*words[1:], code=1 if "# exits with 1" in line else 0).out


def test_the_tutorial_does_what_it_says(user):
    user.env = user.home.env  # It has no model and no key.
    user.applied.add("digest")
    printed = None

    for language, text in re.findall(r"```(\w+)\n(.*?)```", AFTER_THE_INSTALL, re.DOTALL):
        if language == "yaml":
            (user.work / text.split()[1]).write_text(text)
        elif language == "sh":
            *_, printed = [type_in(user, line) for line in text.splitlines()]
        else:
            assert printed.strip() == text.strip()

    by_hand = [run["status"] for run in user.runs() if run["cause"] != "schedule"]
    assert by_hand == ["succeeded", "failed", "succeeded"]
    assert "boiler" in (user.work / "notes.txt").read_text()
    assert user.json("schedules", "list") == []
