"""The doctor's checks of Temporal, the background service and the workers' hosts."""

import asyncio
import os

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError

from perdure import service
from perdure.client import Client
from perdure.client.home import attention
from perdure.client.home.check_outcome import CheckOutcome, CheckStatus, first_few
from perdure.client.home.job_checks import run_ids
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.core.states import RunStatus
from perdure.service import conda
from perdure.service.supervisor import fingerprints
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import cluster, server

_TEMPORAL_TIMEOUT = 30


async def check_temporal(client: Client) -> CheckOutcome:
    settings = client.settings
    if service.is_external(settings):
        return CheckOutcome(
            CheckStatus.OK, await _ask_temporal(settings, "Check the TEMPORAL_* variables.")
        )
    if settings.get("PERDURE_TEMPORAL_BIN"):
        return CheckOutcome(
            CheckStatus.OK, f"{await server.program(settings)}, from PERDURE_TEMPORAL_BIN"
        )
    program = conda.prefix_of(server.PACKAGE, conda.cache_folder(settings)) / "bin" / "temporal"
    if os.access(program, os.X_OK):
        return CheckOutcome(CheckStatus.OK, str(program))
    fix = "`perdure up` fetches it from conda-forge, as does the first run."
    return CheckOutcome(CheckStatus.ADVICE, "The Temporal program has not been fetched yet.", fix)


async def check_temporal_access(client: Client) -> CheckOutcome:
    settings, folder = client.settings, ServiceFolder(client.settings.home)
    ignored = "A schedule is not triggered or resumed from there, and a cancel undoes nothing."
    trust = f"`perdure config set {cluster.TRUST_VARIABLE} true`"
    if service.is_external(settings):
        if cluster.is_trusted(settings):
            return CheckOutcome(
                CheckStatus.OK, "the cluster's users may trigger, resume and cancel"
            )
        return CheckOutcome(
            CheckStatus.OK, f"{ignored} If only operators can use the namespace, run {trust}"
        )
    if not folder.read_state().server.live():
        return CheckOutcome(CheckStatus.OK, "not known until the server runs")
    if not (why := folder.why_server_is_exposed()):
        return CheckOutcome(CheckStatus.OK, "only your own programs can reach the server")
    detail = f"Other users of this machine can read and stop workflows, because {why}."
    fix = "On Linux, allow user namespaces and restart the service. Or use a cluster."
    if not cluster.is_trusted(settings):
        detail, fix = f"{detail} {ignored}", f"{fix} If the machine is yours alone, run {trust}."
    return CheckOutcome(CheckStatus.ADVICE, detail, fix)


async def check_service(client: Client) -> CheckOutcome:
    settings, restart = client.settings, "Run `perdure down`, then `perdure up`."
    status = await asyncio.to_thread(service.status, settings, ask_supervisor=True)
    state = ServiceFolder(settings.home).read_state()
    if status.supervisor_frozen:
        cause = f"The supervisor, pid {status.supervisor_pid}, does not respond."
        raise PerdureError(cause, "`perdure up` replaces it.")
    if not (state.anything_alive() or status.workers):
        return await _stopped_service(client)
    if not status.running or (state.anything_alive() and not state.supervised()):
        fix = "`perdure up` fixes it, or says why not. See also `perdure logs`."
        raise PerdureError("Only part of the service is running.", fix)
    if state.supervised() and state.backends != fingerprints.backends(settings):
        raise PerdureError("It was started with another cluster or database.", restart)
    if not status.temporal.external:
        await _ask_temporal(settings, restart)
    if state.supervised() and state.code != fingerprints.code():
        fix = "`perdure up` replaces it, as does the next run."
        return CheckOutcome(CheckStatus.ADVICE, "The worker runs another version of Perdure.", fix)
    ui = f", Web UI {status.temporal.ui_url}" if status.temporal.ui_url else ""
    return CheckOutcome(CheckStatus.OK, f"running, worker pid {status.workers[0].pid}{ui}")


async def _stopped_service(client: Client) -> CheckOutcome:
    if stalled := await run_ids(client, RunStatus.RUNNING):
        detail = f"It is not running, and these runs are open: {first_few(stalled)}."
        return CheckOutcome(CheckStatus.ADVICE, detail, "`perdure up` resumes them.")
    return CheckOutcome(CheckStatus.OK, "not running: the first command that needs it starts it")


async def check_hosts(client: Client) -> CheckOutcome:
    hosts = attention.needed(client.settings, client.principal).hosts
    if absences := [host.absence for host in hosts if host.absence]:
        raise PerdureError(" ".join(absences), "Its jobs wait for it. Start a worker there.")
    return CheckOutcome(
        CheckStatus.OK, f"workers on {first_few(h.name for h in hosts)}" if hosts else "no other"
    )


async def _ask_temporal(settings: Settings, fix: str) -> str:
    try:
        async with asyncio.timeout(_TEMPORAL_TIMEOUT):
            temporal = await service.connect(settings)
            request = DescribeNamespaceRequest(namespace=temporal.namespace)
            await temporal.workflow_service.describe_namespace(request)
    except TimeoutError:
        raise PerdureError(f"Temporal did not answer within {_TEMPORAL_TIMEOUT} s.", fix) from None
    except RPCError as error:
        raise PerdureError(f"Temporal answered: {error.message}", fix) from None
    return f"{temporal.service_client.config.target_host}, namespace {temporal.namespace}"
