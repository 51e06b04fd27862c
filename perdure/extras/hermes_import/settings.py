"""Hermes's `config.yaml`. A setting that the owner has made in Perdure is never replaced."""

import json
import os
from pathlib import Path
from typing import Any

from perdure.config.edit import set_value
from perdure.config.keys import key_path
from perdure.config.schema import MemoryConfig
from perdure.extras.hermes_import.profile_import import ProfileImport
from perdure.extras.hermes_import.source import mapping, word, words

_READ = {
    "model": (
        *("default", "model", "provider", "base_url"),
        *("context_length", "api_key", "key_env", "api_mode"),
    ),
    "terminal": ("backend", "cwd"),
    "skills": ("external_dirs",),
    "memory": ("memory_char_limit", "user_char_limit"),
    "cron": ("script_timeout_seconds",),
}
_READ_WHOLE = ("timezone", "fallback_providers", "fallback_model", "custom_providers")
_LIMITS = {"memory_char_limit": "work_limit", "user_char_limit": "user_limit"}
_ELSEWHERE = {
    "auth.json": "Perdure has no subscription sign-in. Use an API key.",
    "plugins": "Hermes's plugins do not run here. See docs/guides/plugins.md.",
    "hooks": "Hermes's hooks do not run here. See docs/guides/plugins.md.",
    "cron/output": "Past results stay in Hermes. A chained job has no context until the next one.",
}


def bring(move: ProfileImport) -> None:
    stated = mapping(move.config.get("memory"))
    for theirs, ours in _LIMITS.items():
        with move.trying(f"config.yaml: memory.{theirs}"):
            if (limit := int(stated.get(theirs) or 0)) > getattr(MemoryConfig(), ours):
                put(move, f"memory.{ours}", limit)
    with move.trying("config.yaml: skills.external_dirs"):
        if folders := skill_folders(move):
            put(move, "skills.folders", [str(folder) for folder in folders])
    backend = word(mapping(move.config.get("terminal")).get("backend"))
    if backend not in ("", "local"):
        why = f"Commands run in the local sandbox, not on `{backend}`. See docs/guides/backends.md."
        move.gap("config.yaml: terminal.backend", why)
    for name in mapping(move.config.get("mcp_servers")):
        move.gap(f"MCP server {name}", "Add it with `perdure mcp add`, once you trust it here.")
    if unread := _unread(move.config):
        move.gap(
            "config.yaml", f"Perdure has no such settings, or has its own: {', '.join(unread)}."
        )
    for name, why in _ELSEWHERE.items():
        with move.trying(name):
            path = move.source.folder / name
            if path.is_file() or (path.is_dir() and any(path.iterdir())):
                move.gap(name, why)


def put(move: ProfileImport, key: str, value: Any) -> bool:
    """Whether the setting now has this value. Raises UsageError."""
    own = stated(move, key)
    if own not in (None, value):
        why = f"Perdure has {json.dumps(own)}, which was kept. Hermes has {json.dumps(value)}."
        move.gap(f"setting {key}", why)
        return False
    is_new = own is None and not move.was_imported("setting", key)
    if is_new and not move.is_plan:
        set_value(move.settings, key, value if key == "model" else json.dumps(value))
    move.remember("setting", key)
    move.count("setting", key, is_new=is_new)
    return is_new or own == value


def stated(move: ProfileImport, key: str) -> Any:
    """What the profile's own file says."""
    found: Any = move.settings.own_config().model_dump(mode="json", exclude_unset=True)
    for part in key_path(key):
        found = mapping(found).get(part)
    return found


def skill_folders(move: ProfileImport) -> list[Path]:
    found = []
    for each in words(mapping(move.config.get("skills")).get("external_dirs")):
        folder = move.source.folder / os.path.expanduser(os.path.expandvars(each))  # noqa: PTH111
        if os.path.isdir(folder):  # noqa: PTH112
            found.append(folder.resolve())
        else:
            move.gap(f"skills folder {each}", "There is no such folder on this machine.")
    return found


def _unread(config: dict[str, Any]) -> list[str]:
    found = []
    for key, value in config.items():
        if key in _READ:
            own = mapping(value).items()
            found += [f"{key}.{part}" for part, held in own if held and part not in _READ[key]]
        elif value and key not in (*_READ_WHOLE, "mcp_servers") and not key.startswith("_"):
            found.append(key)
    return found
