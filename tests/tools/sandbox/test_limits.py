"""Small limits, and programs that stop by themselves a little beyond them."""

import socket
import tempfile
from pathlib import Path

import pytest

from perdure.tools.sandbox import supervision, visible_paths

HOLD = "import time; time.sleep(60)"


@pytest.fixture
def limit(bench):
    bench.change(sandbox="bubblewrap")
    return lambda setting: bench.put(bench.home / "config.yaml", f"sandbox: {{{setting}}}")


@pytest.mark.parametrize(
    "code",
    [
        "a = b'x' * 80_000_000",
        "import os; os.fork(); os.fork(); a = b'x' * 20_000_000",
        "import os; f = os.memfd_create('a'); [os.write(f, bytes(10**6)) for _ in range(80)]",
    ],
)
async def test_a_command_that_takes_too_much_memory_is_ended(bench, limit, code):
    limit("memory: 60MB")
    done = await bench.sh(f'python -S -c "{code}; {HOLD}"')
    assert done.result.is_error
    assert "used more than 60 MB of memory" in done.text and "`sandbox.memory`" in done.text


async def test_address_space_and_shared_pages_do_not_count(bench, limit):
    limit("memory: 60MB")
    code = (
        "import mmap, os, time; m = mmap.mmap(-1, 2**40, mmap.MAP_PRIVATE, prot=0); "
        "a = b'x' * 25_000_000; os.fork(); os.fork(); time.sleep(0.4)"
    )
    assert not (await bench.sh(f'python -S -c "{code}"')).result.is_error


@pytest.mark.parametrize(
    "command",
    [
        "for i in {1..25}; do sleep 60 & done; wait",
        "python -c 'import threading as t; [t.Timer(60, int).start() for _ in range(25)]'",
    ],
)
async def test_a_command_with_too_many_processes_is_ended(bench, limit, command):
    limit("processes: 20")
    assert "more than 20 processes and threads" in (await bench.sh(command)).text


@pytest.mark.parametrize(
    "command",
    [
        "head -c 3000000 /dev/zero > /tmp/big",
        "head -c 3000000 /dev/zero > /dev/shm/big; sleep 60",
        "exec 3> /tmp/big; rm /tmp/big; head -c 3000000 /dev/zero >&3; sleep 60",
    ],
)
async def test_a_command_that_fills_tmp_is_ended_and_the_room_comes_back(bench, limit, command):
    limit("scratch: 2MB")
    await bench.sh("echo kept > /tmp/small")
    done = await bench.sh(command)
    assert done.result.is_error and "more than 2 MB into /tmp" in done.text
    assert (await bench.sh("cat /tmp/* /dev/shm/* 2>&-; true")).text == "kept"


async def test_a_file_that_may_be_the_only_copy_stays_in_a_full_tmp(bench, limit, monkeypatch):
    monkeypatch.setattr(supervision, "why_unavailable", lambda _: "the kernel is too old")
    limit("scratch: 2MB")
    bench.put("film", b"x" * 3_000_000)
    assert "more than 2 MB" in (await bench.sh("mv film /tmp")).text
    assert not (await bench.sh("mv /tmp/film .")).result.is_error


async def test_only_the_system_is_shown_at_the_top(bench, limit):
    listing = (
        await bench.sh("find /srv /mnt /media /boot /var/log -mindepth 1 2>&-; ls /var")
    ).text
    assert set(listing.split()) <= {"lib", "cache", "tmp"}
    restricted = "find /etc -type f -readable ! -perm -o=r 2>&-; echo end"
    assert (await bench.sh(restricted)).text == "end"


async def test_the_owner_can_show_a_folder_and_a_socket_in_it_stays_hidden(bench, limit):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/socket")
        Path(folder, "data").write_text("shown")
        command = f"cat {folder}/data && [ ! -S {folder}/socket ]"
        assert (await bench.sh(command)).result.is_error
        limit(f"readable: [{folder}]")
        assert (await bench.sh(command)).text == "shown"


def test_a_missing_file_in_a_hidden_folder_is_recognised(bench):
    for line in ("cat: /var/a: No such file", "No such file or directory: '/var/a'"):
        assert visible_paths.hidden_folder_in(bench.tool_env, line) == Path("/var")
    assert visible_paths.hidden_folder_in(bench.tool_env, "cat: /usr/var/a: No such file") is None
