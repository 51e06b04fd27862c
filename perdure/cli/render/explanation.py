"""A contract in plain words, section by section, to be checked against what its author meant."""

import json
import shlex
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from textwrap import TextWrapper

from cronsim import CronSim

from perdure.channels import INBOX, shown
from perdure.cli.render.output import out, plain
from perdure.client.validation.explain import Explanation
from perdure.client.validation.tool_facts import approver
from perdure.config.limits import MOST_UNMEASURED_CALLS, OUTAGE_WAIT_MINUTES
from perdure.config.network import describe as describe_network
from perdure.contracts.model import (
    Action,
    CommandSource,
    Contract,
    ContractSource,
    FeedSource,
    FileSource,
    HostSource,
    HttpCall,
    JudgeCheck,
    Param,
    Source,
    Trigger,
    UrlSource,
)
from perdure.contracts.sources import CalendarSource, MailSource, PluginSource, ToolSource
from perdure.core.durations import format_duration
from perdure.core.ids import DEFAULT_PROFILE
from perdure.core.problems import counted
from perdure.verifiers.descriptions import describe

_WIDEST = 100

Line = str | tuple[str, str]
"""A sentence, or a label and its text."""
Section = Callable[[Contract, Explanation], Iterator[Line]]


def show(explanation: Explanation, mask: Callable[[str], str]) -> None:
    contract = explanation.checked.contract
    out.print(plain(contract.name, "bold") + plain(f"  {explanation.checked.file.path}", "dim"))
    for title, section in _SECTIONS.items():
        out.print(plain(f"\n{title}", "bold cyan"))
        for line in section(contract, explanation):
            label, text = ("", line) if isinstance(line, str) else line
            margin = f"    {label:<10}  " if label else "  "
            out.print(plain(margin, "dim") + plain(_wrapped(mask(text), len(margin))))


def _wrapped(text: str, margin: int) -> str:
    """Paths and commands stay whole, so that they can be copied."""
    width = max(min(out.width, _WIDEST) - margin, 20)
    wrap = TextWrapper(width, break_long_words=False, break_on_hyphens=False).wrap
    lines = (part for line in text.split("\n") for part in wrap(line) or [""])
    return f"\n{' ' * margin}".join(lines)


def _outcome(contract: Contract, found: Explanation) -> Iterator[Line]:
    yield contract.outcome.strip()
    if contract.instructions:
        yield "How", contract.instructions.strip()
    yield "Model", _model(contract, found)
    if contract.profile != DEFAULT_PROFILE:
        yield "Profile", str(contract.profile)
    if contract.skills:
        yield "Skills", ", ".join(contract.skills)
    yield "Workspace", str(found.checked.file.workspace)
    if contract.worktree:
        yield (
            "Worktree",
            "Each run works in a fresh git worktree of the last commit, and not in that folder. "
            f"One that succeeds leaves its changes on the branch perdure/{contract.name}/RUN, "
            "which a rejection removes.",
        )
    if for_each := contract.for_each:
        key = f"its `{for_each.key}`" if for_each.key else "all of its content"
        yield (
            "For each",
            f"Each item of `{for_each.source}` that is not yet done, known by {key}, gets its own "
            "run, with its own checks and undo. It is set aside after "
            f"{counted(for_each.tries, 'failure')}.",
        )
    for each in contract.setup:
        yield "Setup", f"`{each.command.strip()}`, which may take {format_duration(each.timeout)}"
    if contract.protect:
        globs = ", ".join(f"`{glob}`" for glob in contract.protect)
        yield "Protected", f"A run cannot change or add to {globs}."
    for name, param in contract.inputs.items():
        yield "Input", _input(name, param)


def _model(contract: Contract, found: Explanation) -> str:
    model = found.checked.model
    if model is None:
        return "None is set up yet." if _needs_model(contract) else "None: fixed steps."
    if model.scripted:
        return f"{model.name} (scripted: replies are played from a file, and no model is called)"
    whose = "" if contract.model else ", this home's default"
    return f"{model.name}{whose}" + (", only as the judge" if contract.steps else "")


def _needs_model(contract: Contract) -> bool:
    return not contract.steps or any(isinstance(check, JudgeCheck) for check in contract.verifier)


def _input(name: str, param: Param) -> str:
    facts = [param.type, "required" if param.required else "optional"]
    limits = {
        "one of": param.enum,
        "at least": param.minimum,
        "at most": param.maximum,
        "matching": param.pattern,
        "by default": param.default,
    }
    facts += [f"{words} {_json(value)}" for words, value in limits.items() if value is not None]
    return f"`{name}`: {', '.join(facts)}. {param.description}".strip()


def _trigger(contract: Contract, found: Explanation) -> Iterator[Line]:
    trigger = contract.trigger
    if trigger.kind == "manual":
        yield "It starts only by hand, with `perdure run`."
        return
    whose = "" if trigger.timezone else ", this machine's time zone"
    yield f"{_when(trigger)} ({trigger.zone}{whose})." if trigger.is_timed else _when(trigger)
    if trigger.when == "changed":
        yield "A run is skipped, with no model call, unless a source has changed."
    if not contract.enabled:
        yield "It is applied paused, because `enabled` is false."
    if trigger.proof:
        yield f"It is scheduled only after {counted(trigger.proof, 'successful run')} by hand."
    if trigger.jitter:
        yield f"Each start is put off at random, by up to {format_duration(trigger.jitter)}."
    if trigger.cron or trigger.every:
        late = format_duration(trigger.catch_up)
        yield f"After an outage the newest start is made up for, if it is at most {late} late."
    meanwhile = "is skipped" if trigger.overlap == "skip" and not trigger.at else "waits its turn"
    yield f"While a run is open, the next start {meanwhile}."
    if trigger.is_timed:
        yield "Next", "\n".join(map(_moment, found.next)) or "Never: the time has passed."


def _when(trigger: Trigger) -> str:
    if trigger.cron:
        return CronSim(trigger.cron, datetime.now(trigger.zone)).explain()
    if trigger.every:
        return f"Every {format_duration(trigger.every)}, counted from when it is applied"
    if trigger.at:
        return f"Once, on {_moment(trigger.localize(trigger.at))}"
    if hook := trigger.webhook:
        filters = {"the event": hook.event} | {f"`{path}`": g for path, g in hook.when.items()}
        wanted = [f"{what} is {' or '.join(globs)}" for what, globs in filters.items() if globs]
        return "On each signed webhook" + (f" where {' and '.join(wanted)}." if wanted else ".")
    return f"After each successful run of `{trigger.after}`."


def _sources(contract: Contract, _: Explanation) -> Iterator[Line]:
    if not contract.sources:
        yield "None: nothing is read before the work starts."
    for source in contract.sources:
        rules = ["the run fails" if source.required else "the run goes on without it"]
        if source.max_age:
            rules.insert(0, f"or is older than {format_duration(source.max_age)}")
        skip = (
            f" If it matches `{source.skip_if}`, the whole run is skipped."
            if source.skip_if
            else ""
        )
        named = f"`{source.name}`: " if source.name else ""
        part = f", narrowed to `{source.select}`" if source.select else ""
        yield f"{named}{_source(source)}{part}. If it cannot be read, {', '.join(rules)}.{skip}"


def _source(source: Source) -> str:
    match source:
        case FileSource():
            return f"The text of `{source.file}`"
        case UrlSource():
            return f"The page `{source.url}`"
        case CommandSource():
            limit = format_duration(source.timeout)
            return f"The output of `{source.command.strip()}`, which may take {limit}"
        case FeedSource():
            return f"The new entries of the feed `{source.feed}`"
        case ContractSource():
            return f"The last result of the contract `{source.contract}`"
        case PluginSource():
            return f"The text from the plugin's source `{source.plugin}`"
        case MailSource():
            return f"Up to {source.limit} new mails in `{source.mail}`, which stay as they are"
        case CalendarSource():
            return f"The events of the calendar `{source.calendar}`"
        case ToolSource():
            return f"The result of {source.tool} {_json(source.arguments)}"
        case HostSource():
            return f"Whatever the model fetches from `{source.host}`"


def _state(contract: Contract, _: Explanation) -> Iterator[Line]:
    if contract.for_each:
        yield "It remembers which items are done."
    elif not contract.state:
        yield "None: each run starts afresh."
    for name, value in contract.state.items():
        yield f"`{name}` is kept between runs, and starts as {_json(value)}."


def _tools(contract: Contract, found: Explanation) -> Iterator[Line]:
    if not found.tools:
        yield "None: the model can only write its report."
    if contract.steps:
        yield "These steps run in order, and the last result is the report:"
    for number, step in enumerate(contract.steps, 1):
        named = f" ({step.name})" if step.name else ""
        yield f"Step {number}{named}", f"{step.tool} {_json(step.arguments)}"
    for tool in found.tools:
        yield tool.name
        if action := contract.actions.get(tool.name):
            yield "Does", _action(action)
        if terms := contract.mcp.get(tool.name):
            for key, use in terms.uses.items():
                yield f"Its {key}", f"{use.tool} {_json(use.arguments)}"
            if terms.once_per:
                yield "Once", _once(terms.once_per, terms.once_for)
        yield "Allowed", "\n".join(tool.who_allows)
        yield "In a crash", tool.on_crash
        yield "Undo", tool.on_undo


def _action(action: Action) -> str:
    do = action.do
    call = f"{do.method.upper()} {do.url}" if isinstance(do, HttpCall) else shlex.join(do.run)
    if action.push:
        call += f"\nFirst it pushes the run's changes to {action.push.to}."
    return f"{call}\n{_once(action.once_per, action.once_for)}" if action.once_per else call


def _once(key: str, period: timedelta | None) -> str:
    within = f"in any {format_duration(period)}" if period else "across all runs"
    return f"Only once for each `{key}`, {within}."


def _authority(contract: Contract, found: Explanation) -> Iterator[Line]:
    authority = contract.authority
    yield (
        f"Approvals come from {approver(contract)}. A call that nobody has approved within "
        f"{format_duration(authority.wait)} is denied."
    )
    if authority.escalate_to:
        yield f"Calls under `escalate` go to {authority.escalate_to}."
    yield from _sandbox(contract, found)
    for is_sandboxed, how in ((True, "in the sandbox"), (False, "with your rights, not sandboxed")):
        if own := [f"`{label}`" for label, each in found.commands if each is is_sandboxed]:
            yield f"These commands of the contract run {how}: {', '.join(dict.fromkeys(own))}."
    if not contract.steps:
        reads = f", such as {' or '.join(found.untrusted[:3])}" if found.untrusted else ""
        yield (
            f"Once the model has read untrusted text{reads}, a call needs approval if it sends to "
            "a URL or a recipient that the model chose, or stores instructions for later runs, "
            "unless a `when` pattern allows that."
        )
    if contract.secret_names:
        yield f"It uses these secrets: {', '.join(contract.secret_names)}."
    if contract.connection_names:
        yield f"It uses these connections: {', '.join(contract.connection_names)}."
    if found.pins:
        yield "These scripts are pinned. The model cannot write them, and a change fails the run:"
    for path, digest in found.pins.items():
        yield digest[:10], path


def _sandbox(contract: Contract, found: Explanation) -> Iterator[Line]:
    name, backend = contract.authority.sandbox, found.backend
    network = describe_network(contract.authority.network)
    if allowed := ", ".join(contract.authority.sensitive_files):
        yield f"The model may use these credential or start-up files without asking: {allowed}."
    if backend and backend.folder is not None:
        yield (
            f"The model's workspace is {backend.folder} on the host of `{name}`. The file tools "
            "and `file` checks work there. Sources, actions and `command` checks work here."
        )
    if not any(tool.traits.runs_model_code for tool in found.checked.tools.values()):
        return
    if backend and backend.folder is not None:
        yield (
            "Perdure does not confine the model's commands there, and cannot undo them: they can "
            "do whatever that account can, outside the folder and on the network too."
        )
    elif backend and backend.confined:
        yield f"The model's commands are confined by `{name}`, {network}."
    elif backend:
        yield f"The model's commands run through `{name}`, which does not confine them."
    elif name == "none":
        yield "The model's commands run with no sandbox: they can do whatever you can."
    elif found.no_sandbox:
        yield f"A command that is approved runs unconfined here: {found.no_sandbox}"
    else:
        yield f"The model's commands run in a sandbox, {network}."


def _budget(contract: Contract, _: Explanation) -> Iterator[Line]:
    budget = contract.budget
    yield f"{'An item' if contract.for_each else 'A run'} fails rather than pass any of these:"
    tools = "any number" if budget.tool_calls is None else f"{budget.tool_calls:,}"
    if _needs_model(contract):
        yield "Cost", "no limit" if budget.usd is None else f"${budget.usd:g}"
        yield "Tokens", "no limit" if budget.tokens is None else f"{budget.tokens:,}"
        calls = "any number" if budget.model_calls is None else f"{budget.model_calls:,}"
        if budget.caps_only_spend and budget.tokens is None:
            calls += f" ({MOST_UNMEASURED_CALLS} if they cost nothing)"
        yield "Calls", f"{calls} to the model, and {tools} to tools"
    else:
        yield "Calls", f"{tools} to tools"
    yield "Time", f"{format_duration(budget.time)}, not counting waits for a person"
    yield "Retries", f"{budget.retries} for each call that meets a passing error"
    if _needs_model(contract) and "retries" not in budget.model_fields_set:
        yield "Outage", f"a model that is down or busy is tried for {OUTAGE_WAIT_MINUTES} minutes"
    if contract.for_each:
        most = contract.for_each.limit
        cost = f", so ${most * budget.usd:g}" if budget.usd and _needs_model(contract) else ""
        yield "A run", f"at most {counted(most, 'item')}{cost}. The rest wait for the next"
    for label, cap in (("A day", budget.per_day), ("A month", budget.per_month)):
        if cap:
            caps = [
                cap.usd is not None and f"${cap.usd:g}",
                cap.tokens and f"{cap.tokens:,} tokens",
            ]
            yield label, f"{' and '.join(each for each in caps if each)}, for all its runs together"


def _verifier(contract: Contract, _: Explanation) -> Iterator[Line]:
    yield "A run succeeds only if all of this holds:"
    for number, check in enumerate(contract.verifier, 1):
        yield f"Check {number}", describe(check)


def _recovery(contract: Contract, _: Explanation) -> Iterator[Line]:
    if repairs := 0 if contract.steps else contract.recovery.repairs:
        chances = counted(repairs, "chance")
        yield f"If a check fails, the model sees the evidence and gets {chances} to fix it."
    else:
        yield "If a check fails, the run fails at once."
    if contract.recovery.on_failure == "compensate":
        yield "A run that fails or is cancelled is undone, newest first, as far as its tools allow."
        if any(isinstance(check, JudgeCheck) for check in contract.verifier):
            yield "If a judge cannot answer, the run fails and its unchecked work stays in place."
    else:
        yield "A run that fails or is cancelled keeps its changes, until `perdure compensate`."
    if contract.trigger.kind != "manual":
        stop = contract.stop
        reasons = [
            stop.failures and f"after {counted(stop.failures, 'failure')} in a row",
            stop.unread and f"after {counted(stop.unread, 'result')} that nobody opened",
            stop.runs and f"after {counted(stop.runs, 'run')}",
            stop.at and f"on {_moment(contract.trigger.localize(stop.at))}",
        ]
        pauses = ", or ".join(reason for reason in reasons if reason)
        yield f"The schedule pauses itself {pauses}." if pauses else "The schedule never pauses."


def _consumer(contract: Contract, _: Explanation) -> Iterator[Line]:
    consumer = contract.consumer
    yield f"{consumer.name} reads the result, and decides: {consumer.decides.strip()}"
    targets = [
        "the inbox",
        *(f"`{shown(target)}`" for target in consumer.deliver if target != INBOX),
    ]
    yield f"A report, or the notice of a failure, goes to {' and '.join(targets)}."
    if consumer.quiet:
        yield "A run that changed nothing may end with nothing to report."


def _moment(moment: datetime) -> str:
    return f"{moment:%a} {moment.isoformat(sep=' ', timespec='seconds')}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


_SECTIONS: dict[str, Section] = {
    "Outcome": _outcome,
    "Trigger": _trigger,
    "Sources": _sources,
    "State": _state,
    "Tools": _tools,
    "Authority": _authority,
    "Budget": _budget,
    "Verifier": _verifier,
    "Recovery": _recovery,
    "Consumer": _consumer,
}
