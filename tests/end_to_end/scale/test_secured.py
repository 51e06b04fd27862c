import asyncio

from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client

from tests.support.tls_proxy import tls_proxy
from tests.support.user import User

KEY = "key-of-the-cluster-0123456789"


async def register(address, namespace):
    request = RegisterNamespaceRequest(namespace=namespace)
    request.workflow_execution_retention_period.FromSeconds(86_400)
    await (await Client.connect(address)).workflow_service.register_namespace(request)


def test_a_run_goes_through_tls_with_a_certificate_a_key_and_a_namespace(
    make_home, temporal_address, tmp_path, model
):
    asyncio.run(register(temporal_address, "secured"))
    with tls_proxy(temporal_address, tmp_path) as (variables, calls):
        home = make_home(**variables, TEMPORAL_API_KEY=KEY, TEMPORAL_NAMESPACE="secured")
        user = User(home, home.work, model)
        model.script("Done.")
        assert user.run()["report"] == "Done."

        polls = [call for call in calls if call[":path"].endswith("/PollWorkflowTaskQueue")]
        assert {call["temporal-namespace"] for call in polls} == {"secured"}
        assert {call["authorization"] for call in calls} == {f"Bearer {KEY}"}
        assert KEY not in home.logs()
        home.close()

        del user.env["TEMPORAL_TLS_SERVER_CA_CERT_PATH"]
        said = user.cli("run", "job.yaml", code=1).err
        assert "Cannot reach Temporal" in said and "UnknownIssuer" in said and KEY not in said
