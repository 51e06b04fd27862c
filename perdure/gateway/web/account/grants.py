"""Which tools each job may use."""

from fastapi import APIRouter, Request, Response

from perdure.client.runs.views import GrantView
from perdure.gateway.web import paging
from perdure.gateway.web.access import PageRoute, SignedIn
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)


@router.get("/grants")
async def list_grants(request: Request, visitor: SignedIn) -> Response:
    grants, contract = visitor.client.grants, request.query_params.get("job")
    found = await grants.in_force()
    standing = [grant for grant in found if grant.covers]
    jobs: dict[str, list[GrantView]] = {}
    for grant in found:
        if not grant.covers:
            jobs.setdefault(grant.contract or "", []).append(grant)
    return page(
        request,
        "account/grants",
        standing=paging.page_of(request, "standing", standing),
        jobs=paging.page_of(request, "jobs", list(jobs.items())),
        opened=contract,
        may_restore=grants.may_restore,
    )


@router.post("/grants/{grant}")
async def change_grant(request: Request, visitor: SignedIn, grant: str) -> Response:
    grants, asked = visitor.client.grants, visitor.action("revoke", "restore")
    seen = await (grants.withdraw(grant) if asked == "revoke" else grants.restore(grant))
    if seen.covers:
        return go_to(request, "grants", did="asks-again")
    did = "revoked" if asked == "revoke" else "granted"
    shown = f"jobs={request.query_params.get('jobs', '1')}&job={seen.contract or ''}"
    return go_to(request, f"grants?{shown}", did=did)
