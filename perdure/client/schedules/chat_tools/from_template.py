"""A job that a conversation drafts from a template. The model gives only the answers."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlmodel import Session

from perdure.client.access.authors import is_author
from perdure.client.job_templates.contract_text import document_of, text_of
from perdure.client.job_templates.questions import Answer
from perdure.client.job_templates.template import JobTemplate, all_templates, find_template
from perdure.client.schedules.chat_tools.base import as_tool_error, job_file, workspace_from
from perdure.client.schedules.contract_draft import ContractDraft, TurnSettings, require_fetchable
from perdure.client.schedules.start_times import STARTS, trigger_from, with_timing
from perdure.client.validation import preflight
from perdure.client.validation.preflight import CheckedContract
from perdure.contracts.model import Budget, PeriodCap
from perdure.contracts.templates import as_text, references, strings
from perdure.core.document import parse_document
from perdure.core.yaml_writer import styled
from perdure.providers.models import resolve
from perdure.store import pairings
from perdure.store.tables import SessionRow, TurnRow
from perdure.tools.base import ToolEnvironment, ToolError

_OF_A_PUBLIC_JOB = frozenset(
    {"outcome", "instructions", "trigger", "sources", "steps", "state", "budget", "verifier"}
    | {"recovery", "stop", "consumer", "for_each"}
)


@dataclass(frozen=True)
class TemplateDraft:
    text: str
    checked: CheckedContract
    answers: dict[str, Answer]
    urls: list[str]
    is_public: bool
    """It reads only what any conversation could fetch, so it may be tried before its approval."""


def listing(tool_env: ToolEnvironment, is_owner: bool) -> str:
    lines = []
    for template in all_templates(tool_env.settings)[0]:
        inputs = [
            f"{name} ({each.ask}{'; optional' * (each.default is not None)})"
            for name, each in template.header.questions.items()
            if each.asked
        ]
        how = f"Inputs: {', '.join(inputs) or 'none'}."
        if _needs_terminal(template):
            how = f"Only with `perdure new {template.name}`, in a terminal."
        if is_owner or _is_public(template):
            lines.append(f"{template.name}: {template.header.summary}. {how}")
    return "\n".join(lines)


def is_owner_alone(db: Session, tool_env: ToolEnvironment) -> bool:
    """Whether the owner or an author wrote the turn, with all the tools, and nobody else reads."""
    is_guest = pairings.is_confined(db, db.get_one(TurnRow, tool_env.run_id).pairing)
    is_shared = bool(db.get_one(SessionRow, tool_env.session_id).shared_in)
    return is_author(tool_env.settings, tool_env.principal) and not (is_guest or is_shared)


def make(
    draft: ContractDraft,
    turn: TurnSettings,
    tool_env: ToolEnvironment,
    targets: list[str],
    is_owner: bool,
) -> TemplateDraft:
    """This does blocking I/O. Raises ToolError."""
    settings = tool_env.settings
    with as_tool_error():
        template = find_template(settings, draft.template or "")
        _require_allowed(template, draft, turn, is_owner)
        typed = dict.fromkeys(template.header.questions, "")
        for name, value in draft.inputs.items():  # A model may give a number or a list.
            typed[name] = ", ".join(map(as_text, value if isinstance(value, list) else [value]))
        answers = template.answers(typed, Path(turn.workspace))
        require_fetchable(urls := _urls(template, answers), turn, settings)
        priced = not template.uses_model or resolve(turn.model, settings).priced
        document = document_of(template, answers, tool_env.principal, priced=priced)
        _limit(document, draft, turn)
        if targets:
            document.setdefault("consumer", {})["deliver"] = styled(targets)
        first = {"name": draft.name, "profile": turn.contract.profile}
        first |= {"model": turn.model} if turn.model and template.uses_model else {}
        if "workspace" not in document:
            first["workspace"] = workspace_from(tool_env, draft.name, turn.workspace)
        timing = (
            draft.model_dump(include={*STARTS}) if draft.cron or draft.every or draft.at else {}
        )
        timing["timezone"] = draft.timezone or settings.config().timezone
        text = with_timing(text_of(template, answers, document, **first), timing)
        file = Path(os.path.normpath(job_file(tool_env, draft.name)))
        checked = preflight.check(
            parse_document(text, file), settings, principal=tool_env.principal, to_run=True
        )
    trigger_from(checked.contract.trigger.model_dump(include={*STARTS, "timezone"}))
    return TemplateDraft(text, checked, answers, urls, _is_public(template))


def _require_allowed(
    template: JobTemplate, draft: ContractDraft, turn: TurnSettings, is_owner: bool
) -> None:
    name = template.name
    runs_commands = any(at[-1] in ("command", "run") for at, _ in strings(template.fields))
    if not (is_owner or _is_public(template)):
        raise ToolError(f"Only the owner can have `{name}`, and only in a chat of their own.")
    if _needs_terminal(template) or (runs_commands and "terminal" not in turn.tools):
        raise ToolError(f"The person must make this one in a terminal: perdure new {name}")
    # Such an input may be the server to which a secret is sent.
    for key, question in template.header.questions.items():
        if key in draft.inputs and not question.asked:
            raise ToolError(f"`{key}` can be set only in a terminal: perdure new {name}")
    if missing := template.unanswered(draft.inputs):
        raise ToolError(f"{missing} Give each under `inputs`.")


def _needs_terminal(template: JobTemplate) -> bool:
    """Whether it would run a command that a model chose, or tools outside the chat's rules."""
    return (
        any(each.kind == "command" for each in template.header.questions.values())
        or not {*template.tools} <= {*(template.fields.get("actions") or ())}
        or bool(template.fields.keys() & {"python", "setup", "mcp", "profile", "model", "name"})
    )


def _is_public(template: JobTemplate) -> bool:
    """Whether it reads only feeds and pages, uses no secret or path, and checks no host."""
    checks = [c for c in template.entries("verifier") if not c.keys() & {"report", "judge"}]
    used = {found.namespace for _, text in strings(template.fields) for found in references(text)}
    return (
        template.fields.keys() <= _OF_A_PUBLIC_JOB
        and not (template.tools or used & {"secret", "connection"})
        and all(source.keys() & {"feed", "url"} for source in template.entries("sources"))
        and all(
            "plugin" in c and "{input." not in str(c) and "{answer." not in str(c) for c in checks
        )
        and all(
            each.kind not in ("file", "folder", "repository")
            for each in template.header.questions.values()
        )
    )


def _urls(template: JobTemplate, answers: dict[str, Answer]) -> list[str]:
    urls: list[str] = []
    for name, question in template.header.questions.items():
        if isinstance(answer := answers[name], list) and question.kind == "urls":
            urls += answer
        elif answer and question.kind in ("url", "host"):
            urls.append(f"https://{answer}" if question.kind == "host" else str(answer))
    return urls


def _limit(document: Any, draft: ContractDraft, turn: TurnSettings) -> None:
    """Keeps its sources off private addresses, and its budget within the conversation's."""
    sources = document.get("sources") or []
    for source in sources if isinstance(sources, list) else [sources]:
        if isinstance(source, dict) and source.keys() & {"feed", "url"}:
            source["public_only"] = True
    try:
        own, chat = Budget.model_validate(document.get("budget")), turn.contract.budget
    except ValueError:
        return  # It is reported when the contract is checked.
    budget = document["budget"]
    if own.usd and draft.usd:
        budget["usd"] = draft.usd
        own = own.model_copy(update={"usd": draft.usd})
    for name, stated in chat.model_dump(mode="json", exclude_defaults=True).items():
        mine, limit = getattr(own, name), getattr(chat, name)
        if mine and isinstance(limit, PeriodCap):
            caps = mine.model_dump(exclude_none=True)
            budget[name] = caps | {k: min(v, caps.get(k, v)) for k, v in stated.items()}
        elif mine is None or mine > limit:
            budget[name] = stated
