"""Any contract in plain words: what it reads, may do and sends, and the most that it can cost."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from perdure import channels, verifiers
from perdure.client.schedules import trigger_words
from perdure.client.schedules.chat_tools.summary import tool_lines
from perdure.client.validation import tool_facts
from perdure.client.validation.preflight import CheckedContract
from perdure.contracts.model import CommandSource, Contract, ContractCommand, HttpCall
from perdure.contracts.templates import as_text
from perdure.core.durations import format_duration
from perdure.sources import reader
from perdure.tools import tool_names
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.contract_commands import confinement

_INPUT = re.compile(r"\{input\.(\w+)\}")


@dataclass(frozen=True)
class Topic:
    title: str
    lines: list[str]
    added: list[str]
    """Those of `lines` that the applied version lacks. None are, if the job is new."""
    removed: list[str]


@dataclass(frozen=True)
class Earlier:
    contract: Contract
    workspace: Path
    model: str | None


def with_defaults(text: str, contract: Contract, quote: Callable[[str], str] = str) -> str:
    """The text with each input's default, which is what an applied job runs with."""

    def default(found: re.Match[str]) -> str:
        param = contract.inputs.get(found[1])
        if param is None or param.default is None:
            return found[0]
        return quote(as_text(param.default))

    return _INPUT.sub(default, text)


def topics(checked: CheckedContract, earlier: Earlier | None) -> list[Topic]:
    """This does blocking I/O."""
    model = checked.model.name if checked.model else None
    new = _lines(checked, checked.contract, checked.file.workspace, model)
    old = _lines(checked, earlier.contract, earlier.workspace, earlier.model) if earlier else new
    return [
        Topic(
            title,
            lines,
            added=[line for line in lines if line not in old[title]],
            removed=[line for line in old[title] if line not in lines],
        )
        for title, lines in new.items()
        if lines or old[title]
    ]


def _lines(
    checked: CheckedContract, contract: Contract, workspace: Path, model: str | None
) -> dict[str, list[str]]:
    """`checked` gives only the settings and the tools that there are."""
    known, authority, trigger = checked.known_tools, contract.authority, contract.trigger
    names = known.expand(*tool_names.offered(contract))
    tools = {name: known.tools[name] for name in names if name in known.tools}
    tool_env = ToolEnvironment(
        checked.settings,
        workspace,
        sandbox=authority.sandbox,
        network=authority.network,
        secret_names=contract.secret_names,
        contract=contract,
    )
    may_do = [
        *tool_lines(contract, tools),
        *(name for name in names if name not in tools and name not in tool_names.RESERVED),
        *_steps(contract),
        *_requests(contract),
        *(_command(command, contract, tool_env) for _, command in contract.commands()),
        *(f"Runs the Python file {file}, with no sandbox" for file in contract.python),
    ]
    condition = ", if a source has something new" if trigger.when == "changed" else ""
    when = trigger_words.when(trigger) + condition
    found = {
        "Goal": [contract.outcome],
        "Instructions": [contract.instructions or ""],
        "Starts": [when, "Its contract switches it off" * (not contract.enabled)],
        "Reads": [
            "What a command prints" if isinstance(each, CommandSource) else reader.label(each)
            for each in contract.sources
        ]
        or ["No sources"],
        "May do": may_do or ["Nothing but check and report"],
        "Uses": [
            *(f"The secret {name}" for name in contract.secret_names),
            *(f"Your connection {name}" for name in contract.connection_names),
        ],
        "Folder": [str(workspace)],
        "Checks": [verifiers.describe(check) for check in contract.verifier],
        "Read by": [f"{contract.consumer.name}, who sees its evidence and cost, and can undo it"],
        "Approved by": [
            tool_facts.approver(contract),
            f"{authority.escalate_to}, for escalated calls" if authority.escalate_to else "",
        ],
        "Sends to": [
            "The inbox",
            *map(channels.shown, contract.consumer.deliver),
            *(f"With the files {glob}" for glob in contract.consumer.files),
        ],
        "Model": [model or "None"],
        "Limits": [*_limits(contract)],
    }
    masker = checked.settings.masker(contract.secret_names)
    return {
        title: [masker.text(with_defaults(line, contract)).strip() for line in lines if line]
        for title, lines in found.items()
    }


def _steps(contract: Contract) -> Iterator[str]:
    for number, step in enumerate(contract.steps, 1):
        if step.tool != "finish":
            arguments = ", ".join(f"{k} = {as_text(v)}" for k, v in step.arguments.items())
            yield f"Step {number} calls {step.tool}" + f", with {arguments}" * bool(arguments)


def _requests(contract: Contract) -> Iterator[str]:
    for name, action in contract.actions.items():
        for call in action.calls.values():
            if isinstance(call, HttpCall):
                yield f"{name} sends {call.method.upper()} {call.url}"
        if action.push:
            yield f"{name} pushes a branch to {action.push.to}"


def _command(command: ContractCommand, contract: Contract, tool_env: ToolEnvironment) -> str:
    words = confinement.words_of(command)
    try:
        is_sandboxed = confinement.decide(command, tool_env).is_sandboxed
    except ToolError:  # An earlier version names a sandbox that is gone.
        is_sandboxed = False
    how = "in the sandbox" if is_sandboxed else "with the owner's rights"
    if isinstance(words, str):
        return f"Runs, {how}: {with_defaults(words, contract, shlex.quote)}"
    return f"Runs, {how}: {shlex.join(with_defaults(word, contract) for word in words)}"


def _limits(contract: Contract) -> Iterator[str]:
    budget = contract.budget
    periods = {"a run": budget, "a day": budget.per_day, "a month": budget.per_month}
    for period, cap in periods.items():
        if cap and cap.usd is not None:
            yield f"${cap.usd:,.{2 if round(cap.usd, 2) == cap.usd else 4}f} {period}"
        if cap and cap.tokens:
            yield f"{cap.tokens:,} tokens {period}"
    for kind, count in (("model", budget.model_calls), ("tool", budget.tool_calls)):
        if count is not None:
            yield f"{count:,} {kind} calls a run"
    yield f"A run stops after {format_duration(budget.time)}"
    if contract.for_each:
        yield f"A run for each item, up to {contract.for_each.limit:,} at each start"
