"""The real HTTP app, served by uvicorn on loopback from a thread of this process."""

import socket
import threading
from contextlib import contextmanager

import pytest

from perdure.client import Client
from perdure.config.settings import Settings
from tests.support.waiting import wait_for


class Served:
    def __init__(self, app, url):
        self.app = app
        self.url = url
        self.client = app.state.client


@contextmanager
def serving(env):
    """One life of a server on the home that `env` names. Enter it again for a restart."""
    import uvicorn

    from perdure.gateway.http.app import create_app

    app = create_app(Client.in_service(Settings(env)))
    config = uvicorn.Config(
        app, log_config=None, proxy_headers=False, ws="none", timeout_graceful_shutdown=1
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        served = Served(app, f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_for(lambda: server.started or not thread.is_alive())
            assert server.started
            yield served
        finally:
            server.should_exit = True
            thread.join(30)
            served.client.store.close()


@pytest.fixture
def served(user):
    """A server on the user's home, with the user's model."""
    with serving(user.env) as running:
        yield running
