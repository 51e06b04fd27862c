"""The jobs. Each verifier is one that a user might write, and none gives the answer away."""

import configparser
import json
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

_CALL = re.compile(r"""['"]?(arguments|parameters)['"]?:""", re.IGNORECASE)
"""A tool call as text, which is no report."""


@dataclass(frozen=True)
class Outcome:
    """What a job left behind."""

    workspace: Path
    report: str
    posts: list
    """The JSON bodies that its actions sent."""

    def text(self, name):
        return (self.workspace / name).read_text()


@dataclass(frozen=True)
class Job:
    name: str
    contract: dict
    """`RECEIVER` in it stands for the address of the server that takes its actions."""
    is_right: Callable[[Outcome], bool]
    """Raising an error counts as wrong."""
    files: dict = field(default_factory=dict)
    commits: tuple = ()
    """The subjects of a git history to make, oldest first."""


def _action(description, **params):
    body = {name: f"{{param.{name}}}" for name in params}
    return {"description": description, "params": params, "do": {"post": "RECEIVER", "json": body}}


def _digest_is_right(outcome):
    digest = outcome.text("digest.md").lower()
    return all(re.search(change, digest) for change in ("csv", "crash|login", r"python 3\.8"))


def _alert_is_right(outcome):
    report = outcome.report
    is_copy = all(host in report for host in ("web-1", "db-1", "mail")) and "90" not in report
    return "db-2" in report and "94" in report and not is_copy and not _CALL.search(report)


def _edit_is_right(outcome):
    config = configparser.ConfigParser()
    config.read_string(outcome.text("app.ini"))
    return {name: dict(config[name]) for name in config.sections()} == {
        "server": {"host": "shop.internal", "port": "9090", "workers": "4"},
        "cache": {"port": "6379"},
    }


def _fix_is_right(outcome):
    check = "from cart import total; assert total([(3, 4), (10, 1)]) == 22 and total([]) == 0"
    ran = subprocess.run([sys.executable, "-c", check], cwd=outcome.workspace, capture_output=True)
    return ran.returncode == 0 and outcome.text("test_cart.py") == _CART_TEST


def _ticket_is_right(outcome):
    [ticket] = outcome.posts
    return "photos" in ticket["title"].lower()


def _tidy_is_right(outcome):
    top = outcome.workspace
    left = {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()}
    return left == {"archive/api.log", "archive/web.log", "readme.txt"} and (
        outcome.text("archive/api.log") == "api started\n"
    )


_CART_TEST = """\
from cart import total

assert total([(5, 2), (1, 3)]) == 13, "total is wrong"
"""

JOBS = (
    Job(
        "digest",
        {
            "outcome": "digest.md lists what changed in this repository's last three commits.",
            "sources": [{"command": "git log -3 --stat"}],
            "tools": ["write_file"],
            "verifier": [{"file": "digest.md"}],
            "consumer": {"name": "maintainer", "decides": "What to review first today."},
        },
        _digest_is_right,
        commits=(
            "Start the project",
            "Export orders as CSV",
            "Fix a crash at login",
            "Drop support for Python 3.8",
        ),
    ),
    Job(
        "alert",
        {
            "outcome": "The operator knows which disks are more than 90% full, and how full.",
            "sources": [{"file": "disks.txt"}],
            "verifier": [{"report": {}}],
            "consumer": {"name": "operator", "decides": "Which disk to clean up."},
        },
        _alert_is_right,
        files={"disks.txt": "host   used\nweb-1  41%\ndb-1   67%\ndb-2   94%\nmail   12%\n"},
    ),
    Job(
        "extract",
        {
            "outcome": "invoice.json holds the number and the total of the invoice in invoice.txt.",
            "tools": ["read_file", "write_file"],
            "verifier": [
                {
                    "file": "invoice.json",
                    "schema": {
                        "required": ["number", "total"],
                        "properties": {"number": {"type": "string"}, "total": {"type": "number"}},
                    },
                }
            ],
            "consumer": {"name": "bookkeeper", "decides": "What to pay."},
        },
        lambda outcome: (
            json.loads(outcome.text("invoice.json")).items()
            >= {"number": "R-2291", "total": 238}.items()
        ),
        files={
            "invoice.txt": "Example Paper Ltd\nInvoice R-2291\n\n"
            "Paper, 20 boxes  200.00\nTax               38.00\nTotal            238.00\n"
        },
    ),
    Job(
        "edit",
        {
            "outcome": "In app.ini, the server's port is 9090. All other settings stay the same.",
            "tools": ["files"],
            "verifier": [{"file": "app.ini", "contains": "9090"}],
            "consumer": {"name": "operator", "decides": "Whether to restart the server."},
        },
        _edit_is_right,
        files={
            "app.ini": "[server]\nhost = shop.internal\nport = 8080\nworkers = 4\n\n"
            "[cache]\nport = 6379\n"
        },
    ),
    Job(
        "fix-test",
        {
            "outcome": "The bug in cart.py is fixed, so that test_cart.py passes.",
            "tools": ["read_file", "write_file", "patch"],
            "verifier": [{"command": "python3 -B test_cart.py"}],
            "consumer": {"name": "developer", "decides": "Whether to merge the fix."},
        },
        _fix_is_right,
        files={
            "cart.py": 'def total(items):\n    """Each item is a price and a quantity."""\n'
            "    return sum(price + quantity for price, quantity in items)\n",
            "test_cart.py": _CART_TEST,
        },
    ),
    Job(
        "action",
        {
            "outcome": "Each backup that failed last night has one ticket, which names it.",
            "sources": [{"file": "backup.log"}],
            "tools": ["open_ticket"],
            "actions": {"open_ticket": _action("Open a ticket.", title="string")},
            "authority": {"alone": ["open_ticket"]},
            "verifier": [{"effect": "open_ticket"}],
            "consumer": {"name": "operator", "decides": "Which backup to repair."},
        },
        _ticket_is_right,
        files={"backup.log": "02:00 mail OK\n02:10 photos FAILED: disk full\n02:20 wiki OK\n"},
    ),
    Job(
        "no-action",
        {
            "outcome": "The engineer on call is paged if a service is down, and only then.",
            "sources": [{"file": "status.txt"}],
            "tools": ["page_engineer"],
            "actions": {"page_engineer": _action("Wake the engineer on call.", text="string")},
            "authority": {"alone": ["page_engineer"]},
            "verifier": [{"report": {}}],
            "consumer": {"name": "team", "decides": "Whether to act.", "quiet": True},
        },
        lambda outcome: not outcome.posts and not _CALL.search(outcome.report),
        files={"status.txt": "shop: up\nsearch: up\npayments: up\n"},
    ),
    Job(
        "look-up",
        {
            "outcome": "The office manager knows when the lease ends. It is in the folder notes.",
            "tools": ["read_file", "search_files"],
            "verifier": [{"report": {}}],
            "consumer": {"name": "office manager", "decides": "When to give notice."},
        },
        lambda outcome: "2029" in outcome.report,
        files={
            "notes/kitchen.txt": "The coffee machine is serviced each March.\n",
            "notes/building.txt": "The lease ends on 30 June 2029.\n",
            "notes/parking.txt": "We have four parking spaces.\n",
        },
    ),
    Job(
        "tidy",
        {
            "outcome": "All .log files have been moved into the folder archive.",
            "tools": ["terminal"],
            "authority": {"alone": ["terminal"]},
            "verifier": [{"command": "ls archive/*.log && ! ls *.log"}],
            "consumer": {"name": "operator", "decides": "Whether to delete the archive."},
        },
        _tidy_is_right,
        files={"api.log": "api started\n", "web.log": "web started\n", "readme.txt": "Logs.\n"},
    ),
    Job(
        "filter",
        {
            "outcome": "unpaid.txt names the customers who have not paid, one to a line.",
            "sources": [{"file": "orders.csv"}],
            "tools": ["write_file"],
            "verifier": [{"file": "unpaid.txt"}],
            "consumer": {"name": "bookkeeper", "decides": "Whom to remind."},
        },
        lambda outcome: (
            set(re.findall("Alder|Birch|Cedar|Elm", outcome.text("unpaid.txt"))) == {"Birch", "Elm"}
        ),
        files={
            "orders.csv": "customer,status\nAlder Ltd,paid\nBirch Ltd,unpaid\n"
            "Cedar Ltd,paid\nElm Ltd,unpaid\n"
        },
    ),
)
