import os
import signal
import sys

import psutil
import pytest

from perdure import service
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.service.variables import LARGEST_VARIABLE
from tests.support.waiting import wait_for

KEY = "sk-exported-later"

# Makes any Python process compare its variables on SIGUSR1, and write down the answer.
PROBE = f"""
import os, pathlib, signal
def answer(*_):
    found = os.environ.get("LATE_KEY") == "".join({list(KEY)}), "OLD_KEY" in os.environ
    pathlib.Path(__file__).with_name(str(os.getpid())).write_text(str(found))
signal.signal(signal.SIGUSR1, answer)
"""


def has_late_and_old_key(pid, probe):
    os.kill(pid, signal.SIGUSR1)
    answer = probe / str(pid)
    return wait_for(lambda: answer.exists() and answer.read_text())


async def test_a_late_key_reaches_the_worker_and_its_successor_but_never_the_disk(
    make_home, temporal_address, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(PROBE)
    too_deep_for_a_socket = tmp_path / ("deep" * 40)
    home = make_home(
        too_deep_for_a_socket,
        TEMPORAL_ADDRESS=temporal_address,
        PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]),
        OLD_KEY="revoked",
    )
    await service.ensure(home.settings)
    first = home.worker_pid()

    await service.share(home.settings, {"LATE_KEY": KEY, "OLD_KEY": None})
    assert has_late_and_old_key(first, tmp_path) == "(True, False)"

    os.kill(first, signal.SIGKILL)
    wait_for(lambda: home.worker_pid() not in (None, first))
    assert has_late_and_old_key(home.worker_pid(), tmp_path) == "(True, False)"
    files = [path for path in home.path.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


async def test_sharing_heals_a_service_that_has_lost_its_supervisor_and_worker(quick_home):
    quick_home.cold = True
    await service.ensure(quick_home.settings)
    for pid in (quick_home.supervisor_pid(), quick_home.worker_pid()):
        os.kill(pid, signal.SIGKILL)

    await service.share(quick_home.settings, {"LATE_KEY": KEY})
    first = quick_home.worker_pid()
    os.kill(first, signal.SIGKILL)
    wait_for(lambda: quick_home.worker_pid() not in (None, first))
    assert psutil.Process(quick_home.worker_pid()).environ()["LATE_KEY"] == KEY


@pytest.mark.parametrize(
    "values", [{"A=B": "x"}, {"": "x"}, {"A": "x\0"}, {"A": "x" * LARGEST_VARIABLE}]
)
async def test_what_no_environment_can_hold_is_refused(values):
    with pytest.raises(UsageError):
        await service.share(Settings(), values)
