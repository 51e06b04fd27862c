"""What Perdure needs of a Temporal namespace: its search attributes, and a retention."""

from __future__ import annotations

import asyncio
from datetime import timedelta
from typing import TYPE_CHECKING

from perdure.core.visibility import SEARCH_ATTRIBUTES

if TYPE_CHECKING:
    from temporalio.client import Client

RETENTION = timedelta(days=7)
"""The retention until a worker sets it to `retention.histories`, which has the same default."""

_CALL_TIMEOUT = timedelta(seconds=10)


async def prepare(client: Client) -> None:
    """Sets up the embedded server's namespace. Safe to repeat."""
    if await retention(client) < RETENTION:
        await set_retention(client, RETENTION)
    await register_attributes(client)
    await wait_for_attributes(client)


async def retention(client: Client) -> timedelta:
    from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest

    request = DescribeNamespaceRequest(namespace=client.namespace)
    found = await client.workflow_service.describe_namespace(request)
    return found.config.workflow_execution_retention_ttl.ToTimedelta()


async def set_retention(client: Client, age: timedelta) -> None:
    """Sets the retention for workflows that end from now on. Closed ones keep their expiry."""
    from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest

    update = UpdateNamespaceRequest(namespace=client.namespace)
    update.config.workflow_execution_retention_ttl.FromTimedelta(age)
    await client.workflow_service.update_namespace(update)


async def wait_for_attributes(client: Client) -> None:
    # The server sees a change to a namespace only when it next refreshes its cache.
    while not await attributes_usable(client):
        await asyncio.sleep(0.1)


async def register_attributes(client: Client) -> None:
    from temporalio.api.enums.v1 import IndexedValueType
    from temporalio.api.operatorservice.v1 import (
        AddSearchAttributesRequest,
        ListSearchAttributesRequest,
    )

    operator = client.operator_service
    known = await operator.list_search_attributes(
        ListSearchAttributesRequest(namespace=client.namespace), timeout=_CALL_TIMEOUT
    )
    missing = {
        name: IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD
        for name in SEARCH_ATTRIBUTES
        if name not in known.custom_attributes
    }
    if missing:
        await operator.add_search_attributes(
            AddSearchAttributesRequest(namespace=client.namespace, search_attributes=missing),
            timeout=_CALL_TIMEOUT,
        )


async def attributes_usable(client: Client) -> bool:
    """Whether the search attributes exist.

    It tries a query, as the operator API may be restricted.
    """
    from temporalio.service import RPCError

    query = " AND ".join(f"{name} = 'none'" for name in SEARCH_ATTRIBUTES)
    try:
        await client.count_workflows(query, rpc_timeout=_CALL_TIMEOUT)
    except RPCError:
        return False
    return True
