"""Connects to this home's embedded Temporal server, or to the cluster in the SDK's variables."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, quote, urlsplit

from perdure.core.errors import PerdureError
from perdure.core.ids import derived_id
from perdure.service.supervisor.locks import locked
from perdure.service.supervisor.processes import POLL
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import namespace

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.envconfig import ClientConnectConfig

    from perdure.config.proxies import Proxy
    from perdure.config.settings import Settings

_FILE_VARIABLES = ("TEMPORAL_PROFILE", "TEMPORAL_CONFIG_FILE")
CLUSTER_VARIABLES = ("TEMPORAL_ADDRESS", *_FILE_VARIABLES)
"""Each of these names a cluster to use in place of the embedded server."""

TRUST_VARIABLE = "PERDURE_TRUST_TEMPORAL"

_NAMESPACE = "default"
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
"""Compressing what is sent to these would only cost time."""
_CLOUD_HOSTS = (".tmprl.cloud", ".api.temporal.io")
_CLOUD_UI = "https://cloud.temporal.io"
_EMBEDDED_TIMEOUT = 60
_EXTERNAL_TIMEOUT = 20
_CHECK_VARIABLES = "Check the TEMPORAL_* variables, or unset them to use the embedded server."


def is_external(settings: Settings) -> bool:
    return any(settings.get(name) for name in CLUSTER_VARIABLES)


def is_trusted(settings: Settings) -> bool:
    """Whether a cancellation, trigger or resume in Temporal can only be an operator's."""
    if (settings.get(TRUST_VARIABLE) or "").lower() in ("true", "yes", "on", "1"):
        return True
    return not (is_external(settings) or ServiceFolder(settings.home).why_server_is_exposed())


def variables(settings: Settings) -> dict[str, str]:
    """The Temporal SDK's variables, with paths made absolute."""
    return {
        name: str(Path(value).absolute()) if name.endswith(("_PATH", "_FILE")) else value
        for source in (settings.dotenv(), settings.environ)
        for name, value in source.items()
        if name.startswith("TEMPORAL_") and value
    }


async def connect(settings: Settings) -> Client:
    """A client for this home. Waits for a server that is on its way up, but starts nothing."""
    from perdure.service.temporal import encryption

    reach = _connect_external if is_external(settings) else _connect_embedded
    return encryption.applied_to(await reach(settings), settings)


async def _connect_embedded(settings: Settings) -> Client:
    try:
        async with asyncio.timeout(_EMBEDDED_TIMEOUT):
            while (client := await try_embedded(ServiceFolder(settings.home))) is None:
                await asyncio.sleep(POLL)
    except TimeoutError:
        raise PerdureError(
            f"The Temporal server did not answer within {_EMBEDDED_TIMEOUT} s.",
            "See `perdure logs server`, then run `perdure down` and `perdure up`.",
        ) from None
    return client


async def try_embedded(folder: ServiceFolder) -> Client | None:
    """A client once the server is healthy and prepared; None while it is starting."""
    from temporalio.client import Client
    from temporalio.service import GrpcCompression, RPCError

    state = folder.read_state()
    server = state.server.live()
    if server is None and not state.supervised():
        raise PerdureError("The service is not running.", "Start it with `perdure up`.")
    if server is None or state.ports is None:
        return None
    prepared = folder.is_prepared(server)
    # Until our own process holds the port, whatever answers there is someone else's.
    if not prepared and not await asyncio.to_thread(server.listens_on, state.ports.grpc):
        return None
    try:
        client = await Client.connect(
            state.ports.address, namespace=_NAMESPACE, grpc_compression=GrpcCompression.NONE
        )
        if not prepared:
            async with locked(folder.lock("prepare")):
                if not folder.is_prepared(server):
                    await namespace.prepare(client)
                    folder.mark_prepared(server)
    except (RuntimeError, RPCError):  # the port opens before the server is healthy
        return None
    return client


async def has_search_attributes(settings: Settings, client: Client) -> bool:
    """Whether workflows may carry Perdure's search attributes. A cluster can refuse them."""
    from temporalio.service import RPCError, RPCStatusCode

    if not is_external(settings) or await namespace.attributes_usable(client):
        return True
    cluster = derived_id(client.service_client.config.target_host, client.namespace)
    refused = settings.folder("service") / f"attributes-refused-{cluster}"
    if refused.exists():
        return False
    try:
        await namespace.register_attributes(client)
    except RPCError as error:
        if error.status not in (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED):
            refused.write_text(error.message)
        return False
    with suppress(TimeoutError):
        await asyncio.wait_for(namespace.wait_for_attributes(client), _EXTERNAL_TIMEOUT)
        return True
    return False


def external_address(settings: Settings) -> str:
    return settings.get("TEMPORAL_ADDRESS") or _external_config(settings)["target_host"]


def ui_url(settings: Settings) -> str | None:
    if not is_external(settings):
        ports = ServiceFolder(settings.home).read_state().ports
        return ports.ui_url if ports else None
    if chosen := settings.get("PERDURE_UI_URL"):
        return chosen.rstrip("/")
    host = external_address(settings).partition(":")[0]
    return _CLOUD_UI if host.endswith(_CLOUD_HOSTS) else None


def workflow_url(settings: Settings, workflow_id: str) -> str | None:
    """A workflow's page in the Web UI, or None if no Web UI is known."""
    return _page(settings, "workflows", workflow_id)


def schedule_url(settings: Settings, schedule_id: str) -> str | None:
    return _page(settings, "schedules", schedule_id)


def _page(settings: Settings, section: str, name: str) -> str | None:
    if (base := ui_url(settings)) is None:
        return None
    space = _external_config(settings)["namespace"] if is_external(settings) else _NAMESPACE
    return f"{base}/namespaces/{quote(space, safe='')}/{section}/{quote(name, safe='')}"


def _external_config(settings: Settings) -> ClientConnectConfig:
    from temporalio.envconfig import ClientConfig

    given = variables(settings)
    try:
        config = ClientConfig.load_client_connect_config(
            # The default profile's API key must not go to whatever TEMPORAL_ADDRESS names.
            disable_file=not any(name in given for name in _FILE_VARIABLES),
            override_env_vars=given,
        )
    except (RuntimeError, OSError, ValueError) as error:
        raise PerdureError(f"Temporal's settings are wrong: {error}", _CHECK_VARIABLES) from error
    if "target_host" not in config:
        raise PerdureError("The Temporal profile has no address.", _CHECK_VARIABLES)
    config.setdefault("namespace", _NAMESPACE)
    return config


def _host_and_port(config: ClientConnectConfig) -> SplitResult:
    return urlsplit(f"//{config['target_host'].rpartition('://')[2]}")


def _proxy_for(settings: Settings, config: ClientConnectConfig) -> Proxy | None:
    """The proxy for reaching the cluster, if any. The SDK supports only HTTP proxies.

    A cluster without TLS, or with a private name, is taken to be local and gets no proxy.
    """
    from perdure.config import outbound
    from perdure.core import hosts

    parts = _host_and_port(config)
    name = parts.hostname or ""
    if not (config.get("tls") or config.get("api_key")) or hosts.Host(name).is_private:
        return None
    proxy = outbound.proxies(settings).for_host("https", name, parts.port or 443)
    return proxy if proxy and proxy.scheme == "http" else None


async def _connect_external(settings: Settings) -> Client:
    from temporalio.client import Client
    from temporalio.service import GrpcCompression, HttpConnectProxyConfig

    from perdure.config import outbound

    config, through, tunnel = _external_config(settings), "", None
    try:
        if proxy := _proxy_for(settings, config):
            through = f" through {proxy}"
            login = (proxy.user, proxy.password) if proxy.user else None
            tunnel = HttpConnectProxyConfig(proxy.address, login)
        is_here = _host_and_port(config).hostname in _THIS_MACHINE
        compression = GrpcCompression.NONE if is_here else GrpcCompression.GZIP
        with outbound.exported_for_libraries(settings):  # The SDK reads SSL_CERT_FILE.
            connecting = Client.connect(
                **config, http_connect_proxy_config=tunnel, grpc_compression=compression
            )
            return await asyncio.wait_for(connecting, _EXTERNAL_TIMEOUT)
    except (RuntimeError, ValueError, OSError) as error:
        reason = str(error).split("Stack backtrace")[0].strip() or "it did not answer."
        cause = f"Cannot reach Temporal at {config['target_host']}{through}: {reason}"
        raise PerdureError(cause, _CHECK_VARIABLES) from error
