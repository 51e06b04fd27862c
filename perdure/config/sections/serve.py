"""The `serve` section."""

from typing import Annotated

from pydantic import Field

from perdure.config.sections.channels import Url
from perdure.core.fields import Many, PositiveCount, Section, Words


class ServeConfig(Section):
    port: Annotated[PositiveCount, Field(le=65535)] | None = None
    """Once it is stated, the background service answers HTTP too, and waits for the port if it is
    taken. Otherwise `perdure serve` uses 8420, or any free port if that is taken."""
    host: Words = "127.0.0.1"
    """The address to listen on. There is no TLS, so put a proxy in front of any but loopback."""
    public_url: Url | None = None
    """Under which a proxy offers it. Links use it, and requests may name its host."""
    contracts: Many[Words] = ()
    """Folders whose contracts every principal may start over HTTP or MCP, besides those that they
    have applied."""
    authors: Many[Words] = ()
    """Principals who may write contracts in the web app, and have any ready job in a chat. A
    contract can run any command, so this gives them all of the owner's power over the machine."""
    chat_users: Many[Words] = ()
    """Principals who may chat in the web app on your model's budget, with a guest's tools. The
    owner, authors and paired accounts need no entry."""
    requests_per_minute: PositiveCount = 600
    """For each token."""
