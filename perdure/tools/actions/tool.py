"""Turns a contract's action into a tool, and each way that its calls can end into an outcome."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from perdure.contracts.actions import Action, ActionCall, HttpCall, RunCall
from perdure.contracts.params import InvalidValues, check_values, params_schema
from perdure.contracts.templates import Reference, TemplateError, references, strings
from perdure.core.messages import JsonObject, ToolSpec
from perdure.network import http
from perdure.tools.actions.declared import (
    as_tool_error,
    business_key,
    declared_traits,
    fits_receipt,
    missing_result,
    public_values,
)
from perdure.tools.actions.http_call import (
    GONE,
    ActionRequest,
    build_request,
    show_request,
    verdict,
)
from perdure.tools.actions.run_call import (
    ActionProgram,
    build_program,
    refuse_options,
    show_program,
)
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    Tool,
    ToolError,
    ToolUnavailable,
)
from perdure.tools.contract_commands.runner import PreparedCommand
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.process import OUTPUT_LIMIT, STOPPING_TIME, ProcessResult

_LONGEST_EXCERPT = 2000
_SANDBOX_TIME = 10
"""Seconds for setting up the sandbox, and for recording what the program changed."""


class ActionTool(Tool):
    def __init__(self, name: str, action: Action) -> None:
        self._action, self.trusted = action, action.trusted
        self._seconds = action.timeout.total_seconds()
        self._calls = [each for each in (action.do, action.check, action.undo) if each]
        self._undo_needs = _used(action.undo, "result")
        schema = params_schema(action.params)
        self.spec = ToolSpec(name=name, description=action.description, parameters=schema)
        undo = action.undo
        self.traits = declared_traits(
            read_only=action.read_only,
            idempotent=action.idempotent,
            has_check=action.check is not None,
            has_undo=undo is not None,
            undo_may_repeat=isinstance(undo, HttpCall) and undo.method in ("delete", "put"),
            key_lifetime=action.key_lifetime,
            once_for=action.once_for,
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
            await asyncio.to_thread(self._build, self._action.do, call, call.key)
        # The request is stored for a person who has to find out whether the call happened.
        return {"request": run_masker(call.tool_env).text(await self.preview(call))}

    async def run(self, call: Invocation) -> InvocationResult:
        refusal = _refusal(self.traits.effect_class)
        with as_tool_error(refusal):
            target = await asyncio.to_thread(self._build, self._action.do, call, call.key)
        if isinstance(target, ActionRequest):
            answer = await self._send(target, self._seconds, refusal)
            return await self._result_or_error(target, answer, call)
        finished = await self._execute(target, call, self._seconds, refusal)
        return await asyncio.to_thread(self._program_result, target, finished)

    async def check(self, call: Invocation) -> InvocationResult | None:
        return await self._look_up(call, self._seconds)

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        undo, seconds = self._action.undo, self._seconds
        if undo is None:
            return await super().undo(call, receipt, key)
        if self._lacking(receipt) and self._action.check:
            started = time.monotonic()
            try:
                found = await self._look_up(call, seconds / 2)
            except OutcomeUnknown as error:
                raise ToolUnavailable(f"The undo needs what its check returns. {error}") from None
            if found is None:
                return InvocationResult("There is nothing to undo: its check does not find it.")
            receipt, seconds = found.receipt, seconds - (time.monotonic() - started)
        if lacking := self._lacking(receipt):
            why = "its check does not return it" if self._action.check else "it has no check to ask"
            raise ToolError(
                f"The undo of {self.spec.name} needs `{lacking}`, which was not recorded, "
                f"and {why}. Undo it by hand."
            )

        refusal = _refusal(self.traits.undo_class)
        with as_tool_error(refusal):
            target = await asyncio.to_thread(self._build, undo, call, key, receipt)
        if isinstance(target, ActionRequest):
            answer = await self._send(target, seconds, refusal)
            if target.method == "DELETE" and answer.status in GONE:
                return InvocationResult("It was already gone.")
            return await self._result_or_error(target, answer, call)
        finished = await self._execute(target, call, seconds, refusal)
        if finished.exit_code:
            raise ToolError(
                await _explain(f"{target} {finished.ending}.", _output_of(finished), call)
            )
        return await asyncio.to_thread(self._program_result, target, finished)

    def _build(
        self, template: ActionCall, call: Invocation, key: str, receipt: Any = None
    ) -> ActionRequest | ActionProgram:
        do = self._action.do
        names = {found.name for found in (*_used(template, "secret"), *_used(do, "secret"))}
        secrets = {name: value for name in names if (value := call.tool_env.settings.get(name))}
        values = {**public_values(call), "secret": secrets, "result": receipt}
        if isinstance(template, HttpCall):
            return build_request(template, do, values, key)
        return build_program(template, values, key)

    def _show(self, call: Invocation) -> str:
        """Formats what `do` sends or runs, with placeholders in place of secrets."""
        do = self._action.do
        # The markers are digits, which no escaping changes and a shell's arithmetic accepts.
        markers = {found.name: str(10**30 + uuid4().int % 10**30) for found in _used(do, "secret")}
        values = {**public_values(call), "secret": markers}
        if isinstance(do, HttpCall):
            shown = show_request(do, values, call.key)
        else:
            shown = show_program(do, values)
        for name, marker in markers.items():
            shown = shown.replace(marker, f"{{secret.{name}}}")
        return shown

    async def _look_up(self, call: Invocation, seconds: float) -> InvocationResult | None:
        if self._action.check is None:
            return await super().check(call)
        try:
            target = await asyncio.to_thread(self._build, self._action.check, call, call.key)
            if isinstance(target, ActionRequest):
                # A redirect is not followed: a login page's 200 would pass for "it happened".
                answer = await self._send(target, seconds, ToolError)
                if answer.ok:
                    return await asyncio.to_thread(self._http_result, answer)
                if answer.status in GONE:
                    return None
                what, output = _describe_status(target, answer), answer.text
            else:
                finished = await self._execute(target, call, seconds, ToolError)
                if finished.exit_code == 0:
                    return await asyncio.to_thread(self._program_result, target, finished)
                if finished.exit_code == 1:
                    return None
                what, output = f"{target} {finished.ending}.", _output_of(finished)
        except (TemplateError, ToolError) as error:
            raise OutcomeUnknown(str(error)) from None
        raise OutcomeUnknown(await _explain(what, output, call))

    async def _send(
        self, request: ActionRequest, seconds: float, refusal: type[ToolError]
    ) -> http.Response:
        read = self._action.read_only
        try:
            return await request.send(seconds, follow_redirects=read)
        except http.NotSent as error:
            raise (ToolUnavailable if error.passing else refusal)(str(error)) from None
        except http.NoAnswer as error:
            if error.partial and not read:  # The status alone shows the outcome of a write.
                return error.partial
            raise (ToolUnavailable if read else OutcomeUnknown)(str(error)) from None

    async def _result_or_error(
        self, request: ActionRequest, answer: http.Response, call: Invocation
    ) -> InvocationResult:
        action = self._action
        if error := verdict(answer, read=action.read_only, honours_keys=action.idempotent):
            raise error(await _explain(_describe_status(request, answer), answer.text, call))
        return await asyncio.to_thread(self._http_result, answer)

    async def _execute(
        self, program: ActionProgram, call: Invocation, seconds: float, refusal: type[ToolError]
    ) -> ProcessResult:
        """Runs the program. Raises unless it exits by itself with an exit code."""
        read = self._action.read_only
        try:
            ready = await asyncio.to_thread(
                PreparedCommand, program.call, call.tool_env, program.argv, program.env
            )
            # A write that is stopped half-way is in doubt, so a cancelled run waits for it.
            interrupt = call.interrupt if read else None
            outcome = await ready.run(seconds, interrupt, limit=OUTPUT_LIMIT, merge_stderr=False)
        except ToolError as error:
            raise refusal(str(error)) from None
        errors = "\n".join(filter(None, (outcome.finished.errors.rstrip(), outcome.advice)))
        finished = replace(outcome.finished, errors=errors)
        if finished.timed_out or finished.interrupted or finished.exit_code < 0:
            why = await _explain(f"{program} {finished.ending}.", _output_of(finished), call)
            raise ToolError(why) if read else OutcomeUnknown(why)
        return finished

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
        text = _output_of(finished)
        if finished.exit_code or not text:
            text = f"{text}\n{program} {finished.ending}.".lstrip()
        return InvocationResult(
            text, self._receipt(finished.output), is_error=finished.exit_code != 0
        )

    def _receipt(self, text: str) -> Any:
        """Parses the JSON in `text`. If it is too large, only what the undo refers to is kept."""
        try:
            whole = json.loads(text)
        except (ValueError, RecursionError):
            return None
        if fits_receipt(whole):
            return whole
        kept: JsonObject = {}
        for reference in sorted(self._undo_needs, key=lambda found: -len(found.path)):
            with suppress(TemplateError):
                value = reference.resolve({"result": whole})
                *parents, last = reference.namespace, *reference.path
                branch = kept
                for step in parents:
                    branch = branch.setdefault(step, {})
                branch[last] = value
        return kept.get("result") if fits_receipt(kept) else None

    def _lacking(self, receipt: Any) -> str | None:
        return missing_result(self._action.undo and self._action.undo.model_dump(), receipt)


def _used(template: ActionCall | None, namespace: str) -> list[Reference]:
    texts = strings(template.model_dump() if template else None)
    return [ref for _, text in texts for ref in references(text) if ref.namespace == namespace]


def _refusal(effect_class: EffectClass) -> type[ToolError]:
    """Returns the error type for a call that could not be made.

    A keyed call may be a resend, and failing to make it says nothing about the first send.
    """
    return ToolUnavailable if effect_class is EffectClass.KEYED else ToolError


def _describe_status(request: ActionRequest, answer: http.Response) -> str:
    what = f"{request} answered {answer.status}"
    if 300 <= answer.status < 400 and (location := answer.headers.get("location")):
        return f"{what}, a redirect to {http.describe(location)} that was not followed."
    return f"{what}."


def _output_of(finished: ProcessResult) -> str:
    return "\n".join(filter(None, (finished.output.rstrip(), finished.errors.rstrip())))


async def _explain(what: str, output: str, call: Invocation) -> str:
    # Masking comes first, because a secret that was cut in half would not be recognised.
    output = await asyncio.to_thread(lambda: run_masker(call.tool_env).text(output).strip())
    return f"{what} {output[:_LONGEST_EXCERPT]}{'…' * (len(output) > _LONGEST_EXCERPT)}".rstrip()
