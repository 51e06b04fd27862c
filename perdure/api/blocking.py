"""The Python API for plain scripts."""

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from perdure.api.asynchronous import AnyContract, AsyncPerdure, PathLike
from perdure.api.results import Event, Rollout, Run
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncPerdure, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Perdure", P], T]:
    @wraps(method, assigned=("__name__", "__doc__"))
    def call(self: "Perdure", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._finish(method(self._inner, *args, **kwargs))

    return call


class Perdure:
    """`AsyncPerdure` without `await`.

    Its event loop has a thread of its own, so it also works in a notebook, where one runs already.
    """

    def __init__(
        self,
        home: PathLike | None = None,
        *,
        profile: str = DEFAULT_PROFILE,
        principal: str = OWNER,
    ) -> None:
        self._inner = AsyncPerdure(home, profile=profile, principal=principal)
        self._loop, closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(
            target=_serve, args=(self._loop, closing, self._inner), name="perdure", daemon=True
        )
        self._thread.start()
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, closing.set)
        self._stop.atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections to the store. The service keeps running."""
        self._stop()
        self._thread.join()

    load = _blocking(AsyncPerdure.load)
    start = _blocking(AsyncPerdure.start)
    rollout = _blocking(AsyncPerdure.rollout)
    ask = _blocking(AsyncPerdure.ask)
    send = _blocking(AsyncPerdure.send)
    sessions = _blocking(AsyncPerdure.sessions)
    history = _blocking(AsyncPerdure.history)
    delete_session = _blocking(AsyncPerdure.delete_session)
    get = _blocking(AsyncPerdure.get)
    wait = _blocking(AsyncPerdure.wait)
    approve = _blocking(AsyncPerdure.approve)
    answer = _blocking(AsyncPerdure.answer)
    deny = _blocking(AsyncPerdure.deny)
    resolve = _blocking(AsyncPerdure.resolve)
    cancel = _blocking(AsyncPerdure.cancel)
    diff = _blocking(AsyncPerdure.diff)
    undo_plan = _blocking(AsyncPerdure.undo_plan)
    compensate = _blocking(AsyncPerdure.compensate)

    def stream(self, run: Run | str) -> Generator[Event, None, None]:
        """The run's events, from its first until it has ended. It waits while a person is asked."""
        events = self._inner.stream(run)

        async def following() -> Event | None:
            return await anext(events, None)

        while event := self._finish(following()):
            yield event

    def _finish(self, work: Coroutine[Any, Any, T]) -> T:
        if not self._stop.alive:
            work.close()
            raise UsageError("This Perdure is closed.", "Make a new one.")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, it must not keep polling in the background.


def rollout(
    contract: AnyContract,
    inputs: Mapping[str, Any] | None = None,
    *,
    model: str | None = None,
    workspace: PathLike | None = None,
    scratch: bool = False,
    dry_run: bool = False,
) -> Rollout:
    """`Perdure().rollout(...)`, on connections of its own. Safe in many threads at once."""
    with Perdure() as runtime:
        return runtime.rollout(
            contract, inputs, model=model, workspace=workspace, scratch=scratch, dry_run=dry_run
        )


def _serve(loop: asyncio.AbstractEventLoop, closing: asyncio.Event, inner: AsyncPerdure) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(closing.wait())
        runner.run(inner.close())
