"""Fills the templates."""

from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from perdure.client.runs.approvals import LONGEST_REASON
from perdure.client.runs.timeline import LATEST_STEPS
from perdure.core.ids import short
from perdure.core.labels import call_label, unknown_spend
from perdure.core.problems import counted
from perdure.gateway.web import confirmations, static_files, text, wording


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
    call_label=call_label,
    version=static_files.VERSION,
    longest_reason=LONGEST_REASON,
    latest_steps=LATEST_STEPS,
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
    did = confirmations.waiting(request)
    html = _templates.get_template(f"{name}.html").render(
        values,
        root=_root(request),
        visitor=getattr(request.state, "visitor", None),
        confirmation=confirmations.SENTENCES.get(did or ""),
        confirmation_tone="wait" if did in confirmations.WARNINGS else "good",
    )
    response = HTMLResponse(html, status)
    if did:
        confirmations.forget(request, response)
    return response


def go_to(request: Request, path: str, *, did: str | None = None) -> RedirectResponse:
    """After a form, so that reloading the next page sends nothing again."""
    response = RedirectResponse(_root(request) + path, 303)
    if did:
        confirmations.leave(request, response, path, did)
    return response


def _root(request: Request) -> str:
    """Relative, so that the pages work under whatever path a proxy gives them."""
    depth: int = request.scope["path"].count("/") - 1
    return "../" * depth or "./"
