"""The OAuth 2 device flow: the person types a short code on any device, and nothing comes back."""

import asyncio
import time
from collections.abc import Callable
from urllib.parse import urlencode

from authlib.oauth2.rfc6749.parameters import prepare_token_request
from authlib.oauth2.rfc8628 import DEVICE_CODE_GRANT_TYPE
from pydantic import BaseModel, Field, ValidationError

from perdure.connections import endpoints
from perdure.connections.connection import Connection
from perdure.connections.errors import NoDeviceFlow, TokenUnavailable
from perdure.connections.kinds import OAuthSettings
from perdure.connections.oauth import OAuthFlow
from perdure.core.errors import UsageError

_SLOWER_SECONDS = 5


class _Offer(BaseModel):
    device_code: str
    user_code: str
    verification_uri: str = ""
    verification_url: str = ""
    """Google's spelling."""
    expires_in: float = 900
    interval: float = Field(default=5, ge=0)


async def sign_in(
    flow: OAuthFlow, connection: Connection, oauth: OAuthSettings, show: Callable[[str, str], None]
) -> None:
    """Shows a page's address and a code, and stores the tokens once the person has agreed."""
    asking = urlencode({"scope": " ".join(oauth.scopes)} if oauth.scopes else {})
    try:
        offer = _Offer.model_validate(await endpoints.post(oauth, oauth.device_url, asking))
    except (endpoints.Refused, ValidationError) as error:
        why = f" ({error})" if isinstance(error, endpoints.Refused) else ""
        fix = "Allow the device flow for this client, or use `--flow link`."
        raise NoDeviceFlow(f"The server gave no code to sign in with{why}.", fix) from None
    endpoints.require_secure(link := offer.verification_uri or offer.verification_url)
    show(link, offer.user_code)
    form = prepare_token_request(DEVICE_CODE_GRANT_TYPE, device_code=offer.device_code)
    deadline, interval = time.monotonic() + offer.expires_in, max(offer.interval, 1)
    again = f"Run `perdure connect {connection.name}` again."
    while time.monotonic() < deadline:
        await asyncio.sleep(interval)
        try:
            return await flow.sign_in_with(connection, oauth, form)
        except TokenUnavailable:
            interval += _SLOWER_SECONDS
        except endpoints.Refused as error:
            if error.code not in ("authorization_pending", "slow_down"):
                raise UsageError(f"The server refused the sign-in ({error}).", again) from None
            interval += _SLOWER_SECONDS * (error.code == "slow_down")
    raise UsageError("The code has expired.", again)
