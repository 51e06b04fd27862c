"""A person at a real terminal."""

import fcntl
import os
import pty
import re
import select
import signal
import termios
from contextlib import suppress

import pytest

from tests.support.model_server import Gate, call, say
from tests.support.user import states, ticket_action, titles
from tests.support.waiting import wait_for


class Terminal:
    def __init__(self, user, *args):
        self._end, other = pty.openpty()
        self._seen = b""
        self.process = user.home.spawn(
            *("--as", user.name, *args),
            **dict.fromkeys(("stdin", "stdout", "stderr"), other),
            env=user.env | {"TERM": "xterm"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(other)

    @property
    def screen(self):
        with suppress(OSError):  # The command has ended.
            while select.select([self._end], [], [], 0)[0] and (more := os.read(self._end, 65536)):
                self._seen += more
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self._seen.decode(errors="replace"))

    def expect(self, text):
        wait_for(lambda: text in self.screen)

    def answer(self, question, typed):
        self.expect(question)
        self.type(f"{typed}\n")

    def type(self, text):
        os.write(self._end, text.encode())

    def exit_code(self):
        wait_for(lambda: self.screen and self.process.poll() is not None)
        os.close(self._end)
        return self.process.returncode


@pytest.fixture
def asking(user, tickets):
    user.model.script(call("open", title="Fix the roof"), "Done.")
    return user.contract(actions={"open": ticket_action(tickets)}, tools="open")


@pytest.fixture
def held(user):
    gate = Gate()
    user.model.script(say("First half, and then the rest.").held(gate, mid_stream=True))
    return gate


def test_an_approval_is_asked_inline_with_the_exact_arguments(user, tickets, asking):
    terminal = Terminal(user, "run", asking)
    terminal.expect("title: Fix the roof")
    terminal.answer("Approve?", "y")

    assert terminal.exit_code() == 0 and titles(tickets.created) == ["Fix the roof"]


def test_an_inline_denial_takes_a_reason(user, tickets, asking):
    terminal = Terminal(user, "run", asking)
    terminal.answer("Approve?", "n")
    terminal.answer("Why not?", "It is sunny.")

    assert terminal.exit_code() == 0 and "It is sunny." in user.told()[0]
    assert tickets.created == []


def test_an_answer_from_elsewhere_ends_the_question(user, asking):
    terminal = Terminal(user, "run", asking)
    terminal.expect("Approve?")
    user.cli("approve", user.json("approvals", "list")[0]["id"])

    assert terminal.exit_code() == 0


def test_a_doubt_is_ruled_on_inline(user, tickets, asking):
    tickets.fail("POST *", 504, after=True)
    terminal = Terminal(user, "run", asking)
    terminal.answer("Approve?", "yes")
    terminal.answer("Did it happen?", "y")

    assert terminal.exit_code() == 0 and len(tickets.created) == 1
    assert states(user.json("runs", "list")[0]) == [("open", "done")]


def test_text_is_shown_as_it_streams_and_ctrl_c_can_detach(user, held):
    terminal = Terminal(user, "run", user.contract())
    terminal.expect("First half")
    terminal.type("\x03")
    terminal.answer("cancel it?", "d")

    assert terminal.exit_code() == 0
    held.release()
    assert user.wait(user.json("runs", "list")[0]["id"])["status"] == "succeeded"


def test_ctrl_c_can_cancel(user, held):
    terminal = Terminal(user, "run", user.contract())
    terminal.expect("First half")
    terminal.type("\x03")
    terminal.answer("cancel it?", "c")

    assert terminal.exit_code() == 1 and user.json("runs", "list")[0]["status"] == "cancelled"
    wait_for(held.abandoned.is_set)


def test_with_no_terminal_an_interrupt_leaves_the_run_going(user, held):
    command = user.home.spawn("--as", user.name, "run", user.contract(), env=user.env)
    wait_for(held.reached.is_set)
    command.send_signal(signal.SIGINT)

    assert command.wait(timeout=60) == 130
    assert user.json("runs", "list")[0]["status"] == "running"
