"""A workspace and a small web site, for the tests of sources and of verifiers."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from perdure.config.settings import Settings
from perdure.tools.base import ToolEnvironment


@pytest.fixture
def tool_env(tmp_path):
    (tmp_path / "work [1]").mkdir()
    settings = Settings({**os.environ, "PERDURE_HOME": str(tmp_path / "home")})
    (settings.folder() / ".env").write_text("SITE_PASS=open-sesame-42\nOPENAI_API_KEY=sk-own-key\n")
    return ToolEnvironment(settings, tmp_path / "work [1]", secret_names=("SITE_PASS",))


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages = {}
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def page(self, body=b"", status=200, headers=None, path="/page"):
        """A body of None never arrives."""
        self.pages[path] = status, headers or {}, body
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        status, headers, body = self.server.pages[self.path.partition("?")[0]]
        if body is None:
            self.server.closing.wait()
            return
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
