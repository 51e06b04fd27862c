"""A drafted job in plain words, for the person who approves it."""

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress

from perdure import verifiers
from perdure.client.job_templates.questions import Answer
from perdure.client.schedules import forecast, trigger_words
from perdure.client.schedules.contract_draft import ContractDraft
from perdure.client.validation.preflight import CheckedContract
from perdure.config.limits import LEVELS
from perdure.contracts.model import Contract
from perdure.contracts.templates import TemplateError, as_text, render
from perdure.policy.authority import decide_authority, describe
from perdure.sources import reader
from perdure.tools.base import Tool

_RULES = {
    "alone": "Never asks for",
    "ask": "Asks you for",
    "escalate": "Escalates",
    "refuse": "May never use",
}


def of_fields(draft: ContractDraft) -> dict[str, str]:
    return {
        "Goal": draft.outcome,
        "How": draft.instructions,
        "Reads": "\n".join(draft.urls),
        "May visit": ", ".join(draft.hosts),
        "Remembers": ", ".join(draft.remember),
        "Must write": (draft.file or "") and f"{draft.file}{', and send it' * draft.attach}",
        "Check": draft.question,
    }


def of_template(
    name: str, answers: Mapping[str, Answer], checked: CheckedContract
) -> dict[str, str]:
    contract, goal = checked.contract, checked.contract.outcome
    with suppress(TemplateError):  # It names the run or an item.
        goal = render(goal, {"input": answers})
    return {
        "Template": name,
        "Inputs": "\n".join(f"{key} = {as_text(value)}" for key, value in answers.items() if value),
        "Goal": goal,
        "Reads": "\n".join(map(reader.label, contract.sources)),
        "Secrets": ", ".join(contract.secret_names),
        "Connections": ", ".join(contract.connection_names),
        "Check": "\n".join(map(verifiers.label, contract.verifier)),
    }


def of_draft(
    draft: ContractDraft,
    checked: CheckedContract,
    work: dict[str, str],
    trial: str,
    here: list[str],
) -> str:
    """A model's text is indented after its first line, so that it cannot pass for a heading."""
    contract, model = checked.contract, checked.model
    targets = ("This chat" if each in here else each for each in contract.consumer.deliver)
    facts = {
        "Job": contract.name + ", in place of the one of that name" * draft.replace,
        "When": trigger_words.when(contract.trigger)
        + ", if a source has something new" * (contract.trigger.when == "changed"),
        **work,
        "Tools": "\n".join(tool_lines(contract, checked.tools)) or "None",
        "Folder": str(checked.file.workspace) * bool(checked.tools),
        "Sends to": ", ".join(targets) or "Your inbox (perdure inbox)",
        "Cost": f"{_cost(checked)}, with {model.name if model else 'no model'}",
        "Trial": trial,
    }
    return "\n".join(
        f"{label}: {textwrap.indent(text.strip(), '    ').lstrip()}"
        for label, text in facts.items()
        if text
    )


def tool_lines(contract: Contract, tools: dict[str, Tool]) -> Iterator[str]:
    authority = contract.authority
    for name, tool in tools.items():
        asks = decide_authority(authority, tool, [], confined=True).level.asks
        yield name + ", which asks you each time" * asks
    for level in LEVELS:
        if rules := [describe(rule) for rule in getattr(authority, level) if rule.when]:
            yield f"{_RULES.get(level, level)}: {'; '.join(rules)}"
    if any(tool.traits.runs_model_code for tool in tools.values()):
        network = authority.network
        hosts = "any host" if network is True else ", ".join(network or ()) or "no network"
        if authority.sandbox == "none":
            yield "Its commands run with no sandbox."
        else:
            yield f"Its commands run in the sandbox `{authority.sandbox}`, and reach {hosts}."
    if tools and authority.sensitive_files:
        yield f"It may use these sensitive files: {', '.join(authority.sensitive_files)}"


def _cost(checked: CheckedContract) -> str:
    budget = checked.contract.budget
    if checked.model is None:
        return "Nothing"
    runs = checked.contract.for_each.limit if checked.contract.for_each else 1
    if budget.usd is None:
        return f"At most {runs * (budget.tokens or 0):,} tokens a run, at a price that is not known"
    month = forecast.worst_month(checked, checked.settings.config())
    if month == 0:
        return "Nothing"
    return f"At most ${runs * budget.usd:,.2f} a run" + (
        f", and ${month:,.2f} a month" if month else ""
    )
