"""The comparison: a bare agent loop on the OpenAI SDK, with the same model, task and tools."""

import asyncio
import json
import subprocess
import time

import openai

from perdure.contracts.model import Contract
from perdure.providers.models import resolve
from perdure.tools import tool_names
from perdure.tools.available_tools import contract_tools
from perdure.tools.base import Invocation, ToolEnvironment, ToolError
from perdure.verifiers import describe


def run(fields, workspace, settings):
    """Whether the model ended by itself, its last text, and its calls and tokens."""
    contract, model = Contract.model_validate(fields), resolve(None, settings)
    tools, tool_env = contract_tools(contract, workspace), ToolEnvironment(settings, workspace)
    specs = [tools[name].spec.model_dump() for name in tool_names.offered(contract)]
    endpoint = model.profile.endpoints(settings)[0]
    url = endpoint.url + ("/v1" if model.wire == "anthropic" else "")
    client = openai.OpenAI(base_url=url, api_key=endpoint.key or "none", max_retries=0)
    messages = [
        {"role": "system", "content": "You are an agent. Use your tools to do the task."},
        {"role": "user", "content": _task(fields, contract, workspace)},
    ]
    deadline, tokens = time.monotonic() + contract.budget.time.total_seconds(), 0
    for number in range(1, contract.budget.model_calls + 1):
        try:
            response = client.chat.completions.create(
                model=model.id,
                messages=messages,
                tools=[{"type": "function", "function": spec} for spec in specs] or openai.omit,
                timeout=max(deadline - time.monotonic(), 0.1),
            )
        except openai.APIError as error:
            return False, str(error), number, tokens
        reply, tokens = response.choices[0].message, tokens + response.usage.total_tokens
        if not reply.tool_calls:
            return True, reply.content or "", number, tokens
        messages.append({"content": reply.content} | reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = asyncio.run(_result(tools, tool_env, call.function))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return False, "It used all of its calls.", number, tokens


def _task(fields, contract, workspace):
    """The outcome, the checks and the sources, as Perdure also gives them."""
    parts = [f"Task: {contract.outcome}", *map(describe, contract.verifier)]
    for source in fields.get("sources", ()):
        command = source.get("command") or f"cat {source['file']}"
        text = subprocess.check_output(command, shell=True, cwd=workspace, text=True)
        parts.append(f"$ {command}\n{text}")
    return "\n\n".join(parts)


async def _result(tools, tool_env, function):
    try:
        tool = tools[function.name]
        arguments = tool.parse(json.loads(function.arguments))
        prepared = await tool.prepare(Invocation(tool_env, arguments))
        return (await tool.run(Invocation(tool_env, arguments, "key", prepared))).text
    except (ToolError, KeyError, ValueError) as error:
        return f"Error: {error}"
