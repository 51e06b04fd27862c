"""The route on which webhooks arrive."""

import logging
from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Path, Request
from fastapi.responses import JSONResponse
from temporalio.service import RPCError

from perdure.client import Client
from perdure.client.schedules.webhooks import WebhookOutcome, WebhookReceipt, Webhooks
from perdure.core import signatures
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import OWNER, RunId

log = logging.getLogger(__name__)
router = APIRouter(tags=["webhooks"])

_CODES = {
    WebhookOutcome.STARTED: 202,
    WebhookOutcome.DUPLICATE: 200,
    WebhookOutcome.IGNORED: 200,
    WebhookOutcome.UNSIGNED: 401,
    WebhookOutcome.PAUSED: 409,
    WebhookOutcome.BUSY: 429,
}
_UNSIGNED = WebhookReceipt(
    WebhookOutcome.UNSIGNED, reason="Send `webhook-signature` or `X-Hub-Signature-256`."
)


@router.post(
    "/hooks/{address:path}",
    status_code=202,
    responses={code: {"model": WebhookReceipt} for code in _CODES.values()},
)
async def receive_webhook(
    address: Annotated[str, Path(description="`CONTRACT`, or `PRINCIPAL/CONTRACT`.")],
    request: Request,
    later: BackgroundTasks,
) -> JSONResponse:
    """Start a contract. The request is signed as GitHub or Standard Webhooks would sign it.

    The answer is 202 once the run is stored, 200 for a duplicate or a filtered event, 401 for a bad
    signature or address, 409 while the contract is paused, and 429 while 100 runs are open. Send
    the last two again later.
    """
    receipt = _UNSIGNED
    hooks, name = _addressed(request.app.state.client, address)
    if hooks and signatures.is_claimed(request.headers):
        receipt = await hooks.receive(name, request.headers, await request.body())
        if receipt.run:
            later.add_task(_start, hooks, receipt.run)
    headers = {"Retry-After": "60"} if receipt.status is WebhookOutcome.BUSY else None
    return JSONResponse(vars(receipt), _CODES[receipt.status], headers)


def _addressed(client: Client, address: str) -> tuple[Webhooks | None, str]:
    principal, _, name = address.removesuffix("/").rpartition("/")
    try:
        return Webhooks(client.acting_as(principal or OWNER)) if name.isprintable() else None, name
    except UsageError:
        return None, name


async def _start(hooks: Webhooks, run_id: RunId) -> None:
    try:
        await hooks.start(run_id)
    except (RPCError, PerdureError) as error:
        log.warning("Run %s is left for the janitor to start: %s", run_id, error)
