import fcntl

import pytest

from perdure import service
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.store.database import Store
from tests.support.conversations import latest_message
from tests.support.model_server import Gate, say
from tests.support.user import User
from tests.support.waiting import wait_for


def test_a_turn_passes_a_full_worker_which_then_drains_and_hands_over(
    make_home, temporal_address, tmp_path, model
):
    home = make_home(TEMPORAL_ADDRESS=temporal_address, PERDURE_AUTOSTART="false", **model.env())
    user, gate = User(home, tmp_path, model), Gate()
    user.cli("config", "set", "providers.openai.concurrency", "1")
    user.cli("worker", "--check", code=1)
    model.respond = lambda r: "Hello." if latest_message(r)[0] == "hi" else say("Done.").held(gate)
    first = home.start_worker("--slots", 2, "--drain", 120)
    wait_for(lambda: service.status(home.settings).workers)
    user.cli("worker", "--check")
    runs = [user.start(name=f"job-{number}") for number in range(3)]
    assert gate.reached.wait(60)

    assert "Hello." in user.cli("ask", "hi").out
    assert len(model.requests) == 2

    first.terminate()
    home.start_worker()
    wait_for(lambda: len(service.status(home.settings).workers) == 2)
    gate.release()
    assert [user.wait(run)["usage"]["model_calls"] for run in runs] == [1, 1, 1]
    assert first.wait(60) == 0
    assert len(model.requests) == 4


def test_sqlite_is_refused_only_while_another_machine_has_it_open():
    settings = Settings()
    (mark := settings.folder() / "machine-other.lock").write_text("far-away")
    with mark.open() as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        with pytest.raises(PerdureError, match="in use on far-away"):
            Store.open(settings)
    Store.open(settings).close()
