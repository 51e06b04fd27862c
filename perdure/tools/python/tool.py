"""Runs a `@perdure.tool` function, its check and its undo, as the ledger expects of a tool."""

import asyncio
import inspect
import json
import re
from collections.abc import Callable
from typing import Any, Literal

from pydantic import BaseModel, PydanticUserError
from pydantic_core import to_jsonable_python

from perdure.contracts.templates import references
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.masking import Masker
from perdure.core.messages import JsonObject
from perdure.core.user_code import in_daemon, is_cancelled, located
from perdure.tools.actions.declared import business_key, declared_traits, fits_receipt
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    ToolError,
    ToolUnavailable,
)
from perdure.tools.python.declaration import DeclaredFunction, MissingSecret, ToolContext
from perdure.tools.python.signatures import Signature
from perdure.tools.typed import TypedTool

LONGEST_RESULT = 5_000_000

Part = Literal["do", "check", "undo"]

_running: list[tuple[Part, str]] = []
"""The part and the effect key of each running thread.

A thread cannot be stopped, so it outlasts a time-out.
"""

_secrets_read: set[tuple[str, str]] = set()
"""The secrets that functions have read.

They are masked for as long as the process lives, since a function may keep a secret for its next
call.
"""


class FunctionTool(TypedTool[BaseModel]):
    def __init__(self, function: DeclaredFunction) -> None:
        """Raises UsageError if the function cannot be a tool."""
        self._options = options = function.options
        self.trusted = options.trusted
        parts: dict[Part, Callable[..., Any] | None]
        parts = {"do": function.function, "check": function.checker, "undo": function.undoer}
        self._parts = {part: Signature.of(each) for part, each in parts.items() if each}
        name = function.function.__name__
        self._refuse_contradictions(name)
        try:
            description = inspect.getdoc(function.function) or ""
            super().__init__(name, description, self._parts["do"].model())
        except (PydanticUserError, TypeError) as error:
            cause = f"An argument of `{name}` cannot be given as JSON: {str(error).split('. ')[0]}"
            fix = "Use types such as str, int, list, Literal, a dataclass or a pydantic model."
            raise UsageError(f"{cause.splitlines()[0].rstrip('.')}.", fix) from None
        self.traits = declared_traits(
            read_only=options.read_only,
            idempotent=options.idempotent,
            has_check="check" in self._parts,
            has_undo="undo" in self._parts,
            key_lifetime=options.key_lifetime,
            once_for=options.once_for,
        )

    def timeout(self, call: Invocation) -> float:
        return self._options.timeout.total_seconds()

    def once_per(self, call: Invocation) -> str | None:
        return business_key(self._options.once_per, call)

    async def prepare(self, call: Invocation) -> JsonObject:
        """Records whether the undo needs the result, so that a plan need not load the function."""
        wanted = self._parts["undo"].parameters.get("result") if "undo" in self._parts else None
        is_needed = wanted and wanted.default is wanted.empty and "check" not in self._parts
        return {"undo_needs_result": True} if is_needed else {}

    async def run(self, call: Invocation) -> InvocationResult:
        try:
            value = await self._invoke("do", call, call.key, self.timeout(call))
        except OutcomeUnknown as error:
            if self._options.read_only:
                raise ToolError(str(error)) from None
            raise
        return await asyncio.to_thread(_result, value)

    async def check(self, call: Invocation) -> InvocationResult | None:
        if "check" not in self._parts:
            return await super().check(call)
        return await self._look_up(call, self.timeout(call))

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        if "undo" not in self._parts:
            return await super().undo(call, receipt, key)
        if ("do", call.key) in _running:
            raise ToolUnavailable(f"{self.spec.name} is still running, so it cannot be undone yet.")
        seconds = self.timeout(call)
        if receipt is None and (wanted := self._parts["undo"].parameters.get("result")):
            if "check" in self._parts:
                seconds /= 2
                try:
                    found = await self._look_up(call, seconds)
                except OutcomeUnknown as error:
                    raise ToolUnavailable(
                        f"The undo needs what its check returns. {error}"
                    ) from None
                if found is None:
                    return InvocationResult("There is nothing to undo: its check does not find it.")
                receipt = found.receipt
            if receipt is None and wanted.default is wanted.empty:
                raise ToolError(
                    f"The undo of {self.spec.name} needs its `result`, which was not recorded "
                    "and which no check returns. Undo it by hand."
                )
        extra = {} if receipt is None else {"result": receipt}
        value = await self._invoke("undo", call, key, seconds, extra)
        return await asyncio.to_thread(_result, value)

    async def _look_up(self, call: Invocation, seconds: float) -> InvocationResult | None:
        # This is read first, since a thread that ends during the check may act after the check
        # looked.
        could_still_act = ("do", call.key) in _running
        try:
            found = await self._invoke("check", call, call.key, seconds)
        except ToolError as error:
            raise OutcomeUnknown(str(error)) from None
        if could_still_act and not found:
            raise OutcomeUnknown(f"{self.spec.name} is still running, past its time limit.")
        if not found:
            return None
        return await asyncio.to_thread(_result, None if found is True else found)

    async def _invoke(
        self,
        part: Part,
        call: Invocation,
        key: str,
        seconds: float,
        extra: dict[str, Any] | None = None,
    ) -> Any:
        """Calls the function, its check or its undo.

        Raises only ToolError or OutcomeUnknown, with secrets masked.
        """
        signature = self._parts[part]
        function = signature.function
        typed = (value for _, value in self.args(call))
        available = dict(zip(self._parts["do"].parameters, typed, strict=True)) | (extra or {})
        context = ToolContext(
            key, call.tool_env.workspace, call.key, lambda name: _secret(call, name)
        )
        arguments = signature.bind(available, context)
        limit = asyncio.timeout(seconds)
        try:
            async with limit:
                if inspect.iscoroutinefunction(function):
                    return await function(**arguments)
                return await _in_thread(part, call.key, lambda: function(**arguments))
        except BaseException as error:  # Even `sys.exit()` must not end the worker.
            if is_cancelled():
                raise
            name = function.__name__
            if limit.expired():
                raise OutcomeUnknown(f"{name} did not finish in {seconds:g} s.") from None
            mask = Masker(_secrets_read.copy()).text
            if not isinstance(error, ToolError):
                raise OutcomeUnknown(mask(f"{name} raised {located(error, function)}")) from None
            # A keyed call may be a resend, and a missing secret says nothing about the first send.
            keyed = self.traits.effect_class is EffectClass.KEYED
            may_retry = keyed and isinstance(error, MissingSecret)
            raise (ToolUnavailable if may_retry else ToolError)(mask(str(error))) from None

    def _refuse_contradictions(self, name: str) -> None:
        options, known = self._options, self._parts["do"].parameters
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name):
            fix = "Use up to 64 ASCII letters, digits and `_`."
            raise UsageError(f"`{name}` cannot be a tool's name.", fix)
        if options.read_only and (len(self._parts) > 1 or options.once_per):
            cause = f"`{name}` is a read, so a check, an undo or `once_per` would never be used."
            raise UsageError(cause, "Remove that, or `read_only`.")
        if options.once_for and not options.once_per:
            raise UsageError(f"`{name}` has `once_for` and no `once_per`.", "Add `once_per`.")
        if options.once_per is not None:
            example = 'Write it like `once_per="{param.title}"`.'
            if not isinstance(options.once_per, str):
                raise UsageError(f"`once_per` of `{name}` must be text.", example)
            # `{title}` would be literal text, and make every call after the first a duplicate.
            unknown = [f"{{{each}}}" for each in known if f"{{{each}}}" in options.once_per] + [
                str(found)
                for found in references(options.once_per)
                if found.namespace not in ("input", "run")
                and not (found.namespace == "param" and found.name in known)
            ]
            if unknown:
                raise UsageError(f"`{unknown[0]}` has no value in `once_per` of `{name}`.", example)
        for part, signature in self._parts.items():
            given = [*known, "result"] if part == "undo" else list(known)
            for wanted, parameter in signature.parameters.items():
                if wanted not in given and parameter.default is parameter.empty:
                    cause = f"The {part} of `{name}` takes `{wanted}`, which `{name}` does not."
                    fix = "Remove it, or annotate it with `perdure.ToolContext`."
                    raise UsageError(cause, did_you_mean(wanted, given) or fix)


async def _in_thread(part: Part, key: str, work: Callable[[], Any]) -> Any:
    def noted() -> Any:
        try:
            return work()
        finally:
            _running.remove((part, key))

    _running.append((part, key))
    return await in_daemon(noted, f"tool {part} {key}")


def _secret(call: Invocation, name: str) -> str | None:
    if value := call.tool_env.secret(name):
        _secrets_read.add((name, value))
    return value


def _result(value: Any) -> InvocationResult:
    """Converts a return value to a result. It never raises, because the call has happened."""
    try:
        data = to_jsonable_python(value, fallback=repr, inf_nan_mode="null")
        data = Masker(_secrets_read.copy()).data(data)
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    except Exception as error:
        return InvocationResult(
            f"Done. Its result cannot be written as JSON ({type(error).__name__})."
        )
    if len(text) > LONGEST_RESULT:
        text = f"{text[:LONGEST_RESULT]}\n[The rest of the result is left out.]"
    return InvocationResult(
        "Done." if data in (None, "") else text, data if fits_receipt(data) else None
    )
