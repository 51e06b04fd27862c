"""The pages of the menu, where people see, correct and revoke what Perdure keeps for them."""

from fastapi import APIRouter

from perdure.gateway.web.account import connections, grants, memory, skills

router = APIRouter()
for _part in (memory, skills, connections, grants):
    router.include_router(_part.router)
