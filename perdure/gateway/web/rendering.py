"""Fills the templates."""

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from perdure.client.runs.approvals import LONGEST_REASON
from perdure.core.ids import short
from perdure.core.labels import call_label, unknown_spend
from perdure.core.problems import counted
from perdure.gateway.web import static_files, text, wording

_CONFIRMATIONS = {
    "approve": "Approved. The run goes on.",
    "deny": "Denied. The run goes on without it.",
    "approve-unchecked": "Approved. It has not started yet, and will only if it is still as shown.",
    "deny-step": "Denied. The run cannot go on without it, and fails.",
    "same": "Somebody else had given the same answer already.",
    "tried-again": "Your ruling was not recorded: the call was tried again after you saw it.",
    "answer": "Answered. The run goes on.",
    "happened": "Recorded that it happened.",
    "did-not-happen": "Recorded that it did not happen.",
    "undo-happened": "Recorded that the undo happened.",
    "undo-did-not-happen": "Recorded that the undo did not happen. You can try it again now.",
    "stored": "Your answer is stored. The service is down, so it takes effect once that is back.",
    "accepted": "Accepted.",
    "rejected": "Rejected. The next run is told why.",
    "discarded": "Cleared from the inbox.",
    "job-applied": "Applied.",
    "job-paused": "Paused. It starts no more runs by itself.",
    "job-resumed": "Resumed.",
    "job-deleted": "Deleted. Its runs and its file stay.",
    "draft-discarded": "The draft is discarded.",
    "draft-gone": "That draft has been applied or discarded already. This is the job as it is now.",
    "note-saved": "Saved. New conversations and runs start with it.",
    "note-deleted": "Deleted. It stays in the conversations that had it.",
    "skill-saved": "Saved.",
    "skill-removed": "Removed. You can undo that here.",
    "skill-undone": "The change is undone.",
    "connected": "Connected. Runs that waited for it go on.",
    "removed": "Removed, and its access is revoked.",
    "removed-here": "Removed here. To be sure, also revoke its access in that account's settings.",
    "revoked": "Revoked, from the next call on.",
    "granted": "Granted again.",
    "asks-again": "That tool asks for approval again.",
    "cancelled": "Cancelled. The run starts nothing more.",
    "cancel-stored": "Cancelled. The service is down, so the run ends once that is back.",
    "had-ended": "The run had ended already, so it was not cancelled.",
    "again": "Started again. This is the new run.",
}
_WARNINGS = ("approve-unchecked", "deny-step", "tried-again", "had-ended")


def _finalize(value: object) -> object:
    is_foreign = isinstance(value, str) and not isinstance(value, Markup)
    return text.readable(str(value)) if is_foreign else value


_templates = Environment(
    loader=PackageLoader("perdure.gateway.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    call_label=call_label, version=static_files.VERSION, longest_reason=LONGEST_REASON
)
_templates.filters.update(
    short=short,
    exact=text.exact,
    verbatim=text.verbatim,
    diff_lines=text.diff_lines,
    markdown=text.markdown,
    excerpt=text.excerpt,
    state=wording.state,
    tone=wording.tone,
    notice=wording.notice,
    counted=counted,
    dollars=wording.dollars,
    unknown_spend=unknown_spend,
    moment=wording.moment,
    from_now=wording.from_now,
)


def page(request: Request, name: str, status: int = 200, /, **values: object) -> HTMLResponse:
    did = request.query_params.get("did", "")
    html = _templates.get_template(f"{name}.html").render(
        values,
        root=_root(request),
        visitor=getattr(request.state, "visitor", None),
        confirmation=_CONFIRMATIONS.get(did),
        confirmation_tone="wait" if did in _WARNINGS else "good",
    )
    return HTMLResponse(html, status)


def go_to(request: Request, path: str, *, did: str | None = None) -> RedirectResponse:
    """After a form, so that reloading the next page sends nothing again."""
    query = f"{'&' if '?' in path else '?'}did={did}" if did else ""
    return RedirectResponse(_root(request) + path + query, 303)


def _root(request: Request) -> str:
    """Relative, so that the pages work under whatever path a proxy gives them."""
    depth: int = request.scope["path"].count("/") - 1
    return "../" * depth or "./"
