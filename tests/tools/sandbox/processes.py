"""Finds the processes that this one has started for its sandboxed commands."""

import psutil

from tests.support.workbench import is_alive


def fork_server():
    alive = (each for each in psutil.Process().children() if is_alive(each.pid))
    [found] = (each for each in alive if "supervisor/start.py" in str(each.cmdline()))
    return found


def supervisors(bench):
    """One for each command that is running in the workspace."""
    alive = (each for each in fork_server().children() if is_alive(each.pid))
    return [each for each in alive if each.cwd() == str(bench.root)]


def supervisor_of(bench):
    [found] = supervisors(bench)
    return found
