"""Calls a plugin's function, such as a hook, with only the named arguments that it declares."""

import asyncio
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from perdure.core.errors import UsageError, did_you_mean
from perdure.core.labels import one_line
from perdure.core.masking import Masker
from perdure.core.problems import listed
from perdure.core.user_code import in_daemon, is_cancelled, located

LONGEST_REASON = 1000


class CallbackError(Exception):
    """A plugin's function raised or timed out.

    The message is masked, and is worded to follow the function's name.
    """

    def __init__(self, message: str, error: BaseException | None = None) -> None:
        super().__init__(message)
        self.error = error


@dataclass(frozen=True)
class Callback:
    function: Callable[..., Any]
    parameters: dict[str, bool]
    """Each parameter's name, and whether it is required."""
    takes_any: bool

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Callback":
        found = inspect.signature(function).parameters.values()
        named = (p for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
        takes_any = any(p.kind is p.VAR_KEYWORD for p in found)
        return cls(function, {p.name: p.default is p.empty for p in named}, takes_any)

    def lacking(self, given: Collection[str]) -> list[str]:
        return [name for name, needed in self.parameters.items() if needed and name not in given]

    def require_only(self, facts: Collection[str], what: str) -> None:
        for name in self.lacking(facts):
            fix = did_you_mean(name, facts) or f"It can take {listed(facts, 'and')}."
            raise UsageError(f"Its {what} takes `{name}`, which is not given.", fix)

    def check_options(self, name: str, options: Collection[str], facts: Collection[str]) -> None:
        """Raises UsageError unless a contract's `options` match the function's parameters.

        Parameters named in `facts` are supplied by Perdure, and are not options.
        """
        known = [each for each in self.parameters if each not in facts]
        for option in options:
            if option in facts or not (self.takes_any or option in known):
                fix = did_you_mean(option, known) or "Remove it."
                raise UsageError(f"`{name}` has no option `{option}`.", fix)
        for option in self.lacking([*facts, *options]):
            raise UsageError(f"`{name}` needs the option `{option}`.", "Add it under `options`.")

    async def call(
        self, facts: Mapping[str, Any], seconds: float, masker: Masker, **unmasked: Any
    ) -> Any:
        """Calls the function with masked copies, so it can change nothing. Raises CallbackError."""

        def work() -> Any:
            given = {name: masker.data(v) for name, v in facts.items() if self._takes(name)}
            given |= {name: value for name, value in unmasked.items() if self._takes(name)}
            return finished(self.function(**given))

        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                return await in_daemon(work, "plugin")
        except BaseException as error:  # Even `sys.exit()` must not end the worker.
            if is_cancelled():
                raise
            if limit.expired():
                raise CallbackError(f"did not finish in {seconds:g} s") from None
            why = reason(located(error, self.function), masker)
            raise CallbackError(f"raised {why}", error) from None

    def _takes(self, name: str) -> bool:
        return self.takes_any or name in self.parameters


def finished(value: Any) -> Any:
    """Runs a coroutine in a loop of its own, where one that blocks cannot stall the worker."""
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def reason(text: str, masker: Masker) -> str:
    return one_line(masker.text(text), LONGEST_REASON).rstrip(".")
