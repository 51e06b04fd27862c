"""A real sshd on loopback, with keys and a config of its own."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from perdure.config.settings import Settings
from perdure.service import conda
from tests.support.ports import reserved_port
from tests.support.waiting import wait_for

PACKAGE = "openssh ==10.5p1"


def folder():
    return conda.cache_folder(Settings()) / "peers"


class Server:
    def __init__(self, root, port):
        self.root, self.port, self.process = root, port, None

    def backend(self, folder, **more):
        """An entry of `backends`."""
        reach = {"host": "127.0.0.1", "port": self.port, "user": "tester"}
        files = {"key": str(self.root / "client"), "config": str(self.root / "ssh_config")}
        return {"type": "ssh", "folder": str(folder), **reach, **files, **more}

    def drop_connections(self):
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if child.name() == "sshd-session":
                    child.kill()

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


@contextmanager
def ssh_server(root):
    programs = conda.prefix_of(PACKAGE, folder()) / "bin"
    assert (programs / "sshd").exists(), "Run ./scripts/test peers to install it."
    for key in ("host", "client"):
        make = [programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / key]
        subprocess.run(make, check=True)
    server = Server(root, reserved_port())
    host_key = (root / "host.pub").read_text()
    (root / "known_hosts").write_text(f"[127.0.0.1]:{server.port} {host_key}")
    (root / "ssh_config").write_text(
        f"UserKnownHostsFile {root}/known_hosts\nGlobalKnownHostsFile none\n"
        "IdentitiesOnly yes\nIdentityAgent none\nKexAlgorithms curve25519-sha256\n"
    )
    (root / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{server.port}\nHostKey {root}/host\nPidFile none\n"
        f"AuthorizedKeysFile {root}/client.pub\nStrictModes no\nPermitUserRC no\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\nPerSourcePenalties no\n"
        f"SetEnv PATH={Path(sys.executable).parent}:{os.defpath}\n"
    )
    command = [*_as_tester(root), programs / "sshd", "-De", "-f", root / "sshd_config"]
    log = root / "log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server.process,
    ):
        try:
            wait_for(lambda: server.process.poll() is not None or server.answers())
            assert server.process.poll() is None, log.read_text()
            yield server
        finally:
            server.process.terminate()


def _as_tester(root):
    """An account that only this server sees. As root, sshd would need one added to the system."""
    (root / "passwd").write_text(f"tester:*:4242:4242::{root}:/bin/sh\n")
    account = ["--unshare-user", "--uid", "4242", "--gid", "4242"]
    mounts = ["--dev-bind", "/", "/", "--ro-bind", root / "passwd", "/etc/passwd"]
    return ["bwrap", "--die-with-parent", *account, *mounts]
