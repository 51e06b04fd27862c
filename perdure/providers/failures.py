"""Sorts what can go wrong with a model call into the classes that decide what happens next."""

import html
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from perdure.providers.base import ErrorClass, ProviderError
from perdure.providers.retry_after import retry_after
from perdure.registry.built_in import built_in

MAX_ERROR_CHARACTERS = 600
_MOST_READ = 20_000

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large"
    r"|(prompt|input)( is)? too long|maximum (context|prompt) length|reduce the length of"
    r"|exceed\w* .{0,40}(context (window|size|length|limit)|input length|token limit)"
    r"|context (size|window|length) .{0,20}exceeded|(longer|greater) than .{0,20}context length"
    r"|input token count .{0,20}exceeds|with a larger context length",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_(error|hard_limit)|(spend|usage)_limit_(reached|exceeded)"
    r"|blocked_api_access|credit[ _]balance|specified (workspace )?API usage limits"
    r"|monthly spend(ing)? (cap|limit)|key limit exceeded|budget has been exceeded",
    re.IGNORECASE,
)
_LASTING_LIMIT = re.compile(r"per[ _-]?day|limit: 0\b|request too large for", re.IGNORECASE)
"""A rate limit that no short wait lifts: a day's, one of zero, or one below a single request."""
_BOTH_LIMITS = re.compile(r"per (minute|second)\b.{0,60} per day", re.IGNORECASE)
"""A message that lists its limits does not say that the day's was reached."""
_BAD_KEY = re.compile(
    r"authentication_error|permission_error|invalid_api_key"
    r"|API key not valid|pass a valid API key|Incorrect API key"
)
_MODEL_GONE = re.compile(
    r"model_not_found|model_decommissioned|DeploymentNotFound|invalid[ _]model\b(?! param)"
    r"|not_found_error.* model: |not a valid model|No endpoints found for|supported API model names"
    r"|model identifier is invalid|reached the end of its life"
    r"|(?<!for this )(?<!with this )(?<!for the )"
    r"\bmodel(s/\S+| \S+)?( is| was| has been| does)? (not found|not exist|no longer available"
    r"|deprecated|decommissioned|retired|shut down)",
    re.IGNORECASE,
)
_CONTENT_REFUSED = re.compile(
    r"content_filter|content_policy_violation|\b(bio|cyber)_policy|(input|prompt) was flagged"
)
_REFUSED_REQUEST = re.compile(r"invalid_request|invalid_prompt|not_found_error|_policy")
_STATUS_OF_CODE = {"rate_limit": 429, "overloaded": 529}
_TIMEOUTS = (408, 504, 524)
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|$)|<[^<>]*>", re.IGNORECASE | re.DOTALL)


class ContentRefused(ProviderError):
    """A content filter answered with an error, where other providers stop the reply."""


class _Error(NamedTuple):
    message: str
    codes: str = ""
    details: str = ""
    """Its other fields, as JSON."""

    @property
    def error_text(self) -> str:
        return f"{self.codes} {self.message} {self.details}"


class EarlyDisconnect(ProviderError):
    """The server closed the connection at once, with no answer. It may have read the request."""

    def __init__(self, detail: str) -> None:
        super().__init__(ErrorClass.RETRY, f"The connection broke ({detail}).", maybe_billed=True)


def broken_reply(why: str) -> ProviderError:
    return ProviderError(ErrorClass.RETRY, why, maybe_billed=True)


def status_error(status: int, headers: Mapping[str, str], body: str) -> ProviderError:
    read = _read_text(body)
    message = f"HTTP {status}: {_brief(read.message)}" if read.message else f"HTTP {status}."
    maybe_billed = status in _TIMEOUTS or "tool_use_failed" in read.codes
    return _provider_error(read, message, status, headers, maybe_billed=maybe_billed)


def stream_error(event: Mapping[str, Any]) -> ProviderError:
    """An error that arrived after the status line had said 200."""
    read = _read(event)
    named = (status for code, status in _STATUS_OF_CODE.items() if code in read.codes)
    stated = re.search(r"\b[45]\d\d\b", read.codes)
    status = int(stated[0]) if stated else next(named, None)
    message = f"The reply failed: {_brief(read.message)}"
    return _provider_error(read, message, status, {}, maybe_billed=True)


def page_text(body: str) -> str:
    """The words of an error page, such as a proxy sends."""
    start = body[:_MOST_READ]
    return _brief(html.unescape(_MARKUP.sub(" ", start)) if start.lstrip()[:1] == "<" else start)


def _provider_error(
    read: _Error, message: str, status: int | None, headers: Mapping[str, str], maybe_billed: bool
) -> ProviderError:
    is_refusal = status in (None, 400, 403) and _CONTENT_REFUSED.search(read.error_text)
    return (ContentRefused if is_refusal else ProviderError)(
        ErrorClass.FATAL if is_refusal else _classify(status, read.error_text),
        message,
        retry_after=retry_after(headers, read.error_text),
        maybe_billed=maybe_billed,
        status=status,
    )


def _classify(status: int | None, error_text: str) -> ErrorClass:
    if status == 402 or _NO_CREDIT.search(error_text):
        return ErrorClass.QUOTA
    # Before overflow, since a limit on tokens per minute can be worded like one.
    if status == 429 or "rate_limit" in error_text:
        lasts = _LASTING_LIMIT.search(error_text) and not _BOTH_LIMITS.search(error_text)
        return ErrorClass.QUOTA if lasts else ErrorClass.RETRY
    if status == 413 or _OVERFLOW.search(error_text):
        return ErrorClass.OVERFLOW
    if status == 410 or (status in (None, 400, 403, 404, 422) and _MODEL_GONE.search(error_text)):
        return ErrorClass.MODEL_GONE
    if status in (401, 403) or _BAD_KEY.search(error_text):
        return ErrorClass.CREDENTIALS
    # A router passes on the wording of the provider behind it, so every provider's is tried.
    for wording, kind in built_in("error wording").items():
        if wording in error_text:
            return ErrorClass(kind)
    if status is None:
        return ErrorClass.FATAL if _REFUSED_REQUEST.search(error_text) else ErrorClass.RETRY
    is_transient = status in (408, 409, 425, 499) or (status >= 500 and status != 501)
    return ErrorClass.RETRY if is_transient else ErrorClass.FATAL


def _read_text(body: str) -> _Error:
    try:
        return _read(json.loads(body))
    except (ValueError, RecursionError):
        return _Error(page_text(body))


def _read(document: Any) -> _Error:
    """An error, from whichever envelope the server chose."""
    if isinstance(document, list) and document:
        document = document[0]
    error = (document.get("error") or document) if isinstance(document, dict) else document
    if not isinstance(error, dict):
        return _Error(str(error)[:_MOST_READ])
    message = str(error.get("message") or error.get("detail") or json.dumps(error))[:_MOST_READ]
    codes = _brief(" ".join(str(error[name]) for name in ("type", "code") if error.get(name)))
    metadata = error["metadata"] if isinstance(error.get("metadata"), dict) else {}
    details = json.dumps([error.get("details"), metadata.get("headers")])[:_MOST_READ]
    if not (raw := metadata.get("raw")):
        return _Error(message, codes, details)
    # OpenRouter says only "Provider returned error", and puts that provider's own error here.
    cause = _read_text(raw) if isinstance(raw, str) else _read(raw)
    source = metadata.get("provider_name") or message.rstrip(".")
    return _Error(f"{source}: {cause.message}", f"{codes} {cause.codes}", details + cause.details)


def _brief(text: str) -> str:
    line = " ".join(text[:_MOST_READ].split())
    return line if len(line) <= MAX_ERROR_CHARACTERS else line[:MAX_ERROR_CHARACTERS] + "…"
