"""What the pages of memory and of skills share: the profile, and the agent's waiting changes."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from perdure.client import Client
from perdure.client.sessions import web_user
from perdure.core.errors import NotFound
from perdure.core.ids import DEFAULT_PROFILE, ProfileId
from perdure.core.states import ApprovalState
from perdure.gateway.web import paging
from perdure.gateway.web.access import SignedIn
from perdure.gateway.web.cards import ApprovalCard


@dataclass(frozen=True)
class ProfileScope:
    client: Client
    profiles: list[ProfileId]
    """Those that the visitor may choose among."""

    @property
    def query(self) -> str:
        """The end of an address that stays in this profile."""
        profile = self.client.settings.profile
        return "" if profile == DEFAULT_PROFILE else f"?profile={profile}"

    async def waiting(self, request: Request, tool: str) -> paging.Page[ApprovalCard]:
        """The calls of a tool that wait for this person's approval."""
        cards = (ApprovalCard(a) for a in await self.client.approvals.pending() if a.tool == tool)
        own = [c for c in cards if c.approval.may_answer and c.state is ApprovalState.PENDING]
        return paging.page_of(request, "asks", own)


async def _scope_of(request: Request, visitor: SignedIn) -> ProfileScope:
    client = visitor.client
    profiles = await web_user.profiles(client)
    usual = DEFAULT_PROFILE if DEFAULT_PROFILE in profiles else profiles[0]
    if (asked := request.query_params.get("profile", usual)) not in profiles:
        raise NotFound("There is no such profile.")
    return ProfileScope(client.acting_as(client.principal, asked), profiles)


InProfile = Annotated[ProfileScope, Depends(_scope_of)]
