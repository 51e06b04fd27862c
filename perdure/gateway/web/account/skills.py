"""A person's skills, and the changes to them."""

import os
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, Request, Response

from perdure.client.sessions import web_user
from perdure.client.skills import ChangeView, Skills
from perdure.core.errors import EditConflict, UsageError
from perdure.gateway.web import paging
from perdure.gateway.web.access import PageRoute, SignedIn
from perdure.gateway.web.account.scope import InProfile, ProfileScope
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)

_NO_PROJECT = Path(os.devnull)
"""The folder in which the gateway was started is no visitor's project."""
_LARGEST_TO_EDIT = 60_000
"""In bytes. A browser's encoding can triple them, and the form must stay within its limit."""


@router.get("/skills")
async def list_skills(request: Request, scope: InProfile) -> Response:
    found = await (await web_user.skills(scope.client)).list(_NO_PROJECT)
    skills = paging.page_of(request, "skills", found)
    asks = await scope.waiting(request, "skill_manage")
    return page(request, "account/skills", scope=scope, skills=skills, asks=asks)


@router.get("/skills/{name}")
async def show_skill(request: Request, scope: InProfile, name: str) -> Response:
    return await _skill_page(request, scope, name, request.query_params.get("file"))


@router.post("/skills/{name}")
async def change_skill(
    request: Request, visitor: SignedIn, scope: InProfile, name: str
) -> Response:
    skills, form = await web_user.skills(scope.client), visitor.form
    if form.get("do") == "remove":
        removal = await _remove(skills, name)
        return go_to(request, f"skill-history/{removal.id}{scope.query}", did="skill-removed")
    file, text = form.get("file"), form.get("text", "")
    try:
        await skills.edit(name, file, text, seen=form.get("seen", ""), workspace=_NO_PROJECT)
    except UsageError as error:
        with suppress(UsageError):
            return await _skill_page(request, scope, name, file, error, text)
        if not await skills.history(name):
            raise
        return page(request, "account/skill_gone", 409, scope=scope, name=name, typed=text)
    return go_to(request, f"skills/{name}{scope.query}", did="skill-saved")


@router.get("/skill-history")
async def list_changes(request: Request, scope: InProfile) -> Response:
    name = request.query_params.get("skill")
    changes = paging.page_of(request, "changes", await scope.client.skills.history(name))
    return page(request, "account/skill_history", scope=scope, name=name, changes=changes)


@router.get("/skill-history/{change}")
async def show_change(request: Request, scope: InProfile, change: str) -> Response:
    found = await scope.client.skills.change(change)
    files = paging.page_of(request, "files", found.files)
    diffs = await scope.client.skills.diffs(found.id, files.items)
    return page(
        request, "account/skill_change", scope=scope, change=found, files=files, diffs=diffs
    )


@router.post("/skill-history/{change}")
async def undo_change(request: Request, scope: InProfile, change: str) -> Response:
    skills = scope.client.skills
    try:
        await skills.undo((await skills.change(change)).id)
    except UsageError:
        if not (await skills.change(change)).undone:
            raise
    return go_to(request, f"skill-history{scope.query}", did="skill-undone")


async def _remove(skills: Skills, name: str) -> ChangeView:
    try:
        await skills.file(name, None, _NO_PROJECT)
        return await skills.remove(name, _NO_PROJECT)
    except UsageError:
        if (changes := await skills.history(name)) and changes[0].action == "remove":
            return changes[0]  # The form was sent twice.
        raise


async def _skill_page(
    request: Request,
    scope: ProfileScope,
    name: str,
    file: str | None,
    refusal: UsageError | None = None,
    typed: str | None = None,
) -> Response:
    shown = await (await web_user.skills(scope.client)).file(name, file, _NO_PROJECT)
    is_large = len(shown.text.encode()) > _LARGEST_TO_EDIT
    is_conflict = isinstance(refusal, EditConflict)
    return page(
        request,
        "account/skill",
        409 if is_conflict else 400 if refusal else 200,
        scope=scope,
        shown=shown,
        files=paging.page_of(request, "files", shown.others),
        read_only=shown.why_read_only or ("It is too large to edit here." if is_large else None),
        refusal=refusal,
        is_conflict=is_conflict,
        typed=typed,
    )
