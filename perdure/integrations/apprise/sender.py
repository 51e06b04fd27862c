"""The subprocess that sends one notification. It reads a job as JSON, and prints the outcome."""

import json
import signal
import sys
from contextlib import redirect_stdout, suppress

from apprise import NotifyBase, NotifyType, OverflowMode

from perdure.channels.base import MaybeDelivered, Notification, NotificationKind, Undelivered
from perdure.core.errors import UsageError
from perdure.integrations.apprise import services
from perdure.integrations.apprise.parts import markup_of, parts_of
from perdure.integrations.apprise.send_outcome import AbortSend, SendObserver

_TYPES = {
    NotificationKind.REPORT: NotifyType.INFO,
    NotificationKind.RECOVERED: NotifyType.SUCCESS,
    NotificationKind.FAILED: NotifyType.FAILURE,
}


def deliver(notification: Notification, service: NotifyBase) -> int:
    """Sends with blocking I/O, and returns the number of messages.

    Raises Undelivered or MaybeDelivered.
    """
    parts = parts_of(notification, service)
    observer = SendObserver()
    sent = 0
    # A plugin's own exception may quote the URL.
    with observer.watching(), suppress(AbortSend, Exception):
        # This calls the plugin directly, to skip the layer that acts on `?retry=` and `?optional=`.
        while sent < len(parts) and service.notify(
            title=parts[sent].title,
            body=parts[sent].text,
            body_format=markup_of(service),
            body_passthrough=False,
            notify_type=_TYPES.get(notification.kind, NotifyType.WARNING),
            overflow=OverflowMode.UPSTREAM,
        ):
            sent += 1
    if sent == len(parts):
        return sent
    if sent:
        raise MaybeDelivered(f"Only {sent} of {len(parts)} parts are known to have arrived.")
    raise observer.failure()


def main() -> None:
    job = json.load(sys.stdin)
    signal.alarm(job["seconds"])  # It must end even if its worker is killed.
    notification = Notification(
        **{**job["letter"], "kind": NotificationKind(job["letter"]["kind"])}
    )
    outcome: dict[str, object]
    try:
        with redirect_stdout(sys.stderr):
            outcome = {"parts": deliver(notification, services.load(job["url"]))}
    except UsageError as error:
        outcome = {"undelivered": str(error), "passing": False}
    except Undelivered as error:
        outcome = {"undelivered": error.message, "passing": error.passing}
    except MaybeDelivered as error:
        outcome = {"maybe": str(error)}
    json.dump(outcome, sys.stdout)


if __name__ == "__main__":
    main()
