"""The places that a result can be sent to."""

from perdure.channels.base import (
    Channel,
    MaybeDelivered,
    Notification,
    NotificationKind,
    Undelivered,
)
from perdure.channels.targets import (
    INBOX,
    OWN_SCHEMES,
    check_target,
    is_file,
    open_channel,
    require_set_up,
    shown,
)
from perdure.channels.webhook import ensure_webhook_secret
from perdure.registry.plugin import BuiltInPlugin

__all__ = [
    "INBOX",
    "Channel",
    "MaybeDelivered",
    "Notification",
    "NotificationKind",
    "Undelivered",
    "check_target",
    "ensure_webhook_secret",
    "is_file",
    "open_channel",
    "require_set_up",
    "shown",
]


def register(plugin: BuiltInPlugin) -> None:
    plugin.reserve("channel", *OWN_SCHEMES, "http", "https")
