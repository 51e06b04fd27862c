"""The names that the user docs show, and that a user's program or file may therefore depend on.

`python -m tests.upgrades.surface` adds the new ones to surface.txt. It never removes one.
"""

import dataclasses
import inspect
import re
import typing
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

from pydantic import BaseModel

import perdure
from perdure.client import Client
from perdure.client.runs.events import RunEvent
from perdure.client.schedules import chat_tools
from perdure.config.integration_fields import type_of
from perdure.config.schema import Config
from perdure.contracts.schema import json_schema
from perdure.gateway import mcp_server
from perdure.gateway.http.app import create_app
from perdure.gateway.http.runs import NOT_IN_EVENT_DATA
from perdure.tools.send_file import SendFile
from perdure.tools.tool_names import built_ins
from scripts.reference import commands

PROMISED = Path(__file__).with_name("surface.txt")
_ROOT = Path(__file__).parents[2]
_FOR_CONTRIBUTORS = ("architecture.md", "contributing.md", "benchmarks.md")
_NOT_A_NAME = re.compile(
    r"^\w+| (at \d+|argument \d+|optional|answers|takes|query|path|header|PROVIDER)(?= |$)"
    r"|\{\w+\}|: \w+"
)

_JSON_OF = {
    "apply": "perdure.client.schedules.apply.ContractChange",
    "approvals list": "perdure.client.runs.views.ApprovalView",
    "ask": "perdure.client.sessions.turn_views.TurnView",
    "backup": "perdure.maintenance.backup.Backup",
    "batch": "perdure.client.batches.resource.BatchView",
    "batch --out": "perdure.client.batches.results.RowResult",
    "batch: models": "perdure.client.batches.results.ModelScore",
    "channels add": "perdure.client.home.channels.ChannelCheck",
    "channels list": "perdure.client.home.channels.ChannelView",
    "compensate": "perdure.client.runs.effects.UndoReport",
    "compensate --plan": "perdure.client.runs.effects.UndoPlanView",
    "doctor: checks": "perdure.client.home.doctor.Diagnosis",
    "effects list": "perdure.client.runs.views.EffectView",
    "grants list": "perdure.client.runs.views.GrantView",
    "import hermes": "perdure.extras.hermes_import.report.ImportReport",
    "inbox": "perdure.client.results.inbox.InboxItem",
    "inbox --web": "perdure.client.access.sign_ins.SignInLink",
    "init": "perdure.client.home.starter.Starter",
    "mcp list": "perdure.client.mcp.server_settings.ServerView",
    "memory export": "perdure.client.memory.ExportedNotes",
    "memory list": "perdure.client.memory.NoteView",
    "models list": "perdure.client.models.catalog.ProviderView",
    "models list PROVIDER": "perdure.client.models.catalog.ModelView",
    "models test": "perdure.client.models.round_trip.ModelCheck",
    "open": "perdure.client.access.sign_ins.SignInLink",
    "pairing list": "perdure.client.access.pairing.PairingView",
    "pairing revoke": "perdure.client.access.pairing.Revocation",
    "plugins list": "perdure.client.home.plugins.PluginView",
    "principals erase": "perdure.client.access.principals.ErasedPrincipal",
    "profiles list": "perdure.client.home.profiles.ProfileView",
    "prune": "perdure.maintenance.retention.Pruned",
    "restore": "perdure.maintenance.restore.Restored",
    "review": "perdure.client.results.review.Review",
    "run": "perdure.client.runs.views.RunView",
    "schedules list": "perdure.client.schedules.resource.ScheduleView",
    "sessions list": "perdure.client.sessions.views.SessionView",
    "sessions search": "perdure.store.search.SessionMatch",
    "sessions show": "perdure.client.sessions.views.SessionDetail",
    "skills history": "perdure.client.skills.ChangeView",
    "skills list": "perdure.agent.skills.library.Skill",
    "skills search": "perdure.extras.skill_search.index.SkillMatches",
    "skills show": "perdure.client.skills.SkillText",
    "status": "perdure.client.home.attention.Attention",
    "status: overview": "perdure.client.home.overview.Overview",
    "tokens create": "perdure.client.access.tokens.NewToken",
    "tools list": "perdure.client.validation.tool_list.ToolView",
    "up": "perdure.service.status_report.ServiceStatus",
    "validate": "perdure.client.validation.validate.Validation",
}


def current():
    parts = _python, _commands, _json, _routes, _events, _files, _tools, _mcp
    return {line for part in parts for line in part()}


def documented(lines):
    """The lines whose names all appear as code in the user docs.

    Every setting counts, because Perdure itself writes some into a user's config.yaml.
    """
    pages = [_ROOT / "README.md", *(_ROOT / "docs").rglob("*.md")]
    texts = (page.read_text() for page in pages if page.name not in _FOR_CONTRIBUTORS)
    code = (span for text in texts for span in re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))
    shown = _names(" ".join(code))
    return {
        line
        for line in lines
        if line.startswith("config ") or _names(_NOT_A_NAME.sub(" ", line)) <= shown
    }


def _names(text):
    return set(re.findall(r"\w+", text))


def _python():
    for name in perdure.__all__:
        yield f"python {name}"
        value = getattr(perdure, name)
        members = {name: value}
        if inspect.isclass(value):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            others = vars(value) if value.__name__ == name else ()  # A view promises its fields.
            public = {*(field.name for field in fields), *others}
            public = {each for each in public if not each.startswith("_")}
            yield from (f"python {name}.{each}" for each in public)
            members = {f"{name}.{each}": vars(value).get(each) for each in public}
            if not (fields or issubclass(value, Exception)):
                members[name] = value.__init__
        for where, member in members.items():
            if inspect.isfunction(member):
                yield from _parameters(where, member)


def _parameters(where, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, each in enumerate(parameters):
        yield f"python {where}({each.name})"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"python {where}({each.name}) at {position}"
        if each.default is not each.empty:
            yield f"python {where}({each.name}) optional"


def _commands():
    for path, command in commands():
        yield f"command {path}"
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield from (f"command {path} argument {n}" for n, _ in enumerate(arguments, 1))
        for option in command.params:
            if option not in arguments:
                yield from (
                    f"command {path} {flag}" for flag in option.opts + option.secondary_opts
                )


def _json():
    for command, where in _JSON_OF.items():
        module, _, name = where.rpartition(".")
        view = getattr(import_module(module), name)
        yield from (f"json {command} {path}" for path in _fields(view))


def _fields(kind, above=()):
    if typing.get_origin(kind) is typing.Literal:
        yield from (f"={value}" for value in typing.get_args(kind))
    elif typing.get_origin(kind):
        yield from (path for each in typing.get_args(kind) for path in _fields(each, above))
    elif inspect.isclass(kind) and kind not in above:
        if issubclass(kind, Enum):
            yield from (f"={member.value}" for member in kind)
        elif issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind):
            for name, inner in _typed_fields(kind).items():
                yield f".{name}"
                yield from (f".{name}{path}" for path in _fields(inner, (*above, kind)))


def _typed_fields(kind):
    if issubclass(kind, BaseModel):
        return {field.alias or name: type_of(field) for name, field in kind.model_fields.items()}
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _routes():
    document = create_app(Client()).openapi()
    for path, methods in document["paths"].items():
        for method, route in methods.items():
            yield (name := f"route {method.upper()} {path}")
            yield from (f"{name} {p['in']} {p['name']}" for p in route.get("parameters", ()))
            answers = [("answers", r) for code, r in route["responses"].items() if code < "300"]
            for part, body in [("takes", route.get("requestBody", {})), *answers]:
                schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                yield from (f"{name} {part} {key}" for key in _keys(schema, document))


def _events():
    for event in typing.get_args(RunEvent):
        sent = (path for path in _fields(event) if path[1:] not in NOT_IN_EVENT_DATA)
        yield from (f"event {event.kind} {path}" for path in sent)


def _files():
    contract = json_schema()
    yield from (f"contract {key}" for key in _keys(contract, contract, with_values=True))
    yield from (f"config {key}" for key in _fields(Config))


def _tools():
    in_chats = {
        tool.spec.name: tool for tool in (*chat_tools.make(SimpleNamespace(store=None)), SendFile())
    }
    for name, tool in (built_ins() | in_chats).items():
        yield f"tool {name}"
        yield from (f"tool {name} {key}" for key in tool.spec.parameters.get("properties", ()))


def _mcp():
    for name, tool in vars(mcp_server._Tools).items():
        if not name.startswith("_"):
            yield f"mcp {name}"
            takes = typing.get_type_hints(tool)
            yield from (f"mcp {name} answers {path}" for path in _fields(takes.pop("return")))
            yield from (f"mcp {name} takes {each}" for each in takes)


def _keys(schema, document, above=(), with_values=False):
    if not isinstance(schema, dict):
        return
    if (reference := schema.get("$ref")) and reference not in above:
        target = document
        for part in reference.split("/")[1:]:
            target = target[part]
        yield from _keys(target, document, (*above, reference), with_values)
    if with_values and True not in (values := schema.get("enum", ())) and 0 not in values:
        yield from (f"={value}" for value in values)
    for name, inner in schema.get("properties", {}).items():
        yield f".{name}"
        yield from (f".{name}{key}" for key in _keys(inner, document, above, with_values))
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for each in (*inner, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _keys(each, document, above, with_values)


def promised():
    return set(PROMISED.read_text().splitlines())


if __name__ == "__main__":
    PROMISED.touch()
    lines = promised() | documented(current())
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(lines)))
