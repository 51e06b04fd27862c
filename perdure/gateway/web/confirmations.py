"""What the page after a form says was done. A cookie carries it, so no link can claim it."""

from urllib.parse import unquote, urlsplit

from fastapi import Request, Response

from perdure.core.ids import derived_id

_SECONDS_KEPT = 60
SENTENCES = {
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
WARNINGS = ("approve-unchecked", "deny-step", "tried-again", "had-ended")


def leave(request: Request, response: Response, path: str, key: str) -> None:
    """For the page at `path` alone, and not for whichever page another tab loads first."""
    name = _cookie_name(request, "/" + unquote(urlsplit(path).path))
    response.set_cookie(name, key, max_age=_SECONDS_KEPT, httponly=True)


def waiting(request: Request) -> str | None:
    """The key of the sentence for this page. A page that renews itself takes none."""
    if request.method != "GET" or "if-none-match" in request.headers:
        return None
    return request.cookies.get(_cookie_name(request, request.scope["path"]))


def forget(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(request, request.scope["path"]))


def _cookie_name(request: Request, path: str) -> str:
    return f"perdure-did-{derived_id(str(request.app.state.client.settings.home), path)}"
