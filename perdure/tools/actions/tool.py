"""Turns a contract's action into a tool, and each way that its calls can end into an outcome."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from perdure.contracts import token_markers
from perdure.contracts.actions import Action, ActionCall, HttpCall, RunCall
from perdure.contracts.params import InvalidValues, check_values, params_schema
from perdure.contracts.templates import TemplateError, as_text, render, render_url
from perdure.core import audit
from perdure.core.errors import PerdureError
from perdure.core.messages import JsonObject, ToolSpec
from perdure.network import http
from perdure.tools.actions import push, undo_conditions
from perdure.tools.actions.caller import (
    ActionCaller,
    NotThere,
    describe_status,
    explain,
    output_of,
    unavailable,
)
from perdure.tools.actions.declared import (
    as_tool_error,
    business_key,
    declared_traits,
    how_to_give_result,
    missing_result,
    public_values,
    receipt_of,
    used,
)
from perdure.tools.actions.http_call import (
    GONE,
    ActionRequest,
    show_request,
    verdict,
)
from perdure.tools.actions.run_call import (
    ActionProgram,
    refuse_options,
    show_program,
)
from perdure.tools.base import (
    TOO_LARGE_FOR_A_VALUE,
    EffectClass,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    Tool,
    ToolError,
    ToolUnavailable,
)
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.process import OUTPUT_LIMIT, STOPPING_TIME, ProcessResult

_SANDBOX_TIME = 10
"""Seconds for setting up the sandbox, and for recording what the program changed."""


class ActionTool(Tool):
    def __init__(self, name: str, action: Action) -> None:
        self._action, self.trusted = action, action.trusted
        self._seconds = action.timeout.total_seconds()
        self._caller = ActionCaller(action)
        self._calls = list(action.calls.values())
        self._undo_needs = [*used(action.undo, "result"), *used(action.before_undo, "result")]
        schema = params_schema(action.params)
        self.spec = ToolSpec(name=name, description=action.description, parameters=schema)
        traits = declared_traits(
            read_only=action.read_only,
            idempotent=action.idempotent,
            has_check=action.check is not None,
            has_undo=action.undo is not None,
            undo_may_repeat=undo_conditions.may_repeat(action),
            key_lifetime=action.key_lifetime,
            once_for=action.once_for,
        )
        self.traits = replace(
            traits, reads_first=bool(action.before), after_verify=bool(action.push)
        )

    def parse(self, arguments: JsonObject) -> JsonObject:
        params = self._action.params
        try:
            parsed = check_values(params, arguments)
            for each in self._calls:
                if isinstance(each, RunCall):
                    refuse_options(each, params, {"param": parsed})
        except (InvalidValues, TemplateError) as error:
            raise ToolError(str(error)) from None
        return parsed

    def timeout(self, call: Invocation) -> float:
        runs_a_program = any(isinstance(each, RunCall) for each in self._calls)
        return self._seconds + (STOPPING_TIME + _SANDBOX_TIME if runs_a_program else 0)

    def once_per(self, call: Invocation) -> str | None:
        return business_key(self._action.once_per, call)

    async def preview(self, call: Invocation) -> str:
        with as_tool_error():
            return await asyncio.to_thread(self._show, call)

    async def prepare(self, call: Invocation) -> JsonObject:
        """Refuses a call that cannot be made, before anyone is asked to approve it."""
        with as_tool_error():
            await asyncio.to_thread(self._caller.build, self._action.do, call, call.key)
        prepared: JsonObject = {}
        if stated := self._action.push:
            with as_tool_error():
                message = render(stated.message, public_values(call))
            prepared["commit"] = await asyncio.to_thread(push.commit, call.tool_env, message)
        # The request is stored for a person who has to find out whether the call happened.
        return {**prepared, "request": run_masker(call.tool_env).text(await self.preview(call))}

    async def read_first(self, call: Invocation) -> Any:
        action = self._action
        assert action.before
        try:
            answer = await self._caller.read(action.before, call, self._seconds)
            await asyncio.to_thread(undo_conditions.require_storable, action, answer, call.tool_env)
        except ToolError as error:
            error.args = (f"Nothing was sent, because `before` failed. {error}",)
            raise
        return answer

    async def run(self, call: Invocation) -> InvocationResult:
        if (branch := await asyncio.to_thread(self._caller.branch, call)) is None:
            return await self._do(call, self._seconds)
        await audit.address(branch.url)
        is_new = await asyncio.to_thread(branch.create, self._seconds / 2)
        try:
            return await self._do(call, self._seconds / 4)
        except (ToolError, PerdureError):  # A call that failed gets no undo, so it leaves nothing.
            # Only a keyed call is sent again while an earlier attempt may have happened.
            if is_new or not self._action.idempotent:
                with suppress(ToolError):
                    await asyncio.to_thread(push.remove_unused, branch, call, self._seconds / 4)
            raise

    async def _do(self, call: Invocation, seconds: float) -> InvocationResult:
        refusal = _refusal(self.traits.effect_class)
        with as_tool_error(refusal):
            target = await asyncio.to_thread(self._caller.build, self._action.do, call, call.key)
        if isinstance(target, ActionRequest):
            answer = await self._caller.send(target, seconds, refusal)
            return await self._result_or_error(target, answer, call)
        finished = await self._caller.execute(target, call, seconds, refusal)
        if call.as_value and finished.exit_code == 0:
            output, is_cut = finished.output.rstrip("\n"), finished.truncated
            text = f"The output is over the limit of {OUTPUT_LIMIT:,} bytes." if is_cut else output
            return InvocationResult(text, self._receipt(output), is_error=is_cut)
        return await asyncio.to_thread(self._program_result, target, finished)

    async def check(self, call: Invocation) -> InvocationResult | None:
        return await self._look_up(call, self._seconds)

    async def clean_up(self, call: Invocation) -> None:
        if branch := await asyncio.to_thread(self._caller.branch, call):
            await asyncio.to_thread(push.remove_unused, branch, call, self._seconds / 2)

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        action, deadline = self._action, time.monotonic() + self._seconds
        if action.undo is None:
            return await super().undo(call, receipt, key)
        wants_result = receipt is None and undo_conditions.looks_at(action, "result")
        if (self._lacking(receipt) or wants_result) and action.check:
            try:
                found = await self._look_up(call, self._seconds / 2)
            except OutcomeUnknown as error:
                raise ToolUnavailable(f"The undo needs what its check returns. {error}") from None
            if found is None:
                await self.clean_up(call)
                return InvocationResult("There is nothing to undo: its check does not find it.")
            receipt = found.receipt
        if lacking := self._lacking(receipt):
            why = "its check does not return it" if action.check else "it has no check to ask"
            raise ToolError(
                f"The undo of {self.spec.name} needs `{lacking}`, which was not recorded, "
                f"and {why}. {how_to_give_result(call.effect_id)}"
            )

        values = {**self._caller.values(call), "result": receipt}
        read = action.before_undo or action.before
        if read and undo_conditions.looks_at(action, "now"):
            with suppress(NotThere):
                values["now"] = await self._caller.read(read, call, _left(deadline) / 2, receipt)
        with as_tool_error():
            is_needed = undo_conditions.is_needed(action, values)
        if is_needed:
            result = await self._send_undo(action.undo, call, receipt, key, _left(deadline))
        else:
            result = InvocationResult("There is nothing to undo, as its `skip_undo_if` shows.")
        if branch := await asyncio.to_thread(self._caller.branch, call):
            removal = await asyncio.to_thread(branch.remove, _left(deadline))
            is_told = is_needed and isinstance(action.undo, HttpCall)
            return InvocationResult(f"{result.text} {removal}" if is_told else removal)
        return result

    async def _send_undo(
        self, undo: ActionCall, call: Invocation, receipt: Any, key: str, seconds: float
    ) -> InvocationResult:
        refusal = _refusal(self.traits.undo_class)
        with as_tool_error(refusal):
            target = await asyncio.to_thread(self._caller.build, undo, call, key, receipt)
        if isinstance(target, ActionRequest):
            answer = await self._caller.send(target, seconds, refusal)
            if target.method == "DELETE" and answer.status in GONE:
                return InvocationResult("It was already gone.")
            await self._result_or_error(target, answer, call)
            sent, done = (_address(each, call, receipt) for each in (undo, self._action.do))
            return InvocationResult(f"Sent {sent}, to take back {done}.")
        finished = await self._caller.execute(target, call, seconds, refusal)
        if finished.exit_code:
            raise ToolError(
                await explain(f"{target} {finished.ending}.", output_of(finished), call)
            )
        return await asyncio.to_thread(self._program_result, target, finished)

    def _show(self, call: Invocation) -> str:
        """Formats what `do` sends or runs, with placeholders in place of secrets."""
        do = self._action.do
        markers = {found.name: token_markers.digits(str(found)) for found in used(do, "secret")}
        values = {**public_values(call), "secret": markers}
        if isinstance(do, HttpCall):
            shown = show_request(do, values, call.key)
        else:
            shown = show_program(do, values)
        for name, marker in markers.items():
            shown = shown.replace(marker, f"{{secret.{name}}}")
        if stated := self._action.push:
            with suppress(TemplateError):  # The address holds a secret.
                name, url = (
                    render(each, public_values(call)) for each in (stated.branch, stated.to)
                )
                shown += f"\n\nFirst it pushes the branch {name} to {url}, with these changes:"
            shown = "\n".join([shown, *push.changed_files(call.tool_env)])
        return token_markers.shown(shown)

    async def _look_up(self, call: Invocation, seconds: float) -> InvocationResult | None:
        if (check := self._action.check) is None:
            return await super().check(call)
        try:
            if check.select:
                found = await self._caller.read(check, call, seconds)
                return self._found(found) if found else None
            match await self._caller.ask(check, call, seconds):
                case ActionRequest(), http.Response() as answer:
                    return await asyncio.to_thread(self._http_result, answer)
                case ActionProgram() as program, ProcessResult() as finished:
                    return await asyncio.to_thread(self._program_result, program, finished)
        except NotThere:
            pass
        except ToolError as error:
            raise OutcomeUnknown(str(error)) from None
        return None

    def _found(self, found: Any) -> InvocationResult:
        # A filter gives a list, where `do` gives the one thing that it made.
        takes_a_list = any(reference.name.isdecimal() for reference in self._undo_needs)
        is_one = isinstance(found, list) and len(found) == 1 and not takes_a_list
        result = found[0] if is_one else found
        return InvocationResult(as_text(result), receipt_of(result, self._undo_needs))

    async def _result_or_error(
        self, request: ActionRequest, answer: http.Response, call: Invocation
    ) -> InvocationResult:
        action = self._action
        if error := verdict(answer, read=action.read_only, honours_keys=action.idempotent):
            why = await explain(describe_status(request, answer), answer.text, call)
            raise unavailable(why, answer) if error is ToolUnavailable else error(why)
        if call.as_value and action.read_only and answer.truncated:
            raise ToolError(TOO_LARGE_FOR_A_VALUE)
        if call.as_value and not answer.text.strip():
            return InvocationResult("")
        return await asyncio.to_thread(self._http_result, answer)

    def _http_result(self, answer: http.Response) -> InvocationResult:
        head = f"HTTP {answer.status}"
        if location := answer.headers.get("location"):
            head += f", Location: {location}"
        text = answer.text
        if "\0" in text:
            return InvocationResult(f"{head}\n[{len(answer.body):,} bytes that are not text]")
        if answer.truncated:
            return InvocationResult(f"{head}\n{text}\n[The rest of the answer is missing.]")
        return InvocationResult(text if text.strip() else head, self._receipt(text))

    def _program_result(self, program: ActionProgram, finished: ProcessResult) -> InvocationResult:
        text = output_of(finished)
        if finished.exit_code or not text:
            text = f"{text}\n{program} {finished.ending}.".lstrip()
        return InvocationResult(
            text, self._receipt(finished.output), is_error=finished.exit_code != 0
        )

    def _receipt(self, text: str) -> Any:
        try:
            return receipt_of(json.loads(text), self._undo_needs)
        except (ValueError, RecursionError):
            return None

    def _lacking(self, receipt: Any) -> str | None:
        return missing_result(list(map(str, self._undo_needs)), receipt)


def _address(stated: ActionCall, call: Invocation, receipt: Any) -> str:
    """Names a call by its method and path, which say what it changes, unless they hold a secret."""
    if isinstance(stated, HttpCall):
        with suppress(TemplateError):
            url = render_url(stated.url, {**public_values(call), "result": receipt})
            return f"{stated.method.upper()} {http.describe(url)}"
    return "a request" if isinstance(stated, HttpCall) else "a program's work"


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def _refusal(effect_class: EffectClass) -> type[ToolError]:
    """Returns the error type for a call that could not be made.

    A keyed call may be a resend, and failing to make it says nothing about the first send.
    """
    return ToolUnavailable if effect_class is EffectClass.KEYED else ToolError
