"""The embedded Temporal server and the background worker: fetch, start, watch, stop.

The supervisor imports this package and stays in memory, so these modules import Temporal,
pydantic and rattler only inside the functions that use them.
"""

from perdure.service.conda import OnProgress
from perdure.service.lifecycle import ensure, starts_by_itself, stop
from perdure.service.login import starts_at_login
from perdure.service.status_report import ServiceStatus, gateway_url, status
from perdure.service.supervisor.readiness import gateway_presence, gateway_renewal, worker_presence
from perdure.service.temporal.cluster import (
    connect,
    has_search_attributes,
    is_external,
    schedule_url,
    workflow_url,
)
from perdure.service.variables import share

__all__ = [
    "OnProgress",
    "ServiceStatus",
    "connect",
    "ensure",
    "gateway_presence",
    "gateway_renewal",
    "gateway_url",
    "has_search_attributes",
    "is_external",
    "schedule_url",
    "share",
    "starts_at_login",
    "starts_by_itself",
    "status",
    "stop",
    "worker_presence",
    "workflow_url",
]
