"""An action's HTTP call: builds the request from its templates, and classifies the response."""

import html
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote_plus, urlencode

from perdure.connections import placeholders
from perdure.contracts.actions import ActionCall, HttpCall
from perdure.contracts.templates import (
    Reference,
    TemplateError,
    Values,
    as_text,
    references,
    render,
    render_json,
    render_url,
    split,
)
from perdure.network import http
from perdure.tools.base import OutcomeUnknown, ToolEnvironment, ToolError, ToolUnavailable

LARGEST_ANSWER = 5_000_000
GONE = (404, 410)

_KEY_HEADER = "Idempotency-Key"
_SECRET_BASE = "https://host/path"
_RETRYABLE_REJECTIONS = (401, 403, 408, 425, 429)
_MOVED = (301, 307, 308)
"""Redirects that mean a write was not carried out.

Many servers send 302 after a successful write, so it is left out.
"""
_KEY_REUSED = re.compile(r"idempoten|\bkey\b.{0,60}\b(re-?used|already used|been used)", re.I)


@dataclass(frozen=True)
class ActionRequest:
    method: str
    url: str
    headers: dict[str, str]
    content: bytes | None
    tool_env: ToolEnvironment | None = None
    """Whose connections it may use."""

    def __str__(self) -> str:
        return f"{self.method} {http.describe(self.url)}"

    async def send(self, timeout: float, *, follow_redirects: bool = False) -> http.Response:
        return await placeholders.send(
            self.tool_env,
            self.method,
            self.url,
            headers=self.headers,
            content=self.content,
            timeout=timeout,
            limit=LARGEST_ANSWER,
            follow_redirects=follow_redirects,
        )


def build_request(call: HttpCall, do: ActionCall, values: Values, key: str) -> ActionRequest:
    """Builds the request from the call's templates. Raises TemplateError."""
    url = render_url(call.url, values)
    templates = {**_credentials(do, url, values), **call.headers}
    by_name = {
        name.lower(): (name, render(template, values, _one_line(name)))
        for name, template in templates.items()
        if not _not_given(template, values)
    }
    if key:
        by_name[_KEY_HEADER.lower()] = (_KEY_HEADER, key)
    content = None
    if body := _body(call, values, by_name.get("content-type", ("", ""))[1]):
        by_name.setdefault("content-type", ("Content-Type", body[0]))
        content = body[1].encode(errors="replace")
    return ActionRequest(call.method.upper(), url, dict(by_name.values()), content)


def show_request(call: HttpCall, values: Values, key: str) -> str:
    """Formats the request that `build_request` makes, with JSON indented. Raises TemplateError."""
    first = split(call.url)[0]
    base = str(first) if isinstance(first, Reference) and first.namespace == "secret" else ""
    if base:  # What follows a secret base URL is treated as the path or the query.
        call = call.model_copy(update={"url": _SECRET_BASE + call.url.removeprefix(base)})
    request = build_request(call, call, values, key)
    url = base + request.url.removeprefix(_SECRET_BASE) if base else request.url
    lines = [f"{request.method} {url}", *(f"{n}: {v}" for n, v in request.headers.items())]
    if request.content is not None:
        body = request.content.decode()
        if call.json is not None:
            body = json.dumps(json.loads(body), ensure_ascii=False, indent=2)
        lines += ["", body]
    return "\n".join(lines)


def verdict(
    answer: http.Response, *, read: bool, honours_keys: bool
) -> type[ToolError | OutcomeUnknown] | None:
    """Returns the type of error that this response means, or None if the call was carried out."""
    status = answer.status
    if answer.ok or (status == 303 and not read):
        return None
    if status in _RETRYABLE_REJECTIONS:
        return ToolUnavailable
    if read:
        return ToolUnavailable if status >= 500 else ToolError
    if honours_keys and (status == 409 or (status == 422 and _KEY_REUSED.search(answer.text))):
        return OutcomeUnknown
    return ToolError if status in _MOVED or 400 <= status < 500 else OutcomeUnknown


def _credentials(do: ActionCall, url: str, values: Values) -> dict[str, str]:
    """Returns the headers of `do` that hold a secret, if `url` has the same origin.

    Many services answer an unauthenticated request with 404, which a check would read as "did not
    happen".
    """
    if not isinstance(do, HttpCall) or origin(render_url(do.url, values)) != origin(url):
        return {}
    return {
        name: template
        for name, template in do.headers.items()
        if any(found.is_secret for found in references(template))
    }


def origin(url: str) -> list[str]:
    return re.split("[/?#]", url.lower())[:3]


def _one_line(header: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        # A token that was pasted from a file often ends in a line break.
        text = text.strip("\r\n")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
            raise TemplateError(f"A value for the header {header} must be one line of text.")
        return text

    return check


def _not_given(template: Any, values: Values) -> bool:
    match split(template) if isinstance(template, str) else None:
        case [Reference(namespace="param") as reference]:
            return values["param"].get(reference.name) is None
    return False


def _without_absent(template: Any, values: Values) -> Any:
    if isinstance(template, list):
        return [_without_absent(item, values) for item in template]
    if not isinstance(template, dict):
        return template
    return {
        key: _without_absent(item, values)
        for key, item in template.items()
        if not _not_given(item, values)
    }


def _body(call: HttpCall, values: Values, content_type: str) -> tuple[str, str] | None:
    """Returns the body's default content type, and its text."""
    if call.json is not None:
        document = render_json(_without_absent(call.json, values), values)
        return "application/json", json.dumps(document, ensure_ascii=False)
    if call.form is not None:
        fields = [
            (name, as_text(item))
            for name, value in render_json(_without_absent(call.form, values), values).items()
            for item in (value if isinstance(value, list) else [value])
        ]
        return "application/x-www-form-urlencoded", urlencode(fields, errors="replace")
    if call.body is not None:
        return "text/plain; charset=utf-8", _raw_body(call.body, values, content_type)
    return None


def _raw_body(template: str, values: Values, content_type: str) -> str:
    kind = content_type.partition(";")[0].strip().lower()
    if kind.endswith("json"):
        return _json_text(template, values)
    if kind.endswith("x-www-form-urlencoded"):
        return render(template, values, lambda text: quote_plus(text, errors="replace"))
    return render(template, values, html.escape if kind.endswith(("xml", "html")) else str)


def _json_text(template: str, values: Values) -> str:
    """Renders a JSON template.

    Between quotes a value becomes part of that string, and elsewhere it becomes one JSON value.
    """
    text, in_string = "", False
    for part in split(template, values):
        if isinstance(part, str):
            text += part
            in_string ^= re.sub(r"\\.", "", part).count('"') % 2 == 1
        elif in_string:
            text += json.dumps(as_text(part.resolve(values)), ensure_ascii=False)[1:-1]
        else:
            text += json.dumps(part.resolve(values), ensure_ascii=False)
    return text
