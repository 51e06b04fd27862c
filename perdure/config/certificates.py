"""The certificate authorities that are trusted: the system's, and those that `.env` names."""

import os
import re
import ssl
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from perdure.config.settings import CERTIFICATE_VARIABLES, Settings
from perdure.core.ids import derived_id
from perdure.core.text import write_text

LARGEST_FILE = 5 * 2**20

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


class CertificateFileError(OSError):
    pass


def context(settings: Settings) -> ssl.SSLContext:
    """The SSL context, cached while the files stay the same.

    This does blocking I/O, and raises CertificateFileError.
    """
    exported = (os.environ.get(name) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    return _context(_added(settings), *exported)


def variables(settings: Settings) -> dict[str, str]:
    """Certificate variables for a child process.

    They name a full bundle, as most trust no other.
    """
    if not (added := _added(settings)):
        return {}
    import certifi

    system = settings.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile
    text = read("SSL_CERT_FILE", Path(system or certifi.where())) + added
    bundle = settings.folder("service") / f"certificates-{derived_id(text)[:12]}.pem"
    if not bundle.exists():
        write_text(bundle, text)
    folder = settings.environ.get("SSL_CERT_DIR") or ssl.get_default_verify_paths().openssl_capath
    return dict.fromkeys(CERTIFICATE_VARIABLES, str(bundle)) | {"SSL_CERT_DIR": folder}


def read(variable: str, path: Path) -> str:
    """The certificates of a file or a folder as PEM, without any key that lies beside them."""
    try:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        found = "".join(_certificates(file, *_version(file)) for file in files if file.is_file())
        path.stat()
    except OSError as error:
        raise CertificateFileError(f"{variable} names {path}: {error.strerror}") from None
    if not found:
        raise CertificateFileError(f"{variable} names {path}, which holds no certificate")
    return found


def _added(settings: Settings) -> str:
    stored = settings.dotenv()
    named = ((name, stored[name]) for name in CERTIFICATE_VARIABLES if name in stored)
    return "".join(read(name, settings.home / Path(path).expanduser()) for name, path in named)


def _version(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


@lru_cache(maxsize=512)
def _certificates(file: Path, *_version: int) -> str:
    with file.open("rb") as opened:
        return "".join(_valid(opened.read(LARGEST_FILE)))


def _valid(data: bytes) -> Iterator[str]:
    """Yields the valid certificates as PEM. DER is accepted too, as Windows and macOS export it."""
    blocks = [f"{block.decode()}\n" for block in _PEM.findall(data)]
    for block in blocks or [ssl.DER_cert_to_PEM_cert(data)]:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=block)
        except ssl.SSLError:
            continue
        yield block


@lru_cache(maxsize=4)
def _context(added: str, file: str | None, folder: str | None) -> ssl.SSLContext:
    import httpx2

    try:
        made = httpx2.create_ssl_context()
    except OSError:
        cause = f"SSL_CERT_FILE in the environment names {file}, which cannot be read as PEM"
        raise CertificateFileError(cause) from None
    if added:
        made.load_verify_locations(cadata=added)
    return made
