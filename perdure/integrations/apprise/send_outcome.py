"""Works out whether a failed send arrived, by watching apprise's HTTP and SMTP traffic."""

import os
import smtplib
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError, ProxyError, SSLError

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.config import proxies


class AbortSend(BaseException):
    """Ends a send from inside a plugin, some of which would try again by themselves."""


class SendObserver:
    def __init__(self) -> None:
        self._taken = False
        """The service took something that may have been a message."""
        self._unanswered = False
        self._connected = False
        self._refusal: Undelivered | None = None

    def failure(self) -> Undelivered | MaybeDelivered:
        """The error for a failed send. It holds nothing of the URL or of the service's answer."""
        if self._unanswered:
            why = f" {self._refusal.message}" if self._refusal else ""
            return MaybeDelivered(f"The message was sent, and the service did not confirm it.{why}")
        if self._taken:
            why = self._refusal.message if self._refusal else "apprise reports a failure."
            return MaybeDelivered(f"Some of it may have arrived. {why}")
        if self._refusal:
            return self._refusal
        if self._connected:
            return MaybeDelivered("apprise reports a failure, and not how far it got.")
        return Undelivered("apprise sent nothing. Check the URL's host and recipient.")

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Observes sends within the block, by patching classes for the whole process."""
        with ExitStack() as stack:
            stack.enter_context(_wrapped(HTTPAdapter, "send", self._http))
            stack.enter_context(_wrapped(smtplib.SMTP, "connect", self._smtp_connect))
            stack.enter_context(_wrapped(smtplib.SMTP, "getreply", self._smtp_reply))
            stack.enter_context(_wrapped(smtplib.SMTP, "data", self._smtp_data))
            stack.enter_context(_wrapped(socket.socket, "connect", self._connect))
            yield

    def _http(self, send: Any, adapter: Any, request: Any, **options: Any) -> Any:
        is_write = request.method not in ("GET", "HEAD") or "?" in request.url
        try:
            proxy = proxies.Proxies(os.environ).for_url(request.url)
        except proxies.ProxyError as error:
            self._refusal = Undelivered(f"{error}.")
            raise AbortSend from None
        options["proxies"] = {"all": proxy.url} if proxy else {}
        request.headers.pop("Proxy-Authorization", None)  # The adapter adds the right one.
        try:
            response = send(adapter, request, **options)
            status, _ = response.status_code, response.content
        except requests.RequestException as error:
            self._refusal = _never_sent(error, proxy)
            self._unanswered = self._refusal is None
            raise AbortSend from None
        if status < 300 and not _says_not_ok(response):
            self._taken = self._taken or is_write
            return response
        passing = status in (408, 429) or status >= 500
        answer = f"answered with {status}" if status >= 300 else "refused the message"
        is_the_proxys = proxy and request.url.startswith("http:") and status in (407, 502, 504)
        who = f"The service, or {proxy}," if is_the_proxys else "The service"
        self._refusal = Undelivered(f"{who} {answer}.", passing)
        self._unanswered = status >= 500 and is_write
        if passing:
            raise AbortSend
        return response  # A plugin may expect it, as when it looks for a room before making one.

    def _smtp_connect(self, connect: Any, *arguments: Any, **options: Any) -> Any:
        self._refusal = Undelivered("No mail session could be set up.", passing=True)
        return connect(*arguments, **options)

    def _smtp_reply(self, getreply: Any, client: Any) -> Any:
        code, text = getreply(client)
        if code >= 400:
            self._refusal = Undelivered(f"The mail server answered with {code}.", code < 500)
        return code, text

    def _smtp_data(self, data: Any, *arguments: Any) -> Any:
        try:
            code, text = data(*arguments)
        except smtplib.SMTPDataError:  # Refused before the message went out.
            raise
        except OSError:
            self._unanswered, self._refusal = True, None
            raise AbortSend from None
        self._taken = self._taken or code < 400
        return code, text

    def _connect(self, connect: Any, *arguments: Any) -> None:
        try:
            connect(*arguments)
        except BlockingIOError:  # It goes on in the background.
            self._connected = True
            raise
        self._connected = True


@contextmanager
def _wrapped(owner: type, name: str, wrapper: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options))
    try:
        yield
    finally:
        setattr(owner, name, original)


def _never_sent(
    error: requests.RequestException, proxy: proxies.Proxy | None
) -> Undelivered | None:
    reason = getattr(error.args[0], "reason", None) if error.args else None
    # A refused connection and an unknown name are kinds of ConnectTimeoutError.
    if isinstance(reason, ConnectTimeoutError | ProxyError):
        why = f": {proxy.failure('it gave no connection')}" if proxy else ""
        return Undelivered(f"Could not connect to the service{why}.", passing=True)
    if isinstance(reason, SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(reason):
        return Undelivered("The service's certificate is not trusted.")
    return None


def _says_not_ok(response: requests.Response) -> bool:
    """Whether the body reports a failure, as Slack's does with status 200."""
    with suppress(ValueError, AttributeError):
        return response.json().get("ok") is False
    return False
