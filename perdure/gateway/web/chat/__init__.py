"""/chat: the same conversations as in the terminal and the chat services."""

from fastapi import APIRouter

from perdure.gateway.web.chat import attachments, pages, stream

router = APIRouter()
for _part in (pages, stream, attachments):
    router.include_router(_part.router)
