"""A real CalDAV server on loopback, with one account."""

from contextlib import contextmanager

from tests.peers import venvs
from tests.support.ports import reserved_port

PACKAGE = "radicale==3.9.4"
USER = "ann@people.test"


@contextmanager
def serving(folder, password):
    """Yields its host and port."""
    (folder / "users").write_text(f"{USER}:{password}\n")
    port = reserved_port()
    arguments = [
        *("-m", "radicale", "--config", "", "--server-hosts", f"127.0.0.1:{port}"),
        *("--storage-filesystem-folder", "data", "--auth-type", "htpasswd", "--auth-delay", "0"),
        *("--auth-htpasswd-filename", "users", "--auth-htpasswd-encryption", "plain"),
    ]
    with venvs.serving(PACKAGE, arguments, folder, port):
        yield f"127.0.0.1:{port}"
