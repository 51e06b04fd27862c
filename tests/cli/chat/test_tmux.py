"""`chat` in a real terminal, on a tmux server of the test's own."""

import shlex
import subprocess
from tempfile import TemporaryDirectory

import pytest

from tests.support.conversations import converse
from tests.support.home import PERDURE
from tests.support.model_server import Gate, call, say
from tests.support.waiting import wait_for


class Terminal:
    def __init__(self, user, socket):
        self.user, self.socket = user, socket

    def tmux(self, *words, check=True):
        env = {k: v for k, v in self.user.env.items() if k not in ("TMUX", "COLUMNS")}
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *words]
        options = {"capture_output": True, "encoding": "utf-8", "cwd": self.user.work}
        return subprocess.run(
            command, env=env | {"SHELL": "/bin/sh"}, check=check, **options
        ).stdout

    def open(self, *words, columns):
        command = shlex.join([*PERDURE, "--as", self.user.name, *words])
        size = "-x", str(columns), "-y", "24"
        self.tmux("new-session", "-d", "-s", "chat", *size, f"{command}; echo exit $?; cat")

    def text(self):
        return " ".join(self.tmux("capture-pane", "-p", "-t", "chat", "-S", "-").split())

    def sees(self, text):
        try:
            wait_for(lambda: text in self.text())
        except AssertionError:
            pytest.fail(f"{text!r} is not in: {self.text()}")

    def press(self, *keys):
        self.tmux("send-keys", "-t", "chat", *keys)


@pytest.fixture
def terminal(user):
    # Not under tmp_path, which can be too long for a socket's name.
    with TemporaryDirectory() as folder:
        terminal = Terminal(user, f"{folder}/tmux")
        # Keeps the server up between two terminals.
        terminal.tmux("new-session", "-d", "-s", "spare", "cat")
        yield terminal
        terminal.tmux("kill-server", check=False)


def test_a_turn_outlives_its_terminal_and_is_rejoined(user, model, terminal):
    streaming, unwatched = Gate(), Gate()
    greeting = say("**Hello** there, " + "and so on " * 8 + "goodbye.")
    tidying = [
        call("write_file", path="old.txt", content="old"),
        call("terminal", command="rm old.txt").held(unwatched),
        "It is gone.",
    ]
    converse(model, {"Hi.": [greeting.held(streaming, mid_stream=True)], "Tidy.": tidying})
    terminal.open("chat", columns=80)
    terminal.sees("openai/gpt-4.1")

    terminal.press("Hi.", "Enter")
    terminal.sees("Hello there")
    assert "goodbye" not in terminal.text()
    streaming.release()
    terminal.sees("goodbye.")
    wait_for(lambda: "Esc stops" not in terminal.text())
    assert terminal.text().count("Hello there") == 1

    terminal.press("Tidy.", "Enter")
    terminal.sees("✓ write_file old.txt")
    terminal.tmux("kill-session", "-t", "chat")
    unwatched.release()
    wait_for(lambda: user.json("approvals", "list"))

    terminal.open("chat", "--resume", columns=40)
    terminal.sees("Allow it? [y/s/a/n]")
    for earlier in ("goodbye.", "✓ write_file old.txt", "command: rm old.txt"):
        assert earlier in terminal.text()
    assert (user.work / "old.txt").exists()
    terminal.press("y", "Enter")
    terminal.sees("It is gone.")
    terminal.press("C-d")
    terminal.sees("exit 0")

    assert not (user.work / "old.txt").exists()
    assert len(model.requests) == 4


async def test_resume_takes_this_folders_session_and_else_offers_the_others(
    user, model, talker, terminal, tmp_path
):
    converse(model)
    (other := tmp_path / "other").mkdir()
    me = talker()
    me.session = await me.talk.create(other)
    await me.say("Elsewhere.")
    terminal.open("chat", "--resume", columns=80)
    terminal.sees("Type a number")
    terminal.press("1", "Enter")
    terminal.sees("Re: Elsewhere.")
    terminal.press("/clear", "Enter")
    terminal.sees("This is a new session.")
    assert "Elsewhere" not in terminal.tmux("capture-pane", "-p", "-t", "chat")
    terminal.tmux("kill-session", "-t", "chat")

    await talker().say("Here.")
    await me.say("Later.")
    terminal.open("chat", "--resume", columns=80)
    terminal.sees("Re: Here.")
