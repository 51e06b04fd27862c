"""A program that calls the HTTP API."""

import json
from contextlib import contextmanager

import httpx2

from tests.support.images import plain, stored

PNG = stored(plain()).url


class Api(httpx2.Client):
    def __init__(self, url, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, timeout=60, verify=False)
        self.token = token

    def read(self, path, **params):
        return answer(self.get(f"/v1/{path}", params=params))

    def do(self, path, **body):
        return answer(self.post(f"/v1/{path}", json=body or None))

    @contextmanager
    def events(self, run, after=None):
        """Gives the id, the name and the data of each."""
        headers = {"Last-Event-ID": str(after)} if after else {}
        with self.stream("GET", f"/v1/runs/{run}/events", headers=headers) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            yield _events(response.iter_lines())

    def until(self, run, status):
        """What the stream says once the run is `waiting`, or has ended so."""
        with self.events(run) as events:
            for _, name, data in events:
                if name == "end" or (name == "status" and data["status"] == status):
                    assert data["status"] == status, data
                    return data
        raise AssertionError("The stream stopped early.")


def answer(response):
    assert response.is_success, response.text
    return response.json()


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def _events(lines):
    fields = {}
    for line in lines:
        if line:
            name, _, fields[name] = line.partition(": ")
        elif "data" in fields:
            yield fields.get("id"), fields["event"], json.loads(fields["data"])
            fields = {}
