"""Builds and makes the calls of one action, whether they are requests or programs."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from perdure.connections import placeholders
from perdure.contracts import selectors
from perdure.contracts.actions import Action, ActionCall, HttpCall
from perdure.contracts.templates import render, render_url
from perdure.core.fields import Section
from perdure.network import http
from perdure.providers.retry_after import retry_after
from perdure.tools.actions import pages, push
from perdure.tools.actions.declared import (
    as_tool_error,
    public_values,
    used,
)
from perdure.tools.actions.http_call import (
    GONE,
    ActionRequest,
    build_request,
    verdict,
)
from perdure.tools.actions.run_call import (
    ActionProgram,
    build_program,
)
from perdure.tools.base import (
    FIRST_READ,
    Invocation,
    OutcomeUnknown,
    ToolError,
    ToolUnavailable,
)
from perdure.tools.contract_commands.runner import PreparedCommand
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.process import OUTPUT_LIMIT, ProcessResult

_LONGEST_EXCERPT = 2000


class NotThere(ToolError):
    """A read says that there is no such thing."""


class ActionCaller:
    def __init__(self, action: Action) -> None:
        self._action = action

    def values(self, call: Invocation) -> dict[str, Any]:
        before = {"before": call.prepared[FIRST_READ]} if FIRST_READ in call.prepared else {}
        return public_values(call) | before

    def _secrets(self, call: Invocation, *templates: Section) -> dict[str, Any]:
        names = {found.name for each in templates for found in used(each, "secret")}
        return {"secret": {name: v for name in names if (v := call.tool_env.secret(name))}}

    def branch(self, call: Invocation) -> push.RemoteBranch | None:
        if (stated := self._action.push) is None:
            return None
        values = public_values(call) | self._secrets(call, stated)
        with as_tool_error():
            url, name = render_url(stated.to, values), render(stated.branch, values)
            token = render(stated.token, values)
        token, url = placeholders.fill_now(
            call.tool_env, [token, url], url, self._action.timeout.total_seconds() / 4
        )
        return push.RemoteBranch(
            call.tool_env, url, name, call.prepared["commit"], stated.user, token
        )

    def build(
        self, template: ActionCall, call: Invocation, key: str, receipt: Any = None
    ) -> ActionRequest | ActionProgram:
        do = self._action.do
        values = {**self.values(call), **self._secrets(call, template, do), "result": receipt}
        if isinstance(template, HttpCall):
            return replace(build_request(template, do, values, key), tool_env=call.tool_env)
        return build_program(template, values, key)

    async def read(
        self, template: ActionCall, call: Invocation, seconds: float, receipt: Any = None
    ) -> Any:
        """Returns a read's whole answer, narrowed by its `select`. Raises as `ask` does."""
        deadline = time.monotonic() + seconds
        match await self.ask(template, call, seconds, receipt):
            case ActionRequest() as request, http.Response() as answer:
                if getattr(template, "paged", False) and pages.next_page(answer):
                    data = await pages.read_all(request, answer, deadline)
                elif template.select or answer.truncated:
                    data = await pages.json_of(request, answer)
                else:
                    data = await asyncio.to_thread(selectors.data_or_text, answer.text)
            case program, ProcessResult() as finished:
                data = await asyncio.to_thread(
                    selectors.data_or_text, finished.output.removesuffix("\n")
                )
                if template.select and isinstance(data, str):
                    raise ToolError(f"{program} printed no JSON for `select`.")
        if not template.select:
            return data
        values = {**self.values(call), "result": receipt}
        with as_tool_error():
            return await asyncio.to_thread(selectors.select_json, template.select, data, values)

    async def ask(
        self, template: ActionCall, call: Invocation, seconds: float, receipt: Any = None
    ) -> tuple[ActionRequest, http.Response] | tuple[ActionProgram, ProcessResult]:
        """Makes a read. Raises NotThere for 404, 410 and exit code 1, and else ToolError."""
        # A receiver could take a `before` with the write's key for the write itself.
        key = call.key if template is self._action.check else ""
        try:
            with as_tool_error():
                target = await asyncio.to_thread(self.build, template, call, key, receipt)
            if isinstance(target, ActionProgram):
                finished = await self.execute(target, call, seconds, ToolError)
                if finished.exit_code == 0:
                    return target, finished
                why = await explain(f"{target} {finished.ending}.", output_of(finished), call)
                raise (NotThere if finished.exit_code == 1 else ToolError)(why)
            # A redirect is not followed: a login page's 200 would pass for "it happened".
            answer = await self.send(target, seconds, ToolError)
        except OutcomeUnknown as error:
            raise ToolUnavailable(str(error)) from None
        if answer.ok:
            return target, answer
        why = await explain(describe_status(target, answer), answer.text, call)
        if answer.status in GONE:
            raise NotThere(why)
        is_passing = verdict(answer, read=True, honours_keys=False) is ToolUnavailable
        raise unavailable(why, answer) if is_passing else ToolError(why)

    async def send(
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

    async def execute(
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
            why = await explain(f"{program} {finished.ending}.", output_of(finished), call)
            raise ToolError(why) if read else OutcomeUnknown(why)
        return finished


def unavailable(why: str, answer: http.Response) -> ToolUnavailable:
    error = ToolUnavailable(why)
    error.retry_after = retry_after(answer.headers) or 0
    return error


def describe_status(request: ActionRequest, answer: http.Response) -> str:
    what = f"{request} answered {answer.status}"
    if 300 <= answer.status < 400 and (location := answer.headers.get("location")):
        return f"{what}, a redirect to {http.describe(location)} that was not followed."
    return f"{what}."


def output_of(finished: ProcessResult) -> str:
    return "\n".join(filter(None, (finished.output.rstrip(), finished.errors.rstrip())))


async def explain(what: str, output: str, call: Invocation) -> str:
    # Masking comes first, because a secret that was cut in half would not be recognised.
    output = await asyncio.to_thread(lambda: run_masker(call.tool_env).text(output).strip())
    output = "" if output in ("{}", "[]", "null") else output
    return f"{what} {output[:_LONGEST_EXCERPT]}{'…' * (len(output) > _LONGEST_EXCERPT)}".rstrip()
