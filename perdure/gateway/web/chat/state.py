"""What the chat pages keep in the gateway's memory."""

import asyncio
from collections import Counter, defaultdict, deque
from weakref import WeakValueDictionary

from fastapi import Request

from perdure.core.ids import PrincipalId
from perdure.gateway.web.chat.commands import CommandLog


class ChatState:
    def __init__(self) -> None:
        self.commands: defaultdict[PrincipalId, CommandLog] = defaultdict(CommandLog)
        self.sending: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """By a message's key, so that its repeat waits for it."""
        self.answers: defaultdict[PrincipalId, deque[str]] = defaultdict(lambda: deque(maxlen=50))
        """The keys of the latest messages that answered a question, and so made no turn."""
        self.streams: Counter[PrincipalId] = Counter()


def state_of(request: Request) -> ChatState:
    if not hasattr(request.app.state, "chat"):
        request.app.state.chat = ChatState()
    state: ChatState = request.app.state.chat
    return state
