"""The services of deploy/compose.yaml, with its commands and variables, as processes."""

import os
import re
import signal
import subprocess
from pathlib import Path

import httpx2
import pytest
from ruamel.yaml import YAML

from perdure import service
from perdure.config.settings import Settings
from perdure.service import conda
from perdure.service.temporal import server
from tests.support.model_server import call
from tests.support.ports import reserved_port
from tests.support.user import User, ticket_action, titles
from tests.support.waiting import wait_for

pytestmark = pytest.mark.peers

DEPLOY = Path(__file__).parents[2] / "deploy"
SERVICES = YAML(typ="safe").load(DEPLOY / "compose.yaml")["services"]


def set_up_namespace(address, name):
    programs = conda.prefix_of(server.PACKAGE, conda.cache_folder(Settings())) / "bin"
    variables = {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": name}
    variables["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    for _ in range(2):
        script = ["sh", DEPLOY / "temporal" / "set-up.sh", "namespace"]
        subprocess.run(script, env=os.environ | variables, check=True, capture_output=True)


def test_two_workers_and_a_gateway_finish_a_job_while_one_worker_is_lost(
    make_home, temporal_address, postgres, tmp_path, model, tickets, receiver
):
    set_up_namespace(temporal_address, "topology")
    image = re.search(r"^ENV (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[1]
    of_image = dict(pair.split("=", 1) for pair in image.split() if not pair.startswith("PATH"))
    del of_image["PERDURE_HOME"]
    with postgres.database() as database:
        addresses = {
            "PERDURE_DATABASE_URL": postgres.url(database),
            "TEMPORAL_ADDRESS": temporal_address,
            "PERDURE_UI_URL": "http://127.0.0.1:8233",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{receiver.url}/v1/traces",
        }
        assert addresses.keys() == SERVICES["worker"]["environment"].keys()
        home = make_home(**of_image, **addresses, **model.env(), TEMPORAL_NAMESPACE="topology")
        user, port = User(home, tmp_path, model), reserved_port()
        here = {"0.0.0.0": "127.0.0.1", "8420": port}
        worker = SERVICES["worker"]
        workers = [home.spawn(*worker["command"]) for _ in range(worker["deploy"]["replicas"])]
        home.spawn(*(here.get(word, word) for word in SERVICES["gateway"]["command"]))
        wait_for(lambda: len(service.status(home.settings).workers) == 2, timeout=120)
        url = wait_for(lambda: service.gateway_url(home.settings), timeout=120)

        model.script(call("open", title="A"), "Done.")
        user.apply(tools="open", actions={"open": ticket_action(tickets)})
        token = user.json("tokens", "create")["token"]
        with httpx2.Client(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60
        ) as api:
            assert api.get("/readyz").status_code == 200
            run = api.post("/v1/runs", json={"contract": "job"}).raise_for_status().json()["id"]
        user.wait(run, code=3)
        os.kill(workers[0].pid, signal.SIGKILL)
        user.cli("approve", user.json("approvals", "list")[0]["id"])

        assert user.wait(run)["report"] == "Done."
        assert titles(tickets.created) == ["A"]
        assert service.status(home.settings).supervisor_pid is None
        workers[1].terminate()
        assert workers[1].wait(60) == 0
        assert any(b"invoke_agent job" in post.body for post in receiver.received)
        home.close()
