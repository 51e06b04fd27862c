"""Making a job: by describing it in the chat, from a template, or from a short example."""

import asyncio
from contextlib import suppress
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from perdure.client.access.authors import is_author
from perdure.client.job_templates import needs
from perdure.client.job_templates.template import JobTemplate, all_templates, find_template
from perdure.client.job_templates.timing import FORMS
from perdure.client.jobs.drafts import BadAnswers
from perdure.client.schedules import trigger_words
from perdure.client.sessions import web_user
from perdure.contracts.triggers import Trigger
from perdure.core.errors import NotFound, UsageError
from perdure.gateway.web.access import PageRoute, SignedIn, Visitor
from perdure.gateway.web.jobs.authors import OwnDrafts
from perdure.gateway.web.paging import page_of
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)


@router.get("/new-job")
async def choose(request: Request, visitor: SignedIn) -> Response:
    client, may_describe = visitor.client, await _chat_can_schedule(visitor)
    if not is_author(client.settings, client.principal):
        return page(request, "jobs/new", templates=None, may_describe=may_describe)
    found, errors = await asyncio.to_thread(all_templates, client.settings)
    templates = page_of(request, "templates", found)
    unmet = await asyncio.to_thread(lambda: {t.name: _unmet(visitor, t) for t in templates.items})
    shown = {"templates": templates, "unmet": unmet, "broken": errors}
    return page(request, "jobs/new", may_describe=may_describe, **shown)


async def _chat_can_schedule(visitor: Visitor) -> bool:
    try:
        active = await web_user.start(visitor.client, "")
        return "schedule" in await asyncio.to_thread(active.conversations.tools)
    except UsageError:
        return False


@router.get("/new-job/described")
async def describe(request: Request, visitor: SignedIn, text: str = "") -> Response:
    return go_to(request, f"chat?{urlencode({'text': f'Make this a scheduled job: {text}'})}")


@router.get("/new-job/blank")
@router.get("/new-job/from/{name}")
async def questions(request: Request, visitor: SignedIn, drafts: OwnDrafts) -> Response:
    template = await _template(request, visitor)
    typed = {"name": await drafts.free_name(template.name if template else "my-job")}
    return await _form(request, visitor, template, typed, {})


@router.post("/new-job/blank")
@router.post("/new-job/from/{name}")
async def create(request: Request, visitor: SignedIn, drafts: OwnDrafts) -> Response:
    template, form = await _template(request, visitor), visitor.form
    name, when, to = (form.get(field, "").strip() for field in ("name", "when", "to"))
    answers = {k.removeprefix("input."): text for k, text in form.items() if k.startswith("input.")}
    try:
        await drafts.create(template, name, answers, when, to)
    except BadAnswers as bad:
        return await _form(request, visitor, template, form, bad.by_field)
    except UsageError as error:
        return await _form(request, visitor, template, form, {"": str(error)})
    return go_to(request, f"jobs/{name}/{'plan' if template else 'edit'}")


async def _template(request: Request, visitor: Visitor) -> JobTemplate | None:
    if (name := request.path_params.get("name")) is None:
        return None
    try:
        return await asyncio.to_thread(find_template, visitor.client.settings, name)
    except UsageError as error:
        raise NotFound(error.cause) from None


def _unmet(visitor: Visitor, template: JobTemplate) -> list[needs.Need]:
    return [*needs.unmet(template, visitor.client.settings, visitor.client.principal)]


async def _form(
    request: Request,
    visitor: Visitor,
    template: JobTemplate | None,
    typed: dict[str, str],
    errors: dict[str, str],
) -> Response:
    return page(
        request,
        "jobs/questions",
        400 if errors else 200,
        template=template,
        unmet=await asyncio.to_thread(_unmet, visitor, template) if template else [],
        usual_start=template and _usual_start(visitor, template),
        forms=FORMS,
        typed=typed,
        errors=errors,
    )


def _usual_start(visitor: Visitor, template: JobTemplate) -> str | None:
    with suppress(ValueError):  # A trigger that uses an answer is not valid yet.
        zone = {"timezone": visitor.client.settings.config().timezone}
        stated = next(iter(template.entries("trigger")), {})
        return trigger_words.when(Trigger.model_validate(zone | stated))
    return None
