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
    check_target,
    is_file,
    open_channel,
    require_set_up,
    shown,
)
from perdure.channels.webhook import ensure_webhook_secret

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
