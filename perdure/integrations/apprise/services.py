"""The services that apprise knows. Everything here blocks, as apprise is slow to import."""

from __future__ import annotations

import logging
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from perdure.core import optional_libraries
from perdure.core.errors import UsageError

if TYPE_CHECKING:
    from apprise import NotifyBase

SECONDS_TO_ANSWER = 20.0


def is_installed() -> bool:
    return find_spec("apprise") is not None


def require() -> None:
    if not is_installed():
        raise UsageError(
            "Delivery to an apprise URL needs the `notify` extra.",
            optional_libraries.note_missing("notify"),
        )
    # Its warnings quote URLs, tokens and topics.
    logging.getLogger("apprise").disabled = True


def schemes() -> list[str]:
    require()
    from apprise.manager_plugins import NotificationManager

    return list(NotificationManager().schemas())  # type: ignore[no-untyped-call]


def load(url: str) -> NotifyBase:
    """Makes the service for a URL, and sends nothing. Its UsageError never quotes the URL."""
    require()
    from apprise import Apprise, AppriseAsset

    asset = AppriseAsset(
        app_id="Perdure",
        app_desc="Perdure",
        app_url="",
        image_url_mask="",
        image_url_logo="",
        # A POST that is redirected becomes a GET, whose 200 would pass for a delivery.
        http_redirects=False,
    )
    service = None
    with suppress(ValueError):
        service = Apprise.instantiate(url, asset=asset)
    if service is None:
        raise UsageError(
            "apprise cannot use this URL: a part is missing or wrong, or it needs another package.",
            "`apprise --dry-run -vv -b test URL` says which.",
        )
    # After apprise's own four seconds, a service that is only slow would leave the send in doubt.
    if "rto=" not in url:
        service.socket_read_timeout = SECONDS_TO_ANSWER
    if "cto=" not in url:
        service.socket_connect_timeout = SECONDS_TO_ANSWER
    return service
