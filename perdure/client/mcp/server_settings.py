"""Adds, lists, imports and removes a profile's MCP servers."""

import json
import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from perdure.client.mcp import config_files
from perdure.client.mcp.secrets import SecretExtractor
from perdure.config import edit
from perdure.config.sections.mcp import McpServer, ServerName
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError, did_you_mean
from perdure.core.ids import PrincipalId, derived_id
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue
from perdure.registry.built_in import is_taken
from perdure.tools.base import EffectClass, ToolError
from perdure.tools.mcp import tool_cache
from perdure.tools.mcp.tool import class_of

T = TypeVar("T")


@dataclass(frozen=True)
class ServerView:
    name: str
    transport: str
    target: str
    """Its command or its URL."""
    tools: list[str]
    asking: list[str]
    """The tools that need approval, unless a contract lets them run alone."""
    marked_read_only: dict[str, str]
    """Those of `asking` that the server says only read, each with the server's own name for it."""
    error: str | None
    """Why it does not answer, and the fix."""
    needs_sign_in: bool
    warnings: list[str]


@dataclass(frozen=True)
class ImportedServers:
    servers: list[ServerView] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each server was skipped, by its name in the file."""


@dataclass(frozen=True)
class _Draft:
    name: str
    stated: JsonObject
    server: McpServer
    secrets: dict[str, str]


def add(settings: Settings, principal: PrincipalId, name: str, stated: JsonObject) -> ServerView:
    """Adds a server. It connects first, and adds only one that answers or asks for a sign-in."""
    draft = _draft(settings, name, stated)
    trial = Settings({**settings.environ, **draft.secrets}, settings.profile)
    try:
        with tool_cache.launched(name, draft.server, trial, principal) as launch:
            answer = tool_cache.ask(launch)
    except ToolError as error:
        answer = str(error)
    if isinstance(answer, str) and not isinstance(answer, tool_cache.NotSignedIn):
        raise PerdureError(answer, "Nothing was added.")
    _save(settings, draft)
    tool_cache.keep(launch, answer)
    return _view(settings, name, draft.server, answer)


def servers(settings: Settings, principal: PrincipalId) -> list[ServerView]:
    """The servers with their tools, for which each is asked now."""
    return _asked(settings, principal, settings.config().mcp)


def server(settings: Settings, principal: PrincipalId, name: str) -> ServerView:
    """One of the profile's own servers with its tools, for which it is asked now."""
    [view] = _asked(settings, principal, {name: _own(settings, name)})
    if view.error:
        raise PerdureError(view.error)
    return view


def trust(settings: Settings, shown: ServerView) -> ServerView:
    """Trusts the marked tools that a person was shown. The server is not asked again."""
    names = [*_own(settings, shown.name).read_only, *shown.marked_read_only.values()]
    edit.set_value(settings, f"mcp.{shown.name}.read_only", json.dumps(names))
    asking = [name for name in shown.asking if name not in shown.marked_read_only]
    return replace(shown, asking=asking, marked_read_only={})


def remove(settings: Settings, name: str) -> list[str]:
    """Removes a server, and returns the secrets that only it used.

    They stay, since they may be the only copy.
    """
    removed = _own(settings, name)
    edit.unset_value(settings, f"mcp.{name}")
    tool_cache.forget(settings, name)
    used = {secret for other in settings.config().mcp.values() for secret in other.secret_names}
    return [each for each in removed.secret_names if each in settings.dotenv().keys() - used]


def import_file(settings: Settings, principal: PrincipalId, file: Path) -> ImportedServers:
    """Imports a file's servers.

    One that does not answer is kept, since it may only lack a secret.
    """
    settings.config()  # A broken config.yaml is one error, and not one for each server.
    added, skipped = {}, {}
    for written, entry in config_files.servers_in(file).items():
        try:
            name = _name_from(settings, written)
            data = settings.profile_folder / "mcp-data" / name
            draft = _draft(settings, name, config_files.translated(entry, file, data))
            _save(settings, draft)
            added[draft.name] = draft.server
        except UsageError as error:
            skipped[written] = str(error)
    return ImportedServers(_asked(settings, principal, added), skipped)


def _own(settings: Settings, name: str) -> McpServer:
    own, known = settings.own_config().mcp, settings.config().mcp
    if name in known and name not in own:
        raise UsageError(f"`{name}` belongs to the default profile.", "Leave out --profile.")
    if name not in own:
        fix = did_you_mean(name, known) or "See `perdure mcp list`."
        raise UsageError(f"There is no MCP server `{name}`.", fix)
    return own[name]


def _draft(settings: Settings, name: str, stated: JsonObject) -> _Draft:
    _valid(TypeAdapter(ServerName), name)
    if name in settings.own_config().mcp:
        fix = f"To replace it, first run `perdure mcp remove {name}`."
        raise UsageError(f"There is already an MCP server `{name}`.", fix)
    if _is_taken(settings, name):
        raise UsageError(f"`{name}` is already a tool or a toolset.", f"Call it `{name}-mcp`.")
    if re.search("[\0\ud800-\udfff]|\\\\u0000", json.dumps(stated, ensure_ascii=False)):
        raise UsageError("One of its values is not text.", "Check the encoding.")
    extractor = SecretExtractor(name, {**settings.dotenv(), **settings.environ})
    clean = extractor.sifted({key: value for key, value in stated.items() if value})
    return _Draft(name, clean, _valid(TypeAdapter(McpServer), clean), extractor.secrets)


def _save(settings: Settings, draft: _Draft) -> None:
    for name, value in draft.secrets.items():
        edit.set_value(settings, name, value)
    edit.set_value(settings, f"mcp.{draft.name}", json.dumps(draft.stated, ensure_ascii=False))


def _valid(adapter: TypeAdapter[T], value: Any) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
    if isinstance(bad := first.get("ctx", {}).get("error"), BadValue):
        raise UsageError(bad.cause, bad.fix)
    raise UsageError(f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}.")


def _name_from(settings: Settings, written: str) -> str:
    """A valid name from a written one: `github.com/owner/some server` becomes `some-server`."""
    words = re.findall(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", written.rstrip("/").rpartition("/")[2])
    name = "-".join(words if words and words[0][0].isalpha() else ["server", *words])
    if not written.isascii():  # Or all names in another script would be the same.
        name = f"{name[:27].rstrip('-_')}-{derived_id(ascii(written))[:4]}"
    name = name[:32].rstrip("-_")
    return f"{name}-mcp" if _is_taken(settings, name) else name


def _is_taken(settings: Settings, name: str) -> bool:
    return is_taken("tool", name) or name in settings.config().toolsets


def _asked(
    settings: Settings, principal: PrincipalId, named: dict[str, McpServer]
) -> list[ServerView]:
    answers = tool_cache.refresh(settings, named, principal)
    return [_view(settings, name, server, answers[name]) for name, server in named.items()]


def _view(
    settings: Settings, name: str, server: McpServer, answer: tool_cache.Answer
) -> ServerView:
    entries = [] if isinstance(answer, str) else answer
    warnings = [
        f"{secret} is only exported, and the background worker does not see this shell. "
        f"Store it with `perdure config set {secret}`."
        for secret in server.secret_names
        if settings.get(secret) and secret not in settings.dotenv()
    ]
    names = {spelling for entry in entries for spelling in entry.spellings}
    warnings += [
        f"`mcp.{name}.classes` names no tool `{each}`. {did_you_mean(each, names) or ''}".strip()
        for each in server.classes
        if entries and each not in names
    ]
    asking = [entry for entry in entries if class_of(server, entry) is not EffectClass.READ]
    return ServerView(
        name=name,
        transport="http" if server.url else "stdio",
        target=settings.masker().text(server.url or shlex.join(server.command)),
        tools=[entry.spec.name for entry in entries],
        asking=[entry.spec.name for entry in asking],
        marked_read_only={
            entry.spec.name: entry.own_name
            for entry in asking
            if entry.says_read_only and server.classes.keys().isdisjoint(entry.spellings)
        },
        error=answer if isinstance(answer, str) else None,
        needs_sign_in=isinstance(answer, tool_cache.NotSignedIn),
        warnings=warnings,
    )
