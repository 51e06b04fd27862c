"""Says why a connection failed, from the chain of errors that a library raised."""

import socket
import ssl
from collections.abc import Iterator


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()  # An error that an SDK wrapped, and that was unwrapped again, is its own cause.
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__


def is_proxy_error(error: BaseException) -> bool:
    import httpx2

    return isinstance(error, httpx2.ProxyError)


def is_untrusted(error: BaseException) -> bool:
    return any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _causes(error))


def failure_reason(error: Exception) -> str:
    """Why a connection failed, in words."""
    if is_proxy_error(error):
        return str(error).rstrip(".")
    # A library may report a refused certificate as a broken connection.
    for cause in sorted(_causes(error), key=lambda c: not isinstance(c, ssl.SSLError)):
        match cause:
            case ssl.SSLCertVerificationError():
                return (
                    f"its certificate is not trusted ({cause.verify_message}). For an authority "
                    "of your own, run `perdure config set SSL_CERT_FILE FILE`"
                )
            case TimeoutError():
                return "it did not answer"
            case ssl.SSLError() if getattr(cause, "reason", None):
                return f"TLS failed ({cause.reason})"
            case socket.gaierror():
                return "its name was not found"
            case ConnectionRefusedError():
                return "the connection was refused"
            case ConnectionError():
                return "the connection broke"
    return str(error).rstrip(".")[:200] or "the connection broke"
