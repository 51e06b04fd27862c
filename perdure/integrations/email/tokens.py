"""The access tokens with which an account logs in, in place of a password."""

import asyncio
from contextlib import closing

from perdure.channels.base import Undelivered
from perdure.channels.chat.base import ConnectionLapsed
from perdure.config.settings import Settings
from perdure.connections.connection import Connection
from perdure.connections.errors import SignInNeeded, TokenUnavailable, TokenWithheld
from perdure.core.errors import PerdureError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.store.database import Store, StoreUnavailable


async def token_for(connection: Connection, host: str, port: int, rejected: str | None) -> str:
    """Raises Undelivered, or SignInNeeded."""
    try:
        await connection.require_host(host, port)
    except TokenWithheld as error:
        raise Undelivered(str(error)) from None
    try:
        return await connection.access_token(rejected)
    except TokenUnavailable as error:
        raise Undelivered(str(error), passing=True) from None


async def channel_token(
    settings: Settings, name: str, host: str, port: int, rejected: str | None
) -> str:
    """From a connection of the owner. It raises only Undelivered, as an adapter must."""
    home = settings.for_profile(DEFAULT_PROFILE)
    try:
        with closing(await asyncio.to_thread(Store.open, home)) as store:
            return await token_for(Connection(home, store, OWNER, name), host, port, rejected)
    except SignInNeeded as error:
        raise ConnectionLapsed(error) from None
    except PerdureError as error:
        raise Undelivered(str(error), isinstance(error, StoreUnavailable)) from None
