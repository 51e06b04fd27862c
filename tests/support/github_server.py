"""A loopback stand-in for one repository on GitHub, written from GitHub's documentation.

with GitHubServer() as github:
    number = github.add_issue("It crashes", labels=["bug"])["number"]
    github.fail("POST", "comments", 502, after_doing_it=True)
    # In a contract: {plugin: github-comment, options: github.options}
    # with GITHUB_TOKEN set to github.token.

It has issues, labels, comments, pull requests, releases, git over HTTP, and the device flow. Like
GitHub it answers 404 to a request with no token, and ignores `Idempotency-Key`.
`tests/peers/test_github.py` holds its answers to GitHub's OpenAPI description.
"""

import base64
import json
import os
import re
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support import github_objects as objects
from tests.support.model_replies import Gate
from tests.support.socket_server import Accepting

LONGEST_BODY = 65_536
_DOCS = "https://docs.github.com/rest"


@dataclass
class Exchange:
    method: str
    path: str
    """Without the query, and without the `/api/v3` of GitHub Enterprise Server."""
    query: dict
    headers: dict
    """With names in lower case."""
    body: bytes
    status: int = 200
    answer: object = None
    answer_headers: dict = field(default_factory=dict)
    is_planned_fault: bool = False

    @property
    def json(self):
        return json.loads(self.body) if self.body else None


@dataclass(frozen=True)
class _Fault:
    method: str
    ending: str
    status: int | None
    after_doing_it: bool
    gate: Gate | None = None


class _Refusal(Exception):
    def __init__(self, status, message, **more):
        self.status = status
        self.answer = {"message": message, "documentation_url": _DOCS, **more}


def _invalid(resource, code, **more):
    return _Refusal(422, "Validation Failed", errors=[{"resource": resource, "code": code, **more}])


class GitHubServer:
    repo = "acme/shop"
    token = "stand-in-token-for-github"
    client_id = "stand-in-client"

    def __init__(self):
        self.issues, self.comments, self.releases = {}, {}, []
        """Issues, with pull requests among them, by number. Comments by id."""
        self.requests = []
        self.remaining = 5000
        """Requests that the rate limit still allows."""
        self.largest_page = 100
        self.device_is_approved = False
        self._pulls, self._labels, self._faults, self._gates = {}, {}, [], []
        self._ids, self._seconds, self._lock = count(101), count(), threading.RLock()
        self._began = datetime.now(UTC) - timedelta(hours=1)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.base = f"{self.url}/repos/{self.repo}"
        self.options = {"repo": self.repo, "api": self.url}

    def __enter__(self):
        self._folder = TemporaryDirectory()
        self._git_dir = f"{self._folder.name}/{self.repo}.git"
        self._accepting = Accepting(self._server)
        return self

    def __exit__(self, *error):
        for gate in self._gates:
            gate.release()
        self._accepting.stop()
        self._server.server_close()
        self._folder.cleanup()

    # What people do on GitHub, and what a test looks at.

    def add_issue(self, title, body=None, *, labels=(), by="ann"):
        number, author = len(self.issues) + 1, objects.user(self.url, by)
        self.issues[number] = objects.issue(self.base, number, title, body, author, self._now())
        self.add_labels(number, *labels)
        return self.issues[number]

    def add_labels(self, number, *names):
        labels = self.issues[number]["labels"]
        for name in names:  # Case is ignored, and an unknown label is made.
            label = self._labels.setdefault(name.lower(), objects.label(self.base, name))
            labels += [label] * (label not in labels)
        return labels

    def add_comment(self, number, body, *, by="ann"):
        issue, author, new = self.issues[number], objects.user(self.url, by), next(self._ids)
        issue.update(comments=issue["comments"] + 1, updated_at=(now := self._now()))
        self.comments[new] = objects.comment(self.base, new, issue["url"], body, author, now)
        return self.comments[new]

    def add_pull(self, title, body=None, *, head="topic", base="main", draft=False, by="ann"):
        issue = self.add_issue(title, body, by=by)
        url = f"{self.base}/pulls/{issue['number']}"
        links = dict.fromkeys(["url", "html_url", "diff_url", "patch_url"], url)
        issue["pull_request"] = {**links, "merged_at": None}
        self._pulls[issue["number"]] = {"head": head, "base": base}, draft
        return self._pull(issue["number"])

    def merge(self, number):
        self._set_state(self.issues[number], "closed")
        self.issues[number]["pull_request"]["merged_at"] = self._now()

    def add_release(self, tag, body=""):
        author = objects.user(self.url, "ann")
        made = objects.release(self.base, next(self._ids), tag, body, author, self._now())
        self.releases.append(made)
        return made

    def host(self, repository):
        """Takes a copy of the git repository at this path, as if its owner had pushed it."""
        self._run("git", "clone", "--quiet", "--bare", str(repository), self._git_dir)

    def git(self, *arguments):
        return self._run("git", f"--git-dir={self._git_dir}", *arguments).decode().strip()

    def branches(self):
        if not Path(self._git_dir).exists():
            return {}
        listed = self.git("for-each-ref", "--format=%(refname:short) %(objectname)", "refs/heads")
        return dict(line.split() for line in listed.splitlines())

    def labels_of(self, number):
        return [label["name"] for label in self.issues[number]["labels"]]

    def comments_on(self, number):
        return [c for c in self.comments.values() if c["issue_url"] == self.issues[number]["url"]]

    @property
    def pulls(self):
        return [self._pull(number) for number in self._pulls]

    def count(self, method, ending):
        return sum(r.method == method and r.path.endswith(ending) for r in self.requests)

    def fail(self, method, ending, status, *, after_doing_it=False, times=1):
        """For the next request whose path has this ending. With no status, it hangs up."""
        self._faults += [_Fault(method, ending, status, after_doing_it)] * times

    def hold(self, method, ending):
        """Carries the next such request out, and answers only after `release()`."""
        self._gates.append(gate := Gate())
        self._faults.append(_Fault(method, ending, None, True, gate))
        return gate

    # The server.

    def _serve(self, request):
        with self._lock:
            self.requests.append(request)
            planned = (f for f in self._faults if f.method == request.method)
            if fault := next((f for f in planned if request.path.endswith(f.ending)), None):
                self._faults.remove(fault)
            try:
                if fault is None or fault.after_doing_it:
                    request.answer = self._route(request)
            except _Refusal as refusal:
                request.status, request.answer = refusal.status, refusal.answer
            if not isinstance(request.answer, bytes):
                request.answer = json.loads(json.dumps(request.answer))
        if fault and fault.gate:
            fault.gate.reached.set()
            fault.gate.released.wait()
        elif fault:
            request.status, request.is_planned_fault = fault.status, True
            request.answer = _Refusal(fault.status, "A planned fault").answer
            if fault.status in (403, 429):
                request.answer["message"] = "You have exceeded a secondary rate limit."
                request.answer_headers["Retry-After"] = "1"

    def _route(self, request):
        if request.path.startswith("/login/"):
            return self._sign_in(request)
        if request.path.startswith(f"/{self.repo}.git/"):
            return self._serve_git(request)
        self._admit(request)
        for method, pattern, answer in _ROUTES:
            found = re.fullmatch(f"/repos/{self.repo}/{pattern}", request.path)
            if found and method == request.method:
                try:
                    return answer(self, request, *found.groups())
                except json.JSONDecodeError:
                    raise _Refusal(400, "Problems parsing JSON") from None
        raise _Refusal(404, "Not Found")

    def _admit(self, request):
        given = request.headers.get("authorization")
        if "user-agent" not in request.headers:
            raise _Refusal(403, "Request forbidden: it has no User-Agent header.")
        if request.headers.get("x-github-api-version", "2022-11-28") != "2022-11-28":
            raise _Refusal(400, "That API version is not supported.")
        if given not in (None, f"Bearer {self.token}", f"token {self.token}"):
            raise _Refusal(401, "Bad credentials")
        is_spent, self.remaining = self.remaining == 0, max(self.remaining - 1, 0)
        request.answer_headers |= {
            "X-RateLimit-Limit": 5000,
            "X-RateLimit-Remaining": self.remaining,
            "X-RateLimit-Reset": int(time.time()) + 3600,
        }
        if is_spent:
            raise _Refusal(403, "API rate limit exceeded.")
        if given is None:
            raise _Refusal(404, "Not Found")

    def _page(self, request, items):
        size = min(int(request.query.get("per_page", 30)), self.largest_page)
        page, last = int(request.query.get("page", 1)), max(-(-len(items) // size), 1)
        near = {"prev": page - 1, "next": page + 1, "last": last, "first": 1}
        links = [
            f'<{self.url}{request.path}?{urlencode({**request.query, "page": to})}>; rel="{rel}"'
            for rel, to in near.items()
            if 1 <= to <= last and to != page
        ]
        request.answer_headers |= {"Link": ", ".join(links)} if links else {}
        return items[(page - 1) * size : page * size]

    def _listed(self, request, items):
        query, state = request.query, request.query.get("state", "open")
        if state not in ("open", "closed", "all"):
            raise _invalid("Issue", "invalid", field="state")
        labels = set(filter(None, query.get("labels", "").lower().split(",")))
        kept = [
            item
            for item in items
            if state in ("all", item["state"]) and item["updated_at"] >= query.get("since", "")
            if labels <= {label["name"].lower() for label in item["labels"]}
        ]
        order = "updated_at" if query.get("sort") == "updated" else "created_at"
        kept.sort(key=lambda item: item[order], reverse=query.get("direction") != "asc")
        return self._page(request, kept)

    def _list_issues(self, request):
        return self._listed(request, self.issues.values())

    def _get_issue(self, request, number):
        return _one(self.issues, number)

    def _create_issue(self, request):
        request.status, given = 201, _given(request, "Issue", "title")
        labels = given.get("labels", ())
        return self.add_issue(given["title"], given.get("body"), labels=labels, by="perdure")

    def _update_issue(self, request, number):
        issue, given = _one(self.issues, number), _given(request, "Issue")
        if given.get("state", "open") not in ("open", "closed"):
            raise _invalid("Issue", "invalid", field="state")
        if "state" in given and issue.get("pull_request", {}).get("merged_at"):
            raise _invalid("PullRequest", "custom", message="It is merged already.")
        issue.update({key: given[key] for key in ("title", "body", "state_reason") if key in given})
        self._set_state(issue, given.get("state", issue["state"]))
        return issue

    def _list_labels(self, request, number):
        return self._page(request, _one(self.issues, number)["labels"])

    def _create_labels(self, request, number):
        issue = _one(self.issues, number)
        return self.add_labels(issue["number"], *_given(request, "Label", "labels")["labels"])

    def _remove_label(self, request, number, name):
        labels, label = _one(self.issues, number)["labels"], self._labels.get(unquote(name).lower())
        if label not in labels:
            raise _Refusal(404, "Label does not exist")
        labels.remove(label)
        return labels

    def _list_comments(self, request, number):
        return self._page(request, self.comments_on(_one(self.issues, number)["number"]))

    def _create_comment(self, request, number):
        request.status, issue = 201, _one(self.issues, number)
        body = _given(request, "IssueComment", "body")["body"]
        return self.add_comment(issue["number"], body, by="perdure")

    def _get_comment(self, request, number):
        return _one(self.comments, number)

    def _delete_comment(self, request, number):
        request.status = 204
        del self.comments[_one(self.comments, number)["id"]]

    def _list_pulls(self, request):
        # GitHub ignores a `head` that names no owner.
        head, base = request.query.get("head", ""), request.query.get("base")
        pulls = (p for p in self.pulls if ":" not in head or p["head"]["label"] == head)
        return self._listed(request, [p for p in pulls if base in (None, p["base"]["ref"])])

    def _get_pull(self, request, number):
        _one(self._pulls, number)
        return self._pull(int(number))

    def _create_pull(self, request):
        given, branches = _given(request, "PullRequest", "title", "head", "base"), self.branches()
        sides = {"head": given["head"].rpartition(":")[2], "base": given["base"]}
        for side, branch in sides.items():
            if branch not in branches:
                raise _invalid("PullRequest", "invalid", field=side)
        if any(p["state"] == "open" and self._pulls[p["number"]][0] == sides for p in self.pulls):
            raise _invalid("PullRequest", "custom", message="A pull request already exists.")
        if not self.git("rev-list", f"{sides['base']}..{sides['head']}"):
            raise _invalid("PullRequest", "custom", message="No commits between the branches.")
        request.status, draft = 201, given.get("draft", False)
        return self.add_pull(given["title"], given.get("body"), **sides, draft=draft, by="perdure")

    def _update_pull(self, request, number):
        _one(self._pulls, number)
        self._update_issue(request, number)
        return self._pull(int(number))

    def _list_releases(self, request):
        return self._page(request, self.releases[::-1])

    def _latest_release(self, request):
        if not self.releases:
            raise _Refusal(404, "Not Found")
        return self.releases[-1]

    def _pull(self, number):
        (sides, draft), tips = self._pulls[number], self.branches()
        branches = {side: (name, tips.get(name, "0" * 40)) for side, name in sides.items()}
        repository = objects.repository(self.url, self.repo, self.issues[1]["created_at"])
        return objects.pull_request(self.issues[number], repository, branches, draft)

    def _set_state(self, issue, state):
        now = self._now()
        issue.update(state=state, updated_at=now, closed_at=now if state == "closed" else None)

    def _now(self):
        return f"{self._began + timedelta(seconds=next(self._seconds)):%Y-%m-%dT%H:%M:%SZ}"

    def _sign_in(self, request):
        """Unlike the standard, errors come with 200, and JSON only if it is asked for."""
        form = dict(parse_qsl(request.body.decode()))
        if form.get("client_id") != self.client_id:
            answer = {"error": "incorrect_client_credentials"}
        elif request.path == "/login/device/code":
            answer = {"device_code": "d" * 40, "user_code": "WDJB-MJHT", "expires_in": 900}
            answer |= {"verification_uri": f"{self.url}/login/device", "interval": 1}
        elif form.get("grant_type") != "urn:ietf:params:oauth:grant-type:device_code":
            answer = {"error": "unsupported_grant_type"}
        elif form.get("device_code") != "d" * 40:
            answer = {"error": "incorrect_device_code"}
        elif not self.device_is_approved:
            answer = {"error": "authorization_pending"}
        else:
            answer = {"access_token": self.token, "token_type": "bearer", "scope": "repo"}
        if "application/json" in request.headers.get("accept", ""):
            return answer
        request.answer_headers["Content-Type"] = "application/x-www-form-urlencoded"
        return urlencode(answer).encode()

    def _serve_git(self, request):
        login = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic "))
        if login.partition(b":")[2] != self.token.encode():
            request.answer_headers["WWW-Authenticate"] = 'Basic realm="GitHub"'
            raise _Refusal(401, "Invalid username or token.")
        printed = self._run(
            *("git", "http-backend"),
            given=request.body,
            GIT_PROJECT_ROOT=self._folder.name,
            GIT_HTTP_EXPORT_ALL="1",
            REMOTE_USER="perdure",
            REQUEST_METHOD=request.method,
            PATH_INFO=request.path,
            QUERY_STRING=urlencode(request.query),
            CONTENT_TYPE=request.headers.get("content-type", ""),
            HTTP_CONTENT_ENCODING=request.headers.get("content-encoding", ""),
        )
        head, _, body = printed.partition(b"\r\n\r\n")
        request.answer_headers |= dict(line.split(": ", 1) for line in head.decode().splitlines())
        request.status = int(request.answer_headers.pop("Status", "200")[:3])
        return body

    def _run(self, *command, given=b"", **variables):
        env = {"PATH": os.environ["PATH"], **variables}
        return subprocess.run(command, input=given, env=env, capture_output=True, check=True).stdout


def _one(items, number):
    if int(number) not in items:
        raise _Refusal(404, "Not Found")
    return items[int(number)]


def _given(request, resource, *required):
    given = request.json or {}
    for name in required:
        if not given.get(name):
            raise _invalid(resource, "missing_field", field=name)
    if len(given.get("body") or "") > LONGEST_BODY:
        raise _invalid(resource, "custom", field="body", message="Body is too long.")
    return given


_ROUTES = [
    ("GET", "issues", GitHubServer._list_issues),
    ("POST", "issues", GitHubServer._create_issue),
    ("GET", r"issues/(\d+)", GitHubServer._get_issue),
    ("PATCH", r"issues/(\d+)", GitHubServer._update_issue),
    ("GET", r"issues/(\d+)/labels", GitHubServer._list_labels),
    ("POST", r"issues/(\d+)/labels", GitHubServer._create_labels),
    ("DELETE", r"issues/(\d+)/labels/([^/]+)", GitHubServer._remove_label),
    ("GET", r"issues/(\d+)/comments", GitHubServer._list_comments),
    ("POST", r"issues/(\d+)/comments", GitHubServer._create_comment),
    ("GET", r"issues/comments/(\d+)", GitHubServer._get_comment),
    ("DELETE", r"issues/comments/(\d+)", GitHubServer._delete_comment),
    ("GET", "pulls", GitHubServer._list_pulls),
    ("POST", "pulls", GitHubServer._create_pull),
    ("GET", r"pulls/(\d+)", GitHubServer._get_pull),
    ("PATCH", r"pulls/(\d+)", GitHubServer._update_pull),
    ("GET", "releases", GitHubServer._list_releases),
    ("GET", "releases/latest", GitHubServer._latest_release),
]


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:  # Its sender died in mid-request.
            return
        url, headers = urlsplit(self.path), {k.lower(): v for k, v in self.headers.items()}
        path, query = url.path.removeprefix("/api/v3"), dict(parse_qsl(url.query))
        self.server.github._serve(request := Exchange(self.command, path, query, headers, body))
        if request.status is None:
            return
        if not isinstance(content := request.answer, bytes):
            content = b"" if content is None else json.dumps(content).encode()
        usual = {"Content-Type": "application/json; charset=utf-8", "Content-Length": len(content)}
        self.send_response(request.status)
        for name, value in (usual | request.answer_headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass
