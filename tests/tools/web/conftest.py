import socket

import pytest

from tests.tools.web.site import Site


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def dialled(site, monkeypatch):
    """Every attempt to connect. Only those to `site` go through, whatever the guard does."""
    attempts, connect = [], socket.socket.connect

    def watched(sock, address):
        attempts.append(address[:2])
        if address[:2] != ("127.0.0.1", site.port):
            raise ConnectionRefusedError
        return connect(sock, address)

    monkeypatch.setattr(socket.socket, "connect", watched)
    return attempts
