"""Reads the MCP servers in the JSON files of editors, other agents and their plugins."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from perdure.client.mcp.secrets import variable_name
from perdure.config.env_file import parse_env
from perdure.config.sections.mcp import SECRET
from perdure.contracts.templates import as_text
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.core.text import read_text

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[\]}}])")
_VARIABLE = re.compile(
    r"(?:\$\{(?:(env|input|config):|(user_config)\.)?|\{(?=env:)env:)([\w./-]+)"
    r"(?::-((?:[^{}]|\{[^{}]*\})*))?\}"
)
_WITHOUT_BRACES = re.compile(r"^((?:Bearer )?)\$([A-Z_][A-Z0-9_]*)$")
_FOLDER_WITHOUT_BRACES = re.compile(
    r"\$((?:CLAUDE_)?PLUGIN_ROOT|CLAUDE_PLUGIN_DATA|CLAUDE_PROJECT_DIR|HOME(?=/))\b"
)
"""Any other `$NAME` within a text may be part of a password, or meant for a shell."""
_LISTS = ("mcpServers", "servers", "mcp.servers", "mcp_servers", "context_servers", "mcp")
_URLS = ("httpUrl", "url", "serverUrl")
_SETTINGS_FOLDER = re.compile(r"\.(vscode|cursor|gemini|zed|roo|claude|\w+-plugin)")


def servers_in(file: Path) -> JsonObject:
    """Each entry by its name, as it is written. Raises UsageError."""
    content = _json_of(file)
    # A plugin's manifest may name the file that has them.
    if isinstance(content, dict) and isinstance(other := content.get("mcpServers"), str):
        relative = _with_braces(other).removeprefix("${CLAUDE_PLUGIN_ROOT}/")
        content = _json_of(_project_of(file) / relative)
    if servers := _listed(content):
        return servers
    fix = 'It should hold `{"mcpServers": {"NAME": {"command": …}}}`.'
    raise UsageError(f"{file} lists no MCP servers.", fix)


def _listed(content: Any) -> JsonObject:
    if not isinstance(content, dict):
        return {}
    for key in _LISTS:
        inner = content.get(key)
        if isinstance(inner, dict) and inner and not _is_entry(inner):
            return _listed(inner) if key == "mcp" else inner
    return {name: entry for name, entry in content.items() if _is_entry(entry) and name != "author"}


def _is_entry(value: Any) -> bool:
    """Whether a value looks like a server's entry. A manifest's repository has a `url` too."""
    if not isinstance(value, dict) or value.get("type") == "git":
        return False
    return any(isinstance(value.get(key), str | list) for key in ("command", *_URLS))


def _json_of(file: Path) -> Any:
    text = _text_of(file)
    for pattern in (_COMMENT, _LAST_COMMA):  # Blanked, so that an error's position is right.
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        cause = f"{file}:{error.lineno}:{error.colno}: This is not JSON. {error.msg}."
        raise UsageError(cause, "Fix the file there.") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{file} cannot be read as JSON.", "Name another file.") from None


def translated(entry: Any, file: Path, data: Path) -> JsonObject:
    """One entry with the keys of Perdure's own settings. Raises UsageError.

    `data` is made if a plugin asks for a folder to keep its files in.
    """
    if not isinstance(entry, dict):
        raise UsageError("It is not a JSON object.")
    for key in ("transport", "command"):  # Some nest the rest in one of these.
        if isinstance(inner := entry.get(key), dict):
            entry = {**entry, key: inner.get("path"), **inner}
    _require_usable(entry)
    project, env = _project_of(file), _mapping(entry, "env") or _mapping(entry, "environment")
    places, written = _places(project, data), json.dumps(entry)
    if "CLAUDE_PLUGIN_DATA" in written:
        data.mkdir(parents=True, exist_ok=True)

    def filled(value: Any, own: JsonObject = env) -> str:
        return _filled(as_text(value), places, own)

    def values(stated: JsonObject) -> dict[str, str]:
        texts = ((name, as_text(value)) for name, value in stated.items() if value is not None)
        return {name: filled(_WITHOUT_BRACES.sub(r"\1${\2}", text), {}) for name, text in texts}

    if url := next(filter(None, map(entry.get, _URLS)), None):
        return {"url": filled(url, {}), "headers": values(_mapping(entry, "headers"))}
    command = [filled(word) for word in _command(entry, places)]
    variables = values(env)
    if entry.get("envFile"):
        env_file = project / filled(entry["envFile"])
        variables = parse_env(_text_of(env_file), env_file) | variables
    if "CLAUDE_PLUGIN_" in written or (project / ".claude-plugin").is_dir():
        variables.setdefault("CLAUDE_PLUGIN_ROOT", str(project))  # Their scripts read it too.
    cwd = entry.get("cwd") and project / os.path.expanduser(filled(entry["cwd"]))  # noqa: PTH111
    return {
        "command": command,
        "env": variables,
        "cwd": str(cwd or "") or cwd_for(command, project),
    }


def _require_usable(entry: JsonObject) -> None:
    if entry.get("disabled") is True or entry.get("enabled") is False:
        raise UsageError("It is disabled.")
    kind = str(entry.get("type") or entry.get("transport") or entry.get("transportType")).lower()
    if kind in ("sse", "ws", "websocket"):
        name = "the old SSE transport" if kind == "sse" else "a websocket"
        raise UsageError(f"It uses {name}.", "Add its streamable HTTP address.")


def _command(entry: JsonObject, places: dict[str, str]) -> list[Any]:
    program, arguments = entry.get("command"), entry.get("args") or []
    if isinstance(program, str) and isinstance(arguments, list):
        # Cursor takes a whole command line here.
        is_whole = arguments or _exists(Path(_filled(program, places, {})))
        program = [program] if is_whole else _words(program)
    if not (isinstance(program, list) and program and isinstance(arguments, list)):
        raise UsageError("It needs a `url`, or a `command` with a list of `args`.")
    match words := [*program, *arguments]:
        case ["cmd" | "cmd.exe", "/c" | "/C", str(first), *rest]:  # Only Windows needs that.
            return [first, *rest] if rest else _words(first)
    return words


def cwd_for(command: list[str], folder: Path) -> str | None:
    """The folder, if the command names something relative to it."""
    words = [word for word in command[:1] if "/" in word] + command[1:]
    relative = (word for word in words if word and not word.startswith(("/", "~", "-")))
    return str(folder) if any(_exists(folder / word) for word in relative) else None


def _project_of(file: Path) -> Path:
    folder = Path(os.path.normpath(file.absolute())).parent
    return folder.parent if _SETTINGS_FOLDER.fullmatch(folder.name) else folder


def _places(project: Path, data: Path) -> dict[str, str]:
    """The variables that are filled in at once, since they are no secrets."""
    editors = ("workspaceFolder", "workspaceRoot", "cwd", "PWD", "CLAUDE_PROJECT_DIR")
    plugins = ("CLAUDE_PLUGIN_ROOT", "PLUGIN_ROOT", "extensionPath", "__dirname")
    return {
        **{name: os.environ[name] for name in ("PATH", "USER", "TMPDIR") if name in os.environ},
        **dict.fromkeys((*editors, *plugins), str(project)),
        **dict.fromkeys(("userHome", "HOME", "USERPROFILE"), str(Path.home())),
        **dict.fromkeys(("pathSeparator", "/"), "/"),
        "workspaceFolderBasename": project.name,
        "CLAUDE_PLUGIN_DATA": str(data),
    }


def _filled(text: str, places: dict[str, str], own: JsonObject) -> str:
    def value(found: re.Match[str]) -> str:
        kind, name, default = found[1] or found[2], found[3], found[4]
        if name in places:
            return places[name]
        if kind is None and name in own and f"${{{name}" not in as_text(own[name]):
            return found[0]  # The server fills it in from its own environment, as mcp-remote does.
        name = name if kind in (None, "env") and name.isidentifier() else variable_name(name)
        if default is None:
            return f"{{secret.{name}}}"
        default = _filled(default, places, {})
        # A default cannot hold braces, so one that is another variable stands alone.
        return stated if SECRET.fullmatch(stated := f"{{secret.{name}:-{default}}}") else default

    return _VARIABLE.sub(value, _with_braces(text))


def _with_braces(text: str) -> str:
    return _FOLDER_WITHOUT_BRACES.sub(r"${\1}", text)


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return [line]


def _mapping(entry: JsonObject, key: str) -> JsonObject:
    if not isinstance(value := entry.get(key) or {}, dict):
        raise UsageError(f"Its `{key}` is not a JSON object.")
    return value


def _text_of(file: Path) -> str:
    try:
        return read_text(file)
    except UsageError as error:
        raise UsageError(f"{file}: {error.cause}", error.fix) from None


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except (OSError, ValueError):
        return False
