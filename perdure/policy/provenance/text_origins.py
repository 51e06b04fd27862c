"""Records where each text came from, in the transaction that shows it to an agent."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from sqlmodel import Session, col

from perdure.contracts.templates import as_text, strings
from perdure.core.ids import EffectId, RunId, TranscriptId
from perdure.core.labels import one_line
from perdure.core.messages import Message
from perdure.policy.intent import ToolOutput
from perdure.policy.provenance import commands, files, kinds, links, messages, targets
from perdure.policy.provenance.read_history import ReadHistory
from perdure.store import origins, runs, transcript
from perdure.store.tables import EffectRow, OriginRow
from perdure.tools.base import EffectClass, ToolEnvironment
from perdure.tools.files import outside
from perdure.tools.sensitive.commands import ARGUMENT as SENSITIVE_FILES
from perdure.tools.shell import network_use
from perdure.tools.tool_names import CLARIFY

LONGEST_TRUSTED = 1_000_000
"""Characters of one trusted text in which a target is looked for."""

_ID = re.compile(r"\b(?=[a-f-]*\d)[\da-f-]+\b|\b(?:true|false|null)\b")
_TOKEN = re.compile(r"[\w@.+-]+")


def untrusted(
    db: Session, run_id: RunId, agent: TranscriptId, step: int, what: str, keys: Iterable[str] = ()
) -> None:
    """Records that the agent has untrusted text from this step on, with the keys of its links."""
    run = runs.get(db, run_id)
    run.untrusted = run.untrusted or what
    origins.add(
        db, OriginRow(transcript_id=agent, seen_from=step, untrusted=what, links=" ".join(keys))
    )


def trusted(db: Session, agent: TranscriptId, step: int, text: str) -> None:
    origins.add(
        db, OriginRow(transcript_id=agent, seen_from=step, trusted_text=text[:LONGEST_TRUSTED])
    )


def neutral(db: Session, agent: TranscriptId, step: int, keys: Iterable[str]) -> None:
    """Records text such as a workspace file. Its links may be followed, but it names no target."""
    origins.add(db, OriginRow(transcript_id=agent, seen_from=step, links=" ".join(keys)))


def link_keys(text: str) -> set[str]:
    return _keys(links.found_in(text))


def of_message(db: Session, agent: TranscriptId, step: int, message: Message) -> None:
    """A person's message can carry what somebody else wrote."""
    if what := messages.untrusted_part(message.text):
        # A model may have written what is quoted, as in a job's report.
        found = " ".join(link_keys(messages.without_data(message.text)))
        origins.add(db, OriginRow(transcript_id=agent, seen_from=step, untrusted=what, links=found))


def of_resent_history(db: Session, agent: TranscriptId, earlier: Sequence[TranscriptId]) -> None:
    """A front end sends replies again that were given in these transcripts."""
    if origin := origins.first_untrusted(db, col(OriginRow.transcript_id).in_(earlier)):
        origins.add(db, OriginRow(transcript_id=agent, untrusted=origin.untrusted))


def of_unrecorded(db: Session, agent: TranscriptId, step: int, tool: str) -> None:
    """For a result that is shown without having passed the gate here, as in an imported session."""
    if tool in kinds.WEB or tool not in kinds.BUILT_IN:
        what = f"a result of {one_line(tool)}"
        origins.add(db, OriginRow(transcript_id=agent, seen_from=step + 1, untrusted=what))


def of_sub_agents(db: Session, parent: TranscriptId, step: int, call_key: EffectId) -> None:
    """Counts what the sub-agents read as read by their parent, which gets their summaries."""
    for agent in transcript.sent_by(db, call_key):
        update = {"transcript_id": parent, "seen_from": step + 1}
        origins.add(
            db, *(OriginRow.model_validate(r, update=update) for r in origins.of(db, agent))
        )


def of_result(db: Session, tool_env: ToolEnvironment, step: int, output: ToolOutput) -> None:
    agent, tool = tool_env.transcript_id, output.tool
    assert agent
    if tool in kinds.NO_NEW_TEXT:
        return
    history = ReadHistory(db, tool_env, agent, step)
    if output.effect and output.effect.changes and history.first_untrusted:
        is_accepted = tool in kinds.FILE_EDITS and _was_allowed(tool_env, output.effect)
        is_command = tool in ("terminal", "execute_code")
        named = output.arguments.get(SENSITIVE_FILES, ()) if is_command else ()
        approved = {name for name in named if kinds.holds_instructions(tool_env, name)}
        files.record(db, tool_env, () if is_accepted else output.effect.changes.keys() - approved)
    if tool == CLARIFY or (output.is_trusted and not output.is_error):
        text = output.text if tool == CLARIFY else _without_echoes(history, output)
        trusted(db, agent, step + 1, text)
    elif what := _untrusted_source(history, output):
        untrusted(db, RunId(tool_env.run_id), agent, step + 1, what, _keys(_links(history, output)))
    elif found := _links(history, output):
        neutral(db, agent, step + 1, _keys(found))


def _was_allowed(tool_env: ToolEnvironment, edit: EffectRow) -> bool:
    """An edit of instructions that went through was approved, dictated or allowed by name."""
    return any(kinds.holds_instructions(tool_env, name) for name in edit.changes)


def _untrusted_source(history: ReadHistory, output: ToolOutput) -> str | None:
    db, tool_env, tool = history.db, history.tool_env, output.tool
    if tool in kinds.WEB:
        # Anything else is Perdure's own text, such as a refusal.
        if "<data name=" not in output.text and (output.is_error or tool == "web_search"):
            return None
        if url := output.arguments.get("url"):
            return f"a page of {one_line(links.host_of(str(url)))}"
        return "search results" if tool == "web_search" else "a page in the browser"
    if tool not in kinds.BUILT_IN:
        return None if output.is_trusted or _is_bare_receipt(output) else f"a result of {tool}"
    if output.sessions:
        theirs = col(OriginRow.transcript_id).in_([*map(transcript.id_for, output.sessions)])
        if earlier := origins.first_untrusted(db, theirs):
            return earlier.untrusted
    script = commands.script_of(output.arguments)
    effect = output.effect
    if (
        script
        and effect
        and commands.brought_in_text(script, effect.prepared, effect.receipt or {})
    ):
        return "what a command fetched"
    if tool in kinds.FILE_EDITS:
        return None
    if tool == "read_file" and effect and not output.seen:
        far = outside.named_by(tool_env, str(output.arguments.get("path")))
        return f"{one_line(str(far))}, which is outside the workspace" if far else None
    named = files.names_in(output.text if tool == "search_files" else script)
    if (
        name := files.first_untrusted(db, tool_env, [*output.seen, *named])
    ) and not history.first_untrusted:
        return f"{one_line(name)}, which a run wrote after it had read untrusted text"
    return None


def _is_bare_receipt(output: ToolOutput) -> bool:
    """Whether it is a reply to a write, like `{"id": 7}`, that is too short for an instruction."""
    if output.effect is None or output.effect.effect_class == EffectClass.READ:
        return False
    words = _ID.sub(" ", output.text[:1000]).replace("_", " ")
    is_plain = not re.search(r"[^\w\s{}\[\]\":,]", words)
    return len(output.text) <= 200 and is_plain and len("".join(re.findall(r"\w", words))) <= 20


def _links(history: ReadHistory, output: ToolOutput) -> set[str]:
    """Returns the links in the output that no model wrote."""
    tool, is_local = output.tool, output.tool in kinds.BUILT_IN - kinds.WEB
    if tool in kinds.FILE_EDITS or (is_local and output.is_error):
        return set()
    found = links.found_in(output.text, bare=not is_local)
    if tool.startswith("browser_"):
        found |= links.of_browser_page(output.text)
    if not found or _could_be_model_written(history, output):
        return set()
    written = {
        links.normalized(url) for text in _written(history, output) for url in links.found_in(text)
    }
    own = (
        {str(output.arguments.get("url"))}
        if tool in kinds.FETCHES and not output.is_error
        else set()
    )
    return own | {url for url in found if links.normalized(url) not in written}


def _could_be_model_written(history: ReadHistory, output: ToolOutput) -> bool:
    """Whether a model that obeys untrusted text could have made this, in pieces or encoded."""
    tool_env, tool = history.tool_env, output.tool
    if tool in kinds.WEB or tool in kinds.SKILL_READS or not (origin := history.first_untrusted):
        return False
    if tool == "read_file":
        return not output.seen or not all(
            files.is_unchanged_since(tool_env, name, digest, origin.created_at)
            for name, digest in output.seen.items()
        )
    if tool in kinds.BUILT_IN:
        return not network_use.only_url(commands.script_of(output.arguments))
    # A service hands back what was stored in it, and one for files reads the workspace.
    harmless = (
        kinds.NO_NEW_TEXT if targets.is_about_files(tool, *output.arguments) else kinds.BUILT_IN
    )
    made = origins.changes_made(history.db, RunId(tool_env.run_id), tool_env.session_id)
    return any(name not in harmless and at > origin.created_at for name, _, at in made)


def _written(history: ReadHistory, output: ToolOutput) -> list[str]:
    """What the model has put where this result could have got it from."""
    own = output.arguments
    if output.tool in kinds.FETCHES:
        own = {"url": links.after_host(str(own.get("url")))}
    made = origins.changes_made(
        history.db, RunId(history.tool_env.run_id), history.tool_env.session_id
    )
    texts = [text for _, text in strings([own, *(arguments for _, arguments, _ in made)])]
    return [*texts, *(unquote(text) for text in texts if "%" in text)]


def _without_echoes(history: ReadHistory, output: ToolOutput) -> str:
    """A look-up that repeats its query must not make the query trusted."""
    texts = [*_written(history, output), *map(as_text, output.arguments.values())]
    written = {_bare(token) for text in texts for token in _TOKEN.findall(text)}
    text = links.unescaped(output.text[:LONGEST_TRUSTED])
    return _TOKEN.sub(lambda token: "…" if _bare(token[0]) in written else token[0], text)


def _bare(token: str) -> str:
    return token.casefold().strip(".@")


def _keys(urls: Iterable[str]) -> set[str]:
    return {key for url in urls for key in links.keys(url)}
