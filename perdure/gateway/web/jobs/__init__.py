"""The pages of jobs: how they are doing, making one, and editing one."""

from fastapi import APIRouter

from perdure.gateway.web.jobs import catalog, editor, overview

router = APIRouter()
for _part in (overview, catalog, editor):
    router.include_router(_part.router)
