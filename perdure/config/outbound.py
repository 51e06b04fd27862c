"""The home's proxies and certificates, for this process's connections and for other programs.

They are read at each use, so that `perdure config set` takes effect at once.
"""

import os
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from perdure.config import certificates
from perdure.config.proxies import VARIABLE, Proxies
from perdure.config.settings import Settings

AWS_SIGN_IN = (
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"),
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
)
"""boto3 reads these by itself."""


class _Exported:
    """What `exported_for_libraries` has replaced in `os.environ`, and for how many callers."""

    lock = threading.Lock()
    users = 0
    replaced: dict[str, str | None] = {}  # noqa: RUF012


def proxies(settings: Settings | None = None) -> Proxies:
    settings = settings or Settings()
    return Proxies(settings.environ, settings.dotenv())


def ssl_context(settings: Settings | None = None) -> ssl.SSLContext:
    """The home's SSL context. The first call does blocking I/O. Raises OSError."""
    return certificates.context(settings or Settings())


def variables(settings: Settings, *, passwords: bool = False) -> dict[str, str]:
    """Proxy and certificate variables for a child process.

    Without `passwords`, a proxy that has one is left out.
    """
    found = proxies(settings).variables()
    with suppress(OSError):  # A program that makes no connection must still start.
        found |= certificates.variables(settings)
    return {
        name: value
        for name, value in found.items()
        if passwords or not (VARIABLE.fullmatch(name) and "@" in value)
    }


@contextmanager
def exported_for_libraries(
    settings: Settings | None = None, overrides: Mapping[str, str] = {}
) -> Iterator[None]:
    """Exports the variables for a library that reads only `os.environ`. Uses may overlap."""
    with _Exported.lock:
        if not _Exported.users:
            settings = settings or Settings()
            wanted = {name: value for name in AWS_SIGN_IN if (value := settings.get(name))}
            wanted |= variables(settings, passwords=True) | dict(overrides)
            _Exported.replaced = {name: os.environ.get(name) for name in wanted}
            os.environ.update(wanted)
        _Exported.users += 1
    try:
        yield
    finally:
        with _Exported.lock:
            _Exported.users -= 1
            for name, value in () if _Exported.users else _Exported.replaced.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
