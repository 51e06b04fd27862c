"""A real PostgreSQL server on loopback."""

import os
import pwd
import secrets
import signal
import stat
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import platformdirs
import psycopg

from perdure.config.settings import Settings
from perdure.service import conda
from tests.support.ports import reserved_port
from tests.support.waiting import wait_for

PACKAGE = "postgresql ==18.6"
PASSWORD = "correct-horse-battery"

_OPTIONS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "jit": "off",
    # Defaults that a real server may have, and that Perdure must not depend on.
    "timezone": "Asia/Tokyo",
    "default_transaction_isolation": "repeatable read",
}


def folder():
    """PostgreSQL refuses to run as root, and `nobody` can seldom enter root's own cache."""
    cache = conda.cache_folder(Settings())
    if os.geteuid() == 0 and not all(map(_is_open_to_all, (cache, *cache.parents))):
        cache = platformdirs.site_cache_path("perdure")
    return cache / "peers"


def _is_open_to_all(path):
    return not path.exists() or path.stat().st_mode & stat.S_IXOTH


class Server:
    def __init__(self, port):
        self.port = port
        self.start = self.stop = None

    @contextmanager
    def stopped(self):
        self.stop()
        yield
        self.start()

    def url(self, database, user="perdure", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement, database="postgres"):
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def database(self, template="template1"):
        """Yields the name of a new database, by default an empty one."""
        name = f"test_{secrets.token_hex(6)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield name
        finally:
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def answers(self):
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def postgres_server():
    prefix = conda.prefix_of(PACKAGE, folder())
    assert (prefix / "bin" / "postgres").exists(), "Run ./scripts/test peers to install it."
    # Not under pytest's own folder, which only this user can enter.
    with tempfile.TemporaryDirectory(prefix="perdure-postgres-") as name:
        root = Path(name)
        options = {"cwd": root, "env": {"PATH": os.defpath}}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(root, nobody.pw_uid, nobody.pw_gid)
        _create_cluster(prefix, root, options)
        with _running(prefix, root, options) as server:
            yield server


def _create_cluster(prefix, root, options):
    password = root / "password"
    password.write_text(PASSWORD)
    password.chmod(0o644)
    flags = "--username=perdure --auth=scram-sha-256 --encoding=UTF8 --no-locale --no-sync"
    command = [prefix / "bin" / "initdb", *flags.split(), f"--pwfile={password}", "data"]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def _running(prefix, root, options):
    server = Server(reserved_port())
    with ExitStack() as stack:
        server.start = lambda: stack.enter_context(_process(server, prefix, root, options))
        server.stop = stack.close
        server.start()
        yield server


@contextmanager
def _process(server, prefix, root, options):
    settings = [f"--{name}={value}" for name, value in {**_OPTIONS, "port": server.port}.items()]
    command, log = [prefix / "bin" / "postgres", "-D", "data", *settings], root / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as process,
    ):
        try:
            wait_for(lambda: process.poll() is not None or server.answers())
            assert process.poll() is None, log.read_text(errors="replace")
            yield
        finally:
            process.send_signal(signal.SIGQUIT)
