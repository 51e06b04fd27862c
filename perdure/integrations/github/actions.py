"""The ready actions. Each function takes a contract's `options`, and returns an action's fields.

GitHub has no idempotency keys. So each text ends in an HTML comment with the effect's key, which
GitHub does not show, and by which a check tells it from an identical text of somebody else's.
"""

import re
from typing import Any

from perdure.core.errors import UsageError
from perdure.core.problems import shown

API = "https://api.github.com"
TOKEN = "{secret.GITHUB_TOKEN}"
API_VERSION = "2022-11-28"

Fields = dict[str, Any]

_PLACEHOLDER = r"\{\w+(?:\.[\w-]+)+\}"
_NAME = rf"(?:(?!\.\.?(?:/|$))[\w.-]+|{_PLACEHOLDER})"
_BRANCH = rf"(?:[^\s{{}}&#%+?:]|{_PLACEHOLDER}|\{{run\}})+"

_MARKER = "<!-- perdure:{key} -->"
_MARKED_BODY = "{param.body}\n\n" + _MARKER
# The lists are oldest first, so a later text that quotes the marker is not taken for the original.
_FIND_MARKED = f"[?contains(body || '', '{_MARKER}')] | [0]"

_TITLE = {"description": "One line of up to 256 characters.", "pattern": r"\A\S[^\n]{0,255}\Z"}
_BODY = {"description": "Markdown, of up to 65,000 characters."}


class _Repository:
    def __init__(self, repo: object, token: object, api: object) -> None:
        example = "Write `acme/shop`, or `{input.owner}/{input.name}`."
        self.name = _option("repo", repo, f"{_NAME}/{_NAME}", example)
        example = "Write `{secret.NAME}` or `{connection.github}`, and not the token itself."
        if not re.fullmatch(r"\{(secret|connection)\.[\w-]+\}", str(token)):
            raise UsageError("The option `token` must be a placeholder.", example)
        self.token = str(token)
        example = "Write it like `https://github.example.com/api/v3`."
        self.api = _option("api", api, rf"https?://[^\s?#]+|{_PLACEHOLDER}", example).rstrip("/")

    def call(self, method: str, path: str, **more: object) -> Fields:
        headers = {
            "Authorization": f"Bearer {self.token}",
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": API_VERSION,
        }
        return {method: f"{self.api}/repos/{self.name}/{path}", "headers": headers, **more}

    def git_url(self) -> str:
        if self.api.startswith("{"):
            fix = "Add the option `git`, as in `https://github.example.com/acme/shop.git`."
            raise UsageError("The address for git cannot be told from a placeholder.", fix)
        if self.api.endswith("/api/v3"):
            return f"{self.api.removesuffix('/api/v3')}/{self.name}.git"
        return f"{self.api.replace('://api.', '://', 1)}/{self.name}.git"


def label(repo: str, number: object = None, token: str = TOKEN, api: str = API) -> Fields:
    github, (issue_path, params) = _Repository(repo, token, api), _issue(number)
    # GitHub ignores the case of a label's name.
    select = "[?lower(name) == lower('{param.label}')]"
    has_it = github.call("get", f"{issue_path}/labels?per_page=100", select=select)
    return {
        "description": f"Add a label to an issue or pull request{_in(github)}.",
        "params": {**params, "label": {"pattern": r"\A(?!\.+\Z)\S([^\n]{0,48}\S)?\Z"}},
        "before": has_it,
        "do": github.call("post", f"{issue_path}/labels", json={"labels": ["{param.label}"]}),
        "check": has_it,
        "undo": github.call("delete", issue_path + "/labels/{param.label}"),
        "skip_undo_if": "before",
    }


def comment(repo: str, number: object = None, token: str = TOKEN, api: str = API) -> Fields:
    github, (issue_path, params) = _Repository(repo, token, api), _issue(number)
    return {
        "description": f"Comment on an issue or pull request{_in(github)}.",
        "params": {**params, "body": _BODY},
        "do": github.call("post", f"{issue_path}/comments", json={"body": _MARKED_BODY}),
        "check": github.call("get", f"{issue_path}/comments?per_page=100", select=_FIND_MARKED),
        "before_undo": github.call("get", "issues/comments/{result.id}"),
        "skip_undo_if": "!now",
        "undo_only_if": "now.body == result.body",
        "undo": github.call("delete", "issues/comments/{result.id}"),
    }


def issue(repo: str, token: str = TOKEN, api: str = API) -> Fields:
    github = _Repository(repo, token, api)
    # The time of the latest change, by GitHub's own clock, keeps the check's list short.
    latest = "issues?state=all&sort=updated&direction=desc&per_page=1"
    since = "issues?state=all&sort=created&direction=asc&per_page=100&since={before}"
    time = "[0].updated_at || '2000-01-01T00:00:00Z'"
    closed = {"state": "closed", "state_reason": "not_planned"}
    return {
        "description": f"Open an issue{_in(github)}.",
        "params": {"title": _TITLE, "body": _BODY},
        "before": github.call("get", latest, select=time, paged=False),
        "do": github.call("post", "issues", json={"title": "{param.title}", "body": _MARKED_BODY}),
        "check": github.call("get", since, select=_FIND_MARKED),
        "before_undo": github.call("get", "issues/{result.number}"),
        "skip_undo_if": "now.state == 'closed'",
        "undo": github.call("patch", "issues/{result.number}", json=closed),
    }


def pull_request(
    repo: str,
    contract: str,
    base: str = "main",
    head: str | None = None,
    draft: bool = False,
    git: str | None = None,
    token: str = TOKEN,
    api: str = API,
) -> Fields:
    """From the run's own branch, unless `head` names one that is on GitHub already."""
    github, example = _Repository(repo, token, api), "Name a branch, such as `main`."
    base = _option("base", base, _BRANCH, example)
    branch = _option("head", head, _BRANCH, example) if head else f"perdure/{contract}/{{run}}"
    if not isinstance(draft, bool):
        raise UsageError(f"The option `draft` cannot be {shown(draft)}.", "Use true or false.")
    sent = {"title": "{param.title}", "body": _MARKED_BODY, "head": branch, "base": base}
    owner = github.name.partition("/")[0]
    listed = f"pulls?state=all&head={owner}:{branch}&sort=created&direction=asc&per_page=100"
    fields: Fields = {
        "description": f"Open a pull request{_in(github)}.",
        "params": {"title": _TITLE, "body": _BODY},
        "do": github.call("post", "pulls", json={**sent, "draft": draft}),
        "check": github.call("get", listed, select=_FIND_MARKED),
        "before_undo": github.call("get", "pulls/{result.number}"),
        "skip_undo_if": "now.state == 'closed' && !(now.merged)",
        "undo_only_if": "!(now.merged) && now.head.sha == result.head.sha",
        "undo": github.call("patch", "pulls/{result.number}", json={"state": "closed"}),
    }
    if head:
        return fields
    to = git or github.git_url()
    return fields | {
        "description": f"{fields['description']} Your changes are committed and pushed for you.",
        "push": {
            "to": to,
            "branch": branch,
            "user": "x-access-token",
            "token": github.token,
            "message": "{param.title}",
        },
        "once_per": "{run}",
        "timeout": "2m",
    }


def _issue(number: object) -> tuple[str, Fields]:
    """Returns an issue's path, and the parameter for its number unless the contract fixes that."""
    if number is None:
        return "issues/{param.number}", {"number": {"type": "integer", "minimum": 1}}
    example = "Give a number, or a placeholder such as `{item.number}`."
    return "issues/" + _option("number", number, f"[1-9][0-9]*|{_PLACEHOLDER}", example), {}


def _in(github: _Repository) -> str:
    return " on GitHub" if "{" in github.name else f" in {github.name} on GitHub"


def _option(name: str, value: object, pattern: str, fix: str) -> str:
    if not (isinstance(value, str | int) and re.fullmatch(pattern, str(value), re.ASCII)):
        raise UsageError(f"The option `{name}` cannot be {shown(value)}.", fix)
    return str(value)
