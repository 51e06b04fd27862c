"""A web site on loopback, a resolver that asks nobody, and the places that tools are called in."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.tools.base import Invocation, ToolEnvironment
from tests.support.user import REQUIRED


@dataclass(frozen=True)
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes


class Site(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.pages, self.seen, self.connections = {}, [], 0
        self.port = self.server_port
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def put(self, path, body="", kind="text/html; charset=utf-8", status=200, **headers):
        """A body of None never comes."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        body = body.encode() if isinstance(body, str) else body
        self.pages[path] = status, {"Content-Type": kind, **named}, body
        return self.url + path

    def redirect(self, path, to):
        return self.put(path, status=302, Location=to)

    def posts(self):
        return [seen.body.decode() for seen in self.seen if seen.method == "POST"]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.seen.append(Seen(self.command, self.path, headers, body))
        missing = 404, {"Content-Type": "text/plain"}, b"No such page."
        status, headers, body = self.server.pages.get(self.path.partition("?")[0], missing)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if body is None:
            self.server.closing.wait()
        else:
            self.wfile.write(body)

    do_POST = do_GET

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *args):
        pass


class Names:
    """A resolver."""

    def __init__(self, known):
        self.known, self.asked = known, []

    async def __call__(self, name):
        self.asked.append(name)
        if name not in self.known:
            raise socket.gaierror
        return self.known[name]


def place_in(folder, *sources, config="", env=None, **fields):
    """A contract's, if it has sources, and otherwise a session's. A string is a `host`."""
    settings = Settings({"PERDURE_HOME": str(folder / "home"), **(env or {})})
    (settings.folder() / "config.yaml").write_text(config)
    sources = [{"host": each} if isinstance(each, str) else each for each in sources]
    contract = Contract.model_validate(REQUIRED | {"name": "job", "sources": sources})
    fields = {"run_id": "run", "session_id": None if sources else "session"} | fields
    return ToolEnvironment(settings, folder, contract=contract, **fields)


async def use(tool, tool_env, **arguments):
    parsed = tool.parse(arguments)
    return await tool.run(
        Invocation(tool_env, parsed, prepared=await tool.prepare(Invocation(tool_env, parsed)))
    )
