"""A draft's text with its errors, and its plan."""

import difflib
from collections.abc import Sequence
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from perdure.client.jobs import contract_file
from perdure.client.jobs.contract_file import ChangedOnDisk
from perdure.client.jobs.drafts import Drafts, JobDraft
from perdure.client.jobs.health import Jobs
from perdure.client.jobs.plans import MustLoad, PlanChanged, Plans
from perdure.client.runs.views import RunView
from perdure.core import charsets
from perdure.core.errors import EditConflict, NotFound, PerdureError, StoredOnly, UsageError
from perdure.core.ids import random_id
from perdure.core.problems import InvalidFile, Problem
from perdure.gateway.web.access import PageRoute, SignedIn, Visitor
from perdure.gateway.web.jobs.authors import OwnDrafts
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)

_MOST_PROBLEMS = 50


@router.get("/jobs/{name}/edit")
async def edit(request: Request, drafts: OwnDrafts, name: str) -> Response:
    return _editor(request, drafts, await drafts.open(name))


@router.post("/jobs/{name}/edit")
async def save(request: Request, visitor: SignedIn, drafts: OwnDrafts, name: str) -> Response:
    form = visitor.form
    text, base = form.get("text", ""), form.get("overwrite") or form.get("base", "")
    try:
        draft = await drafts.revised(name, text, base)
    except UsageError as error:
        return page(request, "jobs/gone", 409, error=error, typed=text)
    try:
        drafts.save(draft, seen=form.get("seen", ""))
    except PerdureError as error:
        return _editor(request, drafts, draft, error=error)
    return go_to(request, f"jobs/{name}/plan")


@router.post("/jobs/{name}/discard")
async def discard(request: Request, drafts: OwnDrafts, name: str) -> Response:
    drafts.discard(name)
    return go_to(request, "jobs", did="draft-discarded")


@router.get("/jobs/{name}/plan")
async def show_plan(request: Request, visitor: SignedIn, drafts: OwnDrafts, name: str) -> Response:
    return await _plan(request, visitor, await drafts.open(name))


@router.post("/jobs/{name}/plan")
async def act(request: Request, visitor: SignedIn, drafts: OwnDrafts, name: str) -> Response:
    form, plans, draft = visitor.form, Plans(visitor.client), await drafts.open(name)
    action, seen = visitor.action("load", "prove", "apply", "apply-unproven"), form.get("seen", "")
    try:
        if action == "load":
            drafts.keep(draft.model_copy(update={"may_load": seen}))
        elif action == "prove":
            await plans.prove(drafts.keep(draft), seen, form.get("key", ""))
        else:
            await plans.apply(draft, seen, unproven=action != "apply")
            return go_to(request, f"jobs/{name}", did="job-applied")
    except StoredOnly:
        raise
    except PerdureError as error:
        is_out_of_date = isinstance(error, PlanChanged | ChangedOnDisk | MustLoad)
        if is_out_of_date and not drafts.find(name) and name in await Jobs(visitor.client).names():
            return go_to(request, f"jobs/{name}", did="draft-gone")
        return await _plan(request, visitor, draft, error)
    return go_to(request, f"jobs/{name}/plan")


@router.get("/jobs/{name}/proof")
async def proof_status(visitor: SignedIn, drafts: OwnDrafts, name: str) -> Response:
    """For the plan's script, which reloads the page when this changes."""
    run = await _proof_run(visitor, await drafts.open(name))
    return PlainTextResponse(run.status if run else "none")


async def _proof_run(visitor: Visitor, draft: JobDraft) -> RunView | None:
    with suppress(NotFound):
        if draft.run:
            _, profile, _ = await visitor.client.runs.locate(draft.run)
            own = visitor.client.acting_as(visitor.client.principal, profile)
            return await own.runs.get(draft.run)
    return None


async def _plan(
    request: Request, visitor: Visitor, draft: JobDraft, error: PerdureError | None = None
) -> Response:
    """A draft that has no plan is shown in the editor, with the reason."""
    drafts = Drafts(visitor.client)
    try:
        plan = await Plans(visitor.client).of(draft)
    except InvalidFile as invalid:
        return _editor(request, drafts, draft, problems=invalid.problems)
    except MustLoad as load:
        return page(request, "jobs/load", draft=draft, load=load)
    except ChangedOnDisk:
        return _editor(request, drafts, draft)
    except UsageError as other:
        return _editor(request, drafts, draft, error=other)
    return page(
        request,
        "jobs/plan",
        409 if error else 200,
        draft=draft,
        plan=plan,
        diff=_diff(contract_file.stored(draft.file), draft.text) if draft.base else "",
        run=await _proof_run(visitor, draft),
        key=random_id(),
        error=error,
    )


def _editor(
    request: Request,
    drafts: Drafts,
    draft: JobDraft,
    *,
    problems: Sequence[Problem] = (),
    error: PerdureError | None = None,
) -> Response:
    on_disk = contract_file.stored(draft.file)
    has_changed = contract_file.digest(on_disk) != draft.base
    kept, is_conflict = drafts.find(draft.name) or draft, isinstance(error, EditConflict)
    return page(
        request,
        "jobs/edit",
        409 if has_changed or is_conflict else 400 if problems or error else 200,
        draft=draft,
        revision=kept.revision,
        other_diff=_diff(kept.text.encode(), draft.text, "the saved draft") if is_conflict else "",
        lines=draft.text.split("\n"),
        problems=problems[:_MOST_PROBLEMS],
        count=len(problems),
        error=error,
        has_changed=has_changed,
        on_disk=contract_file.digest(on_disk),
        diff=_diff(on_disk, draft.text) if has_changed else "",
    )


def _diff(stored: bytes | None, text: str, title: str = "the file") -> str:
    old = charsets.readable(stored or b"").splitlines()
    lines = difflib.unified_diff(old, text.splitlines(), title, "your draft", lineterm="")
    return "\n".join(lines)
