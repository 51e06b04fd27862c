"""`ask`: a hook's handle on the run's model, paid for from the run's budget."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from sqlmodel import Session

from perdure.activities.context import RunContext, WorkerContext
from perdure.activities.interceptor import TryAgain
from perdure.contracts.model import JudgeCheck
from perdure.core.ids import derived_id
from perdure.core.messages import Message
from perdure.plugins.api import Hook
from perdure.providers.base import ModelReply, ModelRequest
from perdure.store import runs
from perdure.store.tables import RunRow

PURPOSE = "hook/"
"""Opens the name of a hook's own model call, which sets off no hooks."""
LONGEST_PROMPT = 1_000_000

_SYSTEM = "Answer the question."


@asynccontextmanager
async def model_handle(
    worker: WorkerContext, context: RunContext, hook: Hook, occasion: str
) -> AsyncIterator[Callable[..., str]]:
    """Yields a function for the hook's own thread. One that is past its time can buy nothing."""
    loop, is_over = asyncio.get_running_loop(), False
    asking: set[asyncio.Task[Any]] = set()

    async def buy(system: str, prompt: str, max_tokens: int) -> str:
        if is_over:
            raise TimeoutError("`ask` works only until its hook returns or runs out of time.")
        asking.update(filter(None, [asyncio.current_task()]))
        mask = context.tool_env.masker().text
        request = ModelRequest(mask(system), [Message.user(mask(prompt))], [], max_tokens)
        key = derived_id(hook.moment, occasion, request.system, mask(prompt), max_tokens)
        checks = () if occasion.startswith("judge/") else context.contract.verifier
        judges = sum(isinstance(check, JudgeCheck) for check in checks)
        return await _answer(worker, context, f"{PURPOSE}{hook.plugin}/{key}", request, judges)

    def ask(prompt: str, *, system: str = _SYSTEM, max_tokens: int = 1024) -> str:
        if not (prompt.strip() and len(prompt) + len(system) <= LONGEST_PROMPT and max_tokens > 0):
            raise ValueError(f"`ask` takes 1 to {LONGEST_PROMPT:,} characters, and some tokens.")
        return asyncio.run_coroutine_threadsafe(buy(system, prompt, max_tokens), loop).result()

    try:
        yield ask
    finally:
        is_over = True
        for task in asking:
            task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)


async def _answer(
    worker: WorkerContext, context: RunContext, purpose: str, request: ModelRequest, judges: int
) -> str:
    # Not at the top, because a model call runs hooks.
    from perdure.activities.model.attempt import ModelCall, ask_model

    def keep(db: Session, _run: RunRow, reply: ModelReply) -> str:
        text = runs.attempts(db, context.id, purpose)[0].answer = reply.message.text
        return text

    question = ModelCall(purpose, lambda *_: request, keep, judges, may_wait_long=False)
    while True:
        for attempt in await worker.store.read(runs.attempts, context.id, purpose):
            if attempt.answer is not None:
                return attempt.answer
        try:
            return await ask_model(worker, context, question)
        except TryAgain as failed_attempt:  # `budget.retries` bounds these.
            await asyncio.sleep(failed_attempt.delay)
