import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.imap_server import ImapServer


class Job:
    """A job that `perdure new` has written."""

    def __init__(self, user, template, *options, **answers):
        pairs = [f"--input={name}={value}" for name, value in answers.items()]
        self.user, self.path = user, user.json("new", template, *options, *pairs)["file"]
        assert options or user.json("validate", self.path)[0]["warnings"] == []

    def run(self, *replies, judge="PASS", code=0):
        self.user.model.script(*replies, judge=judge)
        return self.user.json("run", self.path, code=code)

    def fails(self, *replies, **options):
        """Returns the reason."""
        return self.run(*replies, **options, code=1)["reason"]

    def told(self):
        """What the model, and not the judge, was last told."""
        return [request for request in self.user.model.requests if not request.is_judge][-1].text


@pytest.fixture
def new(user):
    return lambda template, *options, **answers: Job(user, template, *options, **answers)


@pytest.fixture
def free(user, new):
    """Like `new`, for a person who has no model."""
    user.env = dict(user.home.env)
    return new


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        planned = self.server.faults.pop(0) if self.server.faults else None
        kind, text = self.server.pages.get(self.path.partition("?")[0], (None, ""))
        self.send_response(planned or (200 if kind else 404))
        self.send_header("Content-Type", f"{kind or 'text/plain'}; charset=utf-8")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.pages, self.requests = {}, []
        self.faults = []
        """The statuses of the next answers."""

    def page(self, path, body):
        self.pages[path] = "text/html", f"<html><body>{body}</body></html>"

    def data(self, path, value):
        self.pages[path] = "application/json", json.dumps(value)

    def feed(self, path, *titles):
        items = "".join(
            f"<item><title>{t}</title><link>{self.url}/{t}</link></item>" for t in titles
        )
        self.pages[path] = "text/xml", f'<rss version="2.0"><channel>{items}</channel></rss>'

    @contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        with self:
            yield self
            self.shutdown()


@pytest.fixture
def site():
    with Site().serving() as server:
        yield server


@pytest.fixture
def imap():
    with ImapServer() as server:
        yield server
