import socket

import pytest
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client

from perdure import service
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.core.ids import random_id
from perdure.service.temporal import namespace
from tests.support.waiting import eventually

KEYWORD = 2


def settings_with(tmp_path, **env):
    return Settings({"PERDURE_HOME": str(tmp_path), **env})


@pytest.fixture
async def bare(temporal_address, tmp_path):
    """Settings for a namespace that has never heard of Perdure, and a client for it."""
    name = random_id()
    request = RegisterNamespaceRequest(namespace=name)
    request.workflow_execution_retention_period.FromSeconds(86_400)
    await (await Client.connect(temporal_address)).workflow_service.register_namespace(request)
    settings = settings_with(tmp_path, TEMPORAL_ADDRESS=temporal_address, TEMPORAL_NAMESPACE=name)
    client = await service.connect(settings)
    await eventually(lambda: answers(client))
    return settings, client


async def answers(client):
    try:
        await client.count_workflows()
    except Exception:
        return False
    return True


def test_an_address_in_dotenv_gets_a_worker_and_no_server(home, temporal_address):
    (home.settings.folder() / ".env").write_text(f"TEMPORAL_ADDRESS={temporal_address}\n")
    status = home.json("up")
    assert status["running"]
    assert (status["temporal"]["address"], status["temporal"]["pid"]) == (temporal_address, None)
    assert not list(home.path.rglob("temporal.db*"))


async def test_a_profile_names_a_cluster_too(tmp_path, temporal_address):
    file = tmp_path / "temporal.toml"
    file.write_text(f'[profile.work]\naddress = "{temporal_address}"\nnamespace = "agents"\n')
    settings = settings_with(tmp_path, TEMPORAL_CONFIG_FILE=str(file), TEMPORAL_PROFILE="work")
    assert (await service.connect(settings)).namespace == "agents"

    typo = settings_with(tmp_path, TEMPORAL_CONFIG_FILE=str(file), TEMPORAL_PROFILE="wrok")
    with pytest.raises(PerdureError, match="wrok"):
        await service.connect(typo)


async def test_a_cluster_that_cannot_be_reached_is_named_and_nothing_starts(home):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = home.env["TEMPORAL_ADDRESS"] = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(PerdureError, match=f"Cannot reach Temporal at {address}"):
            await service.ensure(home.settings)
    assert home.supervisor_pid() is None


async def test_search_attributes_are_registered_on_a_cluster_that_lacks_them(bare):
    settings, client = bare
    assert not await namespace.attributes_usable(client)
    assert await service.has_search_attributes(settings, client)
    assert await namespace.attributes_usable(client)


async def test_a_cluster_that_refuses_search_attributes_is_asked_once(bare):
    settings, client = bare
    every_keyword_slot = {f"Taken{number}": KEYWORD for number in range(10)}
    await client.operator_service.add_search_attributes(
        AddSearchAttributesRequest(namespace=client.namespace, search_attributes=every_keyword_slot)
    )
    assert not await service.has_search_attributes(settings, client)
    (refusal,) = settings.folder("service").glob("attributes-refused-*")
    asked_at = refusal.stat().st_mtime_ns

    assert not await service.has_search_attributes(settings, client)
    assert refusal.stat().st_mtime_ns == asked_at


@pytest.mark.parametrize(
    ("env", "page"),
    [
        ({}, None),
        ({"TEMPORAL_ADDRESS": "temporal.example:7233"}, None),
        (
            {"TEMPORAL_ADDRESS": "temporal.example:7233", "PERDURE_UI_URL": "https://ui.example/"},
            "https://ui.example/namespaces/default/workflows/run%2Fa%20b",
        ),
        (
            {"TEMPORAL_ADDRESS": "jobs.a1.tmprl.cloud:7233", "TEMPORAL_NAMESPACE": "jobs.a1"},
            "https://cloud.temporal.io/namespaces/jobs.a1/workflows/run%2Fa%20b",
        ),
    ],
)
def test_a_workflow_has_a_page_wherever_a_web_ui_is_known(tmp_path, env, page):
    assert service.workflow_url(settings_with(tmp_path, **env), "run/a b") == page
