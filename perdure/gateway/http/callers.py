"""Who is calling, and what their token lets them reach."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer

from perdure.client import Client
from perdure.client.access.tokens import TokenView
from perdure.core.access import TokenScope
from perdure.core.errors import NotFound
from perdure.core.ids import DEFAULT_PROFILE, ProfileId, RunId, SessionId
from perdure.gateway.http.errors import ApiError

_DOCUMENTED = HTTPBearer(auto_error=False, description="From `perdure tokens create`.")


@dataclass(frozen=True)
class ApiCaller:
    client: Client
    token: TokenView
    secret: str

    def may(self, access: TokenScope) -> bool:
        return access in self.token.scopes

    async def confirm(self) -> None:
        """Checks the token again during a long response. Raises ApiError if it has ended."""
        require_active(await self.client.tokens.identify(self.secret))

    def profiles(self) -> list[ProfileId]:
        return [name for name in self.client.settings.profiles() if self._allows_profile(name)]

    def under(self, profile: str | None) -> Client:
        name = profile or self.token.profile or DEFAULT_PROFILE
        if name not in (known := self.profiles()):
            fix = f"Use one of: {', '.join(known)}." if known else None
            raise NotFound(f"There is no profile `{name[:80]}`.", fix)
        return self.client.acting_as(self.token.principal, name)

    async def run(self, prefix: str, *, or_turn: bool = False) -> tuple[Client, RunId]:
        """With `or_turn`, a token that cannot read reaches the turns that it could have sent."""
        run_id, profile, session = await self.client.runs.locate(prefix)
        if or_turn and not (
            self.may(TokenScope.READ) or (session and self._allows_profile(profile))
        ):
            raise NotFound(f"There is no run `{prefix[:80]}`.", "See `perdure runs list`.")
        return self.client.acting_as(self.token.principal, profile), run_id

    async def session(self, prefix: str) -> tuple[Client, SessionId]:
        session_id, profile = await self.client.sessions.locate(prefix, self.token.profile)
        return self.client.acting_as(self.token.principal, profile), session_id

    def _allows_profile(self, profile: ProfileId) -> bool:
        return self.token.profile in (None, profile)


def require_active(token: TokenView | None) -> TokenView:
    if token is None or token.state != "active":
        raise unauthorized(f"This token is {token.state if token else 'not known'}.")
    return token


def unauthorized(cause: str) -> ApiError:
    fix = "Make one with `perdure tokens create`, and send it as `Authorization: Bearer TOKEN`."
    return ApiError(401, cause, fix, headers={"WWW-Authenticate": "Bearer"})


def _with(*enough: TokenScope) -> Any:
    async def caller(request: Request, _: Annotated[object, Security(_DOCUMENTED)]) -> ApiCaller:
        found: ApiCaller = request.state.caller
        if not any(map(found.may, enough)):
            fix = f"Make one with `perdure tokens create --scope {enough[0]}`."
            raise ApiError(403, f"This token lacks the scope `{enough[0]}`.", fix)
        return found

    return Depends(caller)


Reader = Annotated[ApiCaller, _with(TokenScope.READ)]
Runner = Annotated[ApiCaller, _with(TokenScope.RUN)]
ChatCaller = Annotated[ApiCaller, _with(TokenScope.CHAT)]
Decider = Annotated[ApiCaller, _with(TokenScope.DECIDE)]
Follower = Annotated[ApiCaller, _with(TokenScope.READ, TokenScope.CHAT)]
