"""Once an agent has read untrusted text, a call that the text could be steering needs approval."""

from dataclasses import dataclass, replace

from sqlmodel import Session

from perdure.contracts import step_data
from perdure.contracts.model import Contract
from perdure.contracts.templates import strings
from perdure.core.labels import one_line
from perdure.policy.authority import matches
from perdure.policy.intent import Intent
from perdure.policy.provenance import allowances, commands, instructions, kinds, links, targets
from perdure.policy.provenance.read_history import ReadHistory
from perdure.policy.provenance.targets import CallTarget
from perdure.store.tables import SessionRow
from perdure.tools.actions.tool import ActionTool
from perdure.tools.base import CallAuthor, EffectClass, Facet
from perdure.tools.send_file import SendFile
from perdure.tools.sensitive import access
from perdure.tools.sensitive.commands import is_git_config, requested_instructions
from perdure.tools.sensitive.names import is_instruction_file
from perdure.tools.shell import network_use
from perdure.tools.web.host_rules import HostRules

_STORES = "later runs would take this as an instruction"


@dataclass(frozen=True)
class _Concern:
    why: str
    subjects: tuple[str, ...] = ()
    """What standing approvals would have to cover. With none, it asks each time."""


def applies_to(intent: Intent) -> bool:
    """Whether the call needs this check. Most do not, and then cost no query. Blocks briefly."""
    name, tool = intent.tool_name, intent.tool
    if name in kinds.FILE_EDITS:
        path = intent.facets[0].arguments["path"]
        given = is_instruction_file(intent.call.arguments["path"])
        return given or kinds.holds_instructions(intent.call.tool_env, path)
    watched = {*kinds.FETCHES, *kinds.INSTRUCTION_STORES, "send_message", "browser_type"}
    return name in watched or name not in kinds.BUILT_IN or tool.traits.runs_model_code


def narrow(db: Session, intent: Intent) -> Intent:
    """Returns the intent, made stricter if the agent has read untrusted text. Raises ToolError."""
    call, tool = intent.call, intent.tool
    assert call.author
    history = ReadHistory(db, call.tool_env, call.author.transcript_id, call.author.step)
    if history.first_untrusted is None:
        return intent
    has_read = f"the agent has read {history.first_untrusted.untrusted}"
    concern = _concern(intent, history)
    if tool.traits.runs_model_code or isinstance(tool, ActionTool):
        # Which files a command writes is known only as it runs. It is undone then, and may ask.
        globs = instructions.globs(call.tool_env)
        call = replace(call, tool_env=replace(call.tool_env, instruction_globs=globs))
        intent = replace(intent, call=call)
    if tool.traits.runs_model_code and (named := requested_instructions(call)):
        intent = intent.require_approval(f"{has_read}, and {_changes(named)}")
    if concern:
        intent = intent.require_approval(f"{has_read}, and {concern.why}", concern.subjects)
    return intent


def filled_with_data(contract: Contract, author: CallAuthor) -> list[str]:
    """Returns the names of a fixed step's arguments that take data which is not trusted."""
    steps = contract.steps
    arguments = steps[author.step - 1].arguments if 0 < author.step <= len(steps) else {}
    return step_data.untrusted_arguments(contract, arguments)


def narrow_step(db: Session, intent: Intent, author: CallAuthor) -> Intent:
    """`narrow` for a fixed step. It applies only if data that is not trusted went into the step."""
    tool_env = intent.call.tool_env
    if not (filled := filled_with_data(intent.contract, author)):
        return intent
    # Steps are exempt from the rule about sensitive files only where their author names the file.
    names_file = "path" in filled and intent.tool_name in kinds.BUILT_IN
    for path in (facet.arguments["path"] for facet in intent.facets if names_file):
        if what := access.describe(tool_env, path):
            intent = intent.require_approval(f"data chose the path {path}, which {what}")
    if applies_to(intent):
        intent = narrow(db, replace(intent, call=replace(intent.call, author=author)))
    return replace(intent, call=replace(intent.call, author=None))


def _patterns(intent: Intent, argument: str, facet: Facet | None = None) -> list[str]:
    authority, facet = intent.contract.authority, facet or intent.facets[0]
    return allowances.patterns(authority, intent.tool_name, facet, argument)


def _changes(names: list[str]) -> str:
    configs = [*filter(is_git_config, names)]
    others = ", ".join(name for name in names if name not in configs)
    parts = [f"later runs would take {others} as instructions"] if others else []
    return ", and ".join([*parts, *["this can change where git pushes to"] * bool(configs)])


def _concern(intent: Intent, history: ReadHistory) -> _Concern | None:
    name, is_read = intent.tool_name, intent.tool.traits.effect_class is EffectClass.READ
    if name in kinds.FETCHES:
        return _fetch(intent, history)
    if name in kinds.INSTRUCTION_STORES or (intent.is_memory_tool and not is_read):
        return _store(intent, history)
    if name in kinds.FILE_EDITS:
        return _edit(intent, history)
    if name == "browser_type":
        return _typing(intent, history)
    if name == "send_message":
        return _message(intent, history)
    if isinstance(intent.tool, SendFile):
        return _file(intent, history)
    if intent.tool.traits.runs_model_code:
        return _command(intent, history)
    return (None if is_read else _outside_edit(intent)) or _action(intent, history)


def _fetch(intent: Intent, history: ReadHistory) -> _Concern | None:
    url = intent.call.arguments["url"]
    if history.has_link(url) or _has_pattern(intent, CallTarget("url", url, is_address=True)):
        return None
    contract, site = intent.contract, links.host_of(url)
    if allowances.reads_only_the_web(contract) and allowances.names_site(contract, site):
        return None  # It holds no private data that could leak.
    HostRules.of(intent.call.tool_env).require_possible(url)
    who = "a step" if contract.steps else "the model"
    why = f"{who} composed this URL, which could carry out what it has read"
    return _Concern(why, (one_line(site, 300),))


def _action(intent: Intent, history: ReadHistory) -> _Concern | None:
    tool, arguments = intent.tool, intent.call.arguments
    found = targets.of_call(tool, intent.contract.actions.get(intent.tool_name), arguments)
    is_read = tool.traits.effect_class is EffectClass.READ
    only_fetches = is_read and not targets.has_other_text(tool, arguments, found)

    def is_known(target: CallTarget) -> bool:
        if not target.is_address:
            return history.trusts(target.value)
        if only_fetches and history.has_link(target.value):
            return True
        return history.trusts_link(target.value) or history.trusts(target.value)

    unknown = [each for each in found if not (_has_pattern(intent, each) or is_known(each))]
    if not unknown:
        return None
    names = ", ".join(dict.fromkeys(f"`{one_line(each.argument)}`" for each in unknown))
    subjects = tuple(f"{each.argument}={each.value}" for each in unknown)
    is_short = len(subjects) <= 10 and all(len(each) <= 300 for each in subjects)
    return _Concern(_unnamed(names), subjects if is_short else ())


def _message(intent: Intent, history: ReadHistory) -> _Concern | None:
    to = intent.call.arguments["to"]
    if _has_pattern(intent, CallTarget("to", to, is_address=False)):
        return None
    is_known = history.trusts(to) or history.trusts(to.partition(":")[2])
    if is_known or to in intent.contract.consumer.deliver:
        return None
    return _Concern(_unnamed("`to`"), (to,))


def _file(intent: Intent, history: ReadHistory) -> _Concern | None:
    """In a direct chat only the person gets it. In a group, the text's author may get it too."""
    session_id, path = intent.call.tool_env.session_id, intent.facets[0].arguments["path"]
    if not (session_id and history.db.get_one(SessionRow, session_id).shared_in):
        return None
    if history.trusts(path) or _patterns(intent, "path"):
        return None
    return _Concern(f"no trusted text names {one_line(path)}, which all in this chat would get")


def _typing(intent: Intent, history: ReadHistory) -> _Concern | None:
    """What is typed goes to the page's site."""
    site = intent.facets[0].subject
    if allowances.names_site(intent.contract, site):
        return None
    if history.trusts_site(site) or _patterns(intent, "text"):
        return None
    return _Concern(f"no trusted text names {one_line(site)}, which would get the text", (site,))


def _command(intent: Intent, history: ReadHistory) -> _Concern | None:
    """A command that can reach only named hosts has no target of the model's choosing."""
    network = intent.call.tool_env.network
    if intent.confined and network is not True and "*" not in (network or ()):
        return None
    argument = "command" if "command" in intent.call.arguments else "code"
    unnamed = [facet for facet in intent.facets if not _patterns(intent, argument, facet)]

    def sends_nothing(facet: Facet) -> bool:
        text = facet.arguments.get("command", "")
        url = network_use.only_url(text)
        return facet.plain and (history.has_link(url) if url else network_use.cannot_connect(text))

    script = commands.script_of(intent.call.arguments)
    may_redirect = "<" in script  # Bash opens a connection for `< /dev/tcp/HOST/PORT`.
    if not (unknown := [facet for facet in unnamed if may_redirect or not sends_nothing(facet)]):
        return None
    why = "this command can reach any host, so it could carry out what the agent has read"
    if network_use.fetches(script):
        return _Concern(why)
    programs = {facet.subject.partition(" ")[0] for facet in unknown}
    return _Concern(why, tuple(sorted(f"{program} on any host" for program in programs)))


def _store(intent: Intent, history: ReadHistory) -> _Concern | None:
    arguments, entries = intent.call.arguments, intent.contract.authority
    if any(matches(r, intent.facets[0]) for r in allowances.unattended(entries, intent.tool_name)):
        return None
    is_new = arguments.get("action") in ("add", "create") and not intent.is_memory_tool
    if is_new and any(instructions.is_dictated(arguments["content"], m) for m in history.messages):
        return None
    return _Concern(_STORES)


def _edit(intent: Intent, history: ReadHistory) -> _Concern | None:
    arguments, path = intent.call.arguments, intent.facets[0].arguments["path"]
    if any(glob == path or instructions.is_named_by(glob) for glob in _patterns(intent, "path")):
        return None
    added = arguments.get("content")
    if intent.tool_name == "patch":
        old, new = arguments["old_string"], arguments["new_string"]
        added = new.removeprefix(old) if new.startswith(old) else None
    naming = (message for message in history.messages if targets.appears_in(path, message))
    if added and any(instructions.is_dictated(added, message) for message in naming):
        return None
    return _Concern(_STORES)


def _outside_edit(intent: Intent) -> _Concern | None:
    """An action or an MCP tool can write such a file too."""
    for argument, value in intent.call.arguments.items():
        paths = (text for _, text in strings(value) if len(text) < 4096 and "\n" not in text)
        is_named = any(map(instructions.is_named_by, _patterns(intent, argument)))
        if not is_named and any(map(is_instruction_file, paths)):
            return _Concern(_STORES)
    return None


def _has_pattern(intent: Intent, target: CallTarget) -> bool:
    whole = intent.facets[0].arguments.get(target.argument, "")
    return any(
        allowances.covers(glob, whole, target.value, is_address=target.is_address)
        for glob in _patterns(intent, target.argument)
    )


def _unnamed(arguments: str) -> str:
    return f"neither trusted text nor a `when` pattern names the value of {arguments}"
