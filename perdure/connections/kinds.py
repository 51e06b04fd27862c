"""What an integration declares to add a kind of connection. It imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, field

MCP = "mcp"
"""The kind of a connection that is named after a configured MCP server."""
OAUTH = "oauth"
"""The kind of a connection to any OAuth 2 server, whose endpoints the person gives."""


@dataclass(frozen=True)
class OAuthSettings:
    """An OAuth 2 server, and Perdure's client there. The options of `connect` override a kind's."""

    issuer: str = ""
    """Where to discover the endpoints that are not stated."""
    authorization_url: str = ""
    token_url: str = ""
    device_url: str = ""
    """For the device flow, if the server has one that grants these scopes."""
    revocation_url: str = ""
    client_id: str = ""
    client_secret: str = field(default="", repr=False)
    basic_auth: bool = False
    """Whether the secret goes in an `Authorization` header, and not in the form."""
    scopes: tuple[str, ...] = ()
    parameters: Mapping[str, str] = field(default_factory=dict)
    """Added to the authorization link, such as `access_type: offline`."""
    hosts: tuple[str, ...] = ()
    """The only hosts that a request may carry the token to. With none, any host may get it."""
    redirect_uri: str = ""
    """By default `http://127.0.0.1:PORT/callback`. A loopback address without a port gets one."""


@dataclass(frozen=True)
class ConnectionKind:
    oauth: OAuthSettings = field(default_factory=OAuthSettings)
    flow: str = "perdure.connections.oauth:OAuthFlow"
    """A subclass of `Flow`, as `module:attribute`."""
    client_help: str = ""
    """A sentence on how to register a client, shown when `--client-id` is needed and missing."""
    needs_client_secret: bool = False
    after_sign_in: str = ""
    """As `module:attribute`. `perdure connect` calls it with its context, the name and the kind."""
    note: str = ""
    """What a person should know before they sign in."""
    forbidden: tuple[str, str] | None = None
    """Why the vendor allows no sign-in, and what to use instead. Such a kind is not listed."""
