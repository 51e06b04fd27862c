import pytest

from perdure.service.supervisor import logs
from perdure.service.supervisor.state import ServiceFolder


@pytest.fixture
def folder(home):
    folder = ServiceFolder(home.path)
    folder.create()
    return folder


def test_rotation_bounds_a_log_and_keeps_its_newest_lines(folder):
    log = folder.log("worker")
    with log.open("ab", buffering=0) as writer:
        writer.write(b"old\n" * logs.LARGEST_LOG + b"before\n")
        logs.rotate(log)
        writer.write(b"after\n")
    assert logs.tail(log, 2) == ["before", "after"]
    assert sum(map(logs.size, folder.logs.iterdir())) == logs.LARGEST_LOG + len(b"after\n")


def test_logs_shows_the_end_of_each_log_as_plain_text_without_secrets(home, folder):
    home.env["MY_KEY"] = "hunter2-hunter2"
    folder.log("server").write_text("first\nsecond\n")
    folder.log("worker").write_bytes(b"\x1b[2J \xff hunter2-hunter2\n")

    assert home.cli("logs", "-n", 1).stdout.splitlines() == [
        "server     | second",
        "worker     | \\x1b[2J \ufffd [secret:MY_KEY]",
    ]
    assert [each["line"] for each in home.json("logs", "server")] == ["first", "second"]


def test_following_goes_on_after_a_log_is_cut(home, folder):
    log = folder.log("worker")
    log.write_text("a long first line\n")
    command = home.spawn("logs", "--follow")
    assert command.stdout.readline().endswith("a long first line\n")
    log.write_text("next\n")
    assert command.stdout.readline() == "worker     | next\n"
