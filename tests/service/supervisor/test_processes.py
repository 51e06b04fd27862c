import signal
import subprocess
import sys

import psutil

from perdure.service.supervisor.processes import Process
from tests.support.waiting import wait_for


def test_a_pid_that_now_belongs_to_another_program_is_neither_alive_nor_signalled():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        earlier_owner = Process(other.pid, "long ago")
        assert Process.of(other.pid).alive()
        assert not earlier_owner.alive()
        earlier_owner.send(signal.SIGKILL)
    assert other.returncode == 0


def test_a_zombie_is_dead():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        process = Process.of(child.pid)
        child.kill()
        wait_for(lambda: psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE)
        assert not process.alive()


async def test_a_process_that_ignores_sigterm_is_killed_after_its_grace():
    script = "import signal; signal.signal(15, signal.SIG_IGN); print(flush=True); signal.pause()"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        await Process.of(child.pid).end(grace=0.1)
    assert child.returncode == -signal.SIGKILL
