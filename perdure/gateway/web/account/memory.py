"""What the agent remembers."""

from fastapi import APIRouter, Request, Response

from perdure.agent.memory.targets import SUBJECTS, Target, limit_of
from perdure.core.errors import EditConflict, NotFound, UsageError
from perdure.gateway.web import paging
from perdure.gateway.web.access import PageRoute, SignedIn
from perdure.gateway.web.account.scope import InProfile, ProfileScope
from perdure.gateway.web.rendering import go_to, page

router = APIRouter(route_class=PageRoute)


@router.get("/memory")
async def show(request: Request, scope: InProfile) -> Response:
    return await _page(request, scope)


@router.post("/memory")
async def change(request: Request, visitor: SignedIn, scope: InProfile) -> Response:
    memory, form = scope.client.memory, visitor.form
    note, text, seen = (form.get(name, "") for name in ("note", "text", "seen"))
    target: Target = "user" if form.get("target") == "user" else "memory"
    deletes = form.get("do") == "delete"
    try:
        if not note:
            await memory.add(text, target)
        elif deletes:
            await memory.delete(note, seen=seen)
        else:
            await memory.edit(note, text, seen=seen)
    except NotFound:
        gone = UsageError("That note is no longer there.", None if deletes else "Add it anew?")
        return await _page(request, scope, 404, gone, "", "" if deletes else text)
    except UsageError as error:
        status = 409 if isinstance(error, EditConflict) else 400
        return await _page(request, scope, status, error, note, None if deletes else text)
    return go_to(request, f"memory{scope.query}", did="note-deleted" if deletes else "note-saved")


async def _page(
    request: Request,
    scope: ProfileScope,
    status: int = 200,
    refusal: UsageError | None = None,
    refused_note: str = "",
    typed: str | None = None,
) -> Response:
    notes, config = await scope.client.memory.all(), scope.client.settings.config().memory
    refused = next((note for note in notes if note.id == refused_note), None)
    sets = [
        {
            "target": target,
            "notes": paging.page_of(request, target, [n for n in own if n is not refused]),
            "used": sum(len(note.text) for note in own),
            "limit": limit_of(config, target),
        }
        for target in reversed(SUBJECTS)
        if (own := [note for note in notes if note.target == target])
    ]
    return page(
        request,
        "account/memory",
        status,
        scope=scope,
        asks=await scope.waiting(request, "memory"),
        sets=sets,
        refusal=refusal,
        refused=refused,
        typed=typed,
    )
