import json
import os
import sys

import pytest

from perdure.cli.chat import stdin
from perdure.core.errors import UsageError
from tests.support.conversations import converse
from tests.support.images import LIMITS, PNG, image_refusal, noise, plain
from tests.support.model_server import call, error


def test_the_reply_stands_alone_and_a_session_goes_on(user, model):
    converse(model, {"Colour.": ["**Red** \x1b[31m"]})
    first = user.json("ask", "One.")
    assert first["reply"] == "Re: One."

    said = user.cli("ask", "Colour.", "--continue")

    assert (said.out, said.err) == ("**Red** \\x1b[31m\n", "")
    assert user.json("ask", "Three.", "--session", first["session"][:8])["serial"] == 3


def test_a_failure_exits_1_and_is_no_reply(user, model):
    converse(model, {"Hi.": [error(401, "Bad key")]})
    said = user.cli("ask", "Hi.", code=1)
    assert said.out == ""
    assert "Bad key" in said.err


def test_with_no_terminal_it_exits_3_and_the_turn_goes_on_waiting(user, model):
    converse(model, {"Go.": [call("terminal", command="rm -f x"), "Removed."]})
    said = user.cli("ask", "Go.", "--json", code=3)
    [approval] = user.json("approvals", "list")
    assert f"approve {approval['id'][:8]}" in said.err
    assert "queued behind" in user.cli("ask", "Next.", "--continue", code=3).err

    user.cli("approve", approval["id"])

    assert user.wait(json.loads(said.out)["id"])["report"] == "Removed."


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["ask"], "no message"),
        (["ask", "Hi.", "--continue"], "no session yet"),
        (["ask", "Hi.", "--image", "nope.png"], "no file"),
        (["ask", "Hi.", "--model", "nope"], "provider/model"),
        (["ask", "x" * 1_000_001], "1,000,000 characters"),
        (["chat"], "perdure ask"),
    ],
)
def test_wrong_usage_exits_2_and_makes_no_session(user, words, complaint):
    assert complaint in user.cli(*words, code=2).err
    assert user.json("sessions", "list") == []


@pytest.fixture
def feed(tmp_path, monkeypatch):
    def read(data, text=""):
        (tmp_path / "input").write_bytes(data)
        with (tmp_path / "input").open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            return stdin.with_input(text)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_piped_text_is_the_message_or_data_after_it(feed, encoding):
    data = "café\r\nau lait\r\n".encode(encoding)
    assert feed(data) == ("café\nau lait", [])
    message, _ = feed(data, "Translate.")
    assert message.startswith("Translate.\n\n[")
    assert message.endswith("<input>\ncafé\nau lait\n</input>")


def test_a_piped_image_is_attached_and_other_bytes_are_refused(feed):
    assert feed(plain(kind="GIF"), "What?")[1][0].media_type == "image/gif"
    with pytest.raises(UsageError, match="neither text nor an image"):
        feed(b"\x7fELF\0\0\0")
    with pytest.raises(UsageError, match="10 MB"):
        feed(b"a" * 11_000_000)


def test_an_idle_pipe_is_left_out(monkeypatch, capsys):
    reading, writing = os.pipe()
    with open(reading) as idle, open(writing, "w"):  # noqa: PTH123
        monkeypatch.setattr(sys, "stdin", idle)
        monkeypatch.setattr(stdin, "_PATIENCE", 0)
        assert stdin.with_input("Hi.") == ("Hi.", [])
    assert "left out" in capsys.readouterr().err


def test_a_9_mb_image_is_answered_and_so_is_the_next_turn(user, model):
    model.respond = lambda request: image_refusal(request, LIMITS["bedrock"]) or "Seen."
    (photo := user.work / "photo.png").write_bytes(noise((1750, 1750)))
    (half := user.work / "half.png").write_bytes(PNG[:50])
    assert "half.png is damaged" in user.cli("ask", "See.", "--image", half, code=2).err

    assert user.cli("ask", "See.", "--image", photo).out == "Seen.\n"
    assert user.cli("ask", "More.", "--continue").out == "Seen.\n"

    first, second = model.requests
    assert len(first.images) == 1 and second.images == first.images
