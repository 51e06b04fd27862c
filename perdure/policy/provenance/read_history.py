"""What one agent had read by one of its steps, from the rows."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlmodel import Session, col, select

from perdure.contracts.templates import TemplateError, as_text, render, strings
from perdure.core.ids import RunId, TranscriptId
from perdure.core.messages import Message
from perdure.policy.provenance import links, messages, targets
from perdure.store import origins, runs, transcript
from perdure.store.tables import EntryRow, OriginRow, TranscriptRow
from perdure.tools.base import ToolEnvironment


@dataclass
class ReadHistory:
    """A sub-agent counts as having read all that its parents have. Its task is a model's text."""

    db: Session
    tool_env: ToolEnvironment
    agent: TranscriptId
    step: int

    @cached_property
    def first_untrusted(self) -> OriginRow | None:
        """The first untrusted text that the agent read."""
        return origins.first_untrusted_seen(self.db, self.agent, self.step, self._lineage[1:])

    @cached_property
    def messages(self) -> list[str]:
        """The person's own words."""
        if not self.tool_env.session_id:
            instruction = runs.get(self.db, RunId(self.tool_env.run_id)).instruction
            return [instruction] if instruction else []
        query = select(EntryRow.message).where(
            EntryRow.transcript_id == self._lineage[-1],
            EntryRow.slot < transcript.REPLY,
            col(EntryRow.mark).is_(None),
        )
        return [messages.own_words(Message.model_validate(m).text) for m in self.db.exec(query)]

    def has_link(self, url: str) -> bool:
        """Whether the complete URL appears in text that no model wrote."""
        key = links.key(url)
        read = select(OriginRow.number).where(self._visible, col(OriginRow.links).contains(key))
        return self.db.exec(read.limit(1)).first() is not None or self.trusts_link(url)

    def trusts_link(self, url: str) -> bool:
        return links.key(url) in self._trusted_links

    def trusts_site(self, site: str) -> bool:
        named = {links.host_of(url) for url in self._trusted_urls}
        return not named.isdisjoint({site, site.removeprefix("www.")})

    def trusts(self, value: str) -> bool:
        """Whether the complete value appears in trusted text."""
        # The system prompt has the notes and the persona, but also many ordinary words and numbers.
        is_distinct = "@" in value or (len(value) >= 8 and any(map(str.isdigit, value)))
        texts = [*self._trusted, *([self._system] if is_distinct else [])]
        return any(targets.appears_in(value, text) for text in texts)

    @cached_property
    def _lineage(self) -> list[TranscriptId]:
        return origins.lineage(self.db, self.agent)

    @cached_property
    def _visible(self) -> Any:
        return origins.seen_by(self.agent, self.step, self._lineage[1:])

    @cached_property
    def _system(self) -> str:
        return self.db.get_one(TranscriptRow, self._lineage[-1]).system

    @cached_property
    def _trusted(self) -> list[str]:
        query = select(OriginRow.trusted_text).where(self._visible, OriginRow.trusted_text != "")
        return [*self.messages, *_authored(self.tool_env), *self.db.exec(query)]

    @cached_property
    def _trusted_links(self) -> set[str]:
        return {key for url in self._trusted_urls for key in links.keys(url)}

    @cached_property
    def _trusted_urls(self) -> set[str]:
        return {url for text in (*self._trusted, self._system) for url in links.found_in(text)}


def _authored(tool_env: ToolEnvironment) -> list[str]:
    """What the contract tells the model, with its inputs, and the addresses of its sources.

    An item of `for_each` is left out. It is trusted only as its source is, wherever it stands.
    """
    contract, values = tool_env.contract, {"input": tool_env.inputs, "run": tool_env.run_id}
    if contract is None or tool_env.session_id:
        return []
    templates = [contract.outcome, contract.instructions or ""]
    for step in contract.steps:  # The JSON adds the values that are not text.
        templates += [*(text for _, text in strings(step.arguments)), as_text(step.arguments)]
    for source in contract.sources:
        templates += [getattr(source, kind, "") for kind in ("url", "feed", "host")]
    texts = [as_text(value) for value in (*tool_env.inputs.values(), *contract.state.values())]
    texts += [text for _, text in strings([tool_env.inputs, contract.state])]
    for action in contract.actions.values():
        texts += [action.description, *(param.description for param in action.params.values())]
    for template in templates:
        with suppress(TemplateError):  # It holds a secret, which the model does not know.
            texts.append(render(template, values))
    return texts
