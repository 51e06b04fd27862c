import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.user import User, states

ROOT = Path(__file__).parents[2]


def test_the_example_installed_with_pip_adds_a_tool_with_undo_and_a_memory_provider(
    make_home, temporal_address, tmp_path, model
):
    (site := tmp_path / "site").mkdir()
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    home = make_home(TEMPORAL_ADDRESS=temporal_address, PYTHONPATH=path, **model.env())
    home.cli("up")  # First, since a running worker must find it too.
    source = shutil.copytree(ROOT / "examples/perdure-noticeboard", tmp_path / "source")
    offline = ("--no-index", "--no-build-isolation", "--disable-pip-version-check")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, source],
        check=True,
    )
    user = User(home, home.work, model)
    user.cli("config", "set", "memory.provider", "diary")
    converse(model)
    user.cli("ask", "The picnic is on Friday.", name="owner")

    board, seen = home.work / "board", []
    model.script(
        call("post_notice", text="Picnic on Friday"),
        lambda _: seen.extend(notice.read_text() for notice in board.iterdir()) or "Posted.",
    )
    contract = user.contract(
        outcome="A notice about the picnic is posted.",
        tools=["post_notice", "memory"],
        authority={"alone": ["post_notice"]},
        verifier={"report": {"contains": "never"}},
        recovery={"repairs": 0},
    )
    run = home.json("run", contract, check=1)

    request = model.requests[-1]
    assert "The picnic is on Friday." in "\n".join([request.system, *request.turns[0].texts])
    assert seen == ["Picnic on Friday"] and not list(board.iterdir())
    assert states(run) == [("post_notice", "compensated")]
