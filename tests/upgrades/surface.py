"""Everything that a user's program or file can depend on, as one line for each name.

`python -m tests.upgrades.surface` adds the new ones to surface.txt. It never removes one.
"""

import dataclasses
import inspect
import typing
from enum import Enum
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

import perdure
from perdure.client import Client
from perdure.client.schedule_tool import ScheduleTool
from perdure.context.catalogue import built_ins
from perdure.contracts.schema import json_schema
from perdure.core.config import Config
from perdure.gateway import mcp_server
from perdure.gateway.http import events
from perdure.gateway.http.app import create_app
from scripts.reference import commands

PROMISED = Path(__file__).with_name("surface.txt")

_JSON_OF = {
    "apply": "client.applying.Change",
    "approvals list": "client.views.ApprovalView",
    "ask": "client.turn_views.TurnView",
    "backup": "keeping.backup.Backup",
    "batch": "client.batches.BatchView",
    "batch --out": "client.batches_results.Result",
    "batch: models": "client.batches_results.Score",
    "channels add": "client.channels.Checked",
    "channels list": "client.channels.Listed",
    "compensate": "client.effects.UndoReport",
    "compensate --plan": "client.effects.UndoPlan",
    "doctor: checks": "client.doctor.Diagnosis",
    "effects list": "client.views.EffectView",
    "grants list": "client.views.GrantView",
    "import hermes": "client.hermes.report.Report",
    "inbox": "client.inbox.InboxItem",
    "inbox --web": "client.sign_ins.Link",
    "init": "client.starter.Starter",
    "mcp list": "client.mcp_servers.ServerView",
    "memory export": "client.memory.Exported",
    "memory list": "client.memory.NoteView",
    "models list": "client.models.ProviderView",
    "models list PROVIDER": "client.models.ModelView",
    "models test": "client.model_trial.Trial",
    "pairing list": "client.pairing.PairingView",
    "pairing revoke": "client.pairing.Revocation",
    "plugins list": "client.plugins.PluginView",
    "principals erase": "client.principals.Erased",
    "profiles list": "client.profiles.ProfileView",
    "prune": "keeping.retention.Pruned",
    "restore": "keeping.restore.Restored",
    "review": "client.review.Review",
    "run": "client.views.RunView",
    "schedules list": "client.schedules.ScheduleView",
    "sessions list": "client.session_views.SessionView",
    "sessions search": "store.search.Hit",
    "sessions show": "client.session_views.Record",
    "skills history": "client.skills.ChangeView",
    "skills list": "context.skills.library.Skill",
    "skills show": "client.skills.SkillText",
    "status": "client.attention.Attention",
    "status: overview": "client.overview.Overview",
    "tokens create": "client.tokens.NewToken",
    "tools list": "client.tool_list.ToolView",
    "up": "service.report.Status",
    "validate": "client.validation.Validation",
}


def current():
    parts = _python, _commands, _json, _routes, _events, _files, _tools, _mcp
    return {line for part in parts for line in part()}


def _python():
    for name in perdure.__all__:
        yield f"python {name}"
        value = getattr(perdure, name)
        members = {name: value}
        if inspect.isclass(value):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            public = {*(field.name for field in fields), *vars(value)}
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
        view = getattr(import_module(f"perdure.{module}"), name)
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
        return {field.alias or name: field.annotation for name, field in kind.model_fields.items()}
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
    for kind in typing.get_args(events.Told):
        yield from (f"event {events.name_of(kind)} {path}" for path in _fields(kind))


def _files():
    contract = json_schema()
    yield from (f"contract {key}" for key in _keys(contract, contract, with_values=True))
    yield from (f"config {key}" for key in _fields(Config))


def _tools():
    for name, tool in (built_ins() | {"schedule": ScheduleTool(dispatch=None)}).items():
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
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | current())))
