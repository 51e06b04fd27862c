"""The check that a server's certificate is trusted, and will be for some days more."""

_SECONDS = 15
_ATTEMPTS = 3


def certificate_lasts(host: str, days: int) -> bool | str:
    """`host` may have a port. The connection is direct, and does not go through a proxy."""
    import ssl
    from datetime import UTC, datetime, timedelta

    try:
        expires = datetime.fromtimestamp(_expiry(host), UTC)
    except ssl.SSLCertVerificationError as error:
        return f"The certificate of {host} is not trusted: {error.verify_message.rstrip('.')}."
    except OSError as error:
        return f"The certificate of {host} could not be read: {error.strerror or error}."
    left = expires - datetime.now(UTC)
    if left < timedelta(days=days):
        return f"The certificate of {host} expires on {expires:%Y-%m-%d}. Days left: {left.days}."
    return True


def _expiry(host: str) -> int:
    import socket
    import ssl
    import time

    from perdure.config import certificates
    from perdure.config.settings import Settings
    from perdure.core import hosts

    server, context, attempt = hosts.parse(host), certificates.context(Settings()), 1
    while True:
        try:
            with (
                socket.create_connection((server.name, server.port or 443), _SECONDS) as plain,
                context.wrap_socket(plain, server_hostname=server.name) as secured,
            ):
                return int(ssl.cert_time_to_seconds(str((secured.getpeercert() or {})["notAfter"])))
        except OSError as error:
            if attempt == _ATTEMPTS or isinstance(error, ssl.SSLCertVerificationError):
                raise
        time.sleep(attempt / 2)
        attempt += 1
