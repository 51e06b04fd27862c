import time

import psutil

from tests.support.user import User
from tests.support.waiting import wait_for

TOOL = """\
import asyncio, os, pathlib, signal, perdure

@perdure.tool(read_only=True, timeout=2)
async def look() -> str:
    "Freezes its worker the first time."
    if not (began := pathlib.Path(__file__).with_name("began")).exists():
        began.touch()
        os.kill(os.getpid(), signal.SIGSTOP)
        await asyncio.sleep(600)
    return "A heron."
"""


def test_a_read_that_timed_out_because_its_worker_was_frozen_is_made_again(quick_home, model):
    user = User(quick_home, quick_home.work, model)
    (user.work / "look.py").write_text(TOOL)
    run = user.start(python=["look.py"], steps=[{"look": {}}])
    wait_for((user.work / "began").exists)
    worker = psutil.Process(quick_home.worker_pid())
    wait_for(lambda: worker.status() == psutil.STATUS_STOPPED)

    time.sleep(4.2)  # The time-out is then noticed over a second late.
    worker.resume()

    assert user.wait(run)["report"] == "A heron."
