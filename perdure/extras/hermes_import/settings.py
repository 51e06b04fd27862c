"""Hermes's `config.yaml`. A setting that the owner has made in Perdure is never replaced."""

import json
import os
from pathlib import Path
from typing import Any

from perdure.config.edit import set_value
from perdure.config.schema import MemoryConfig
from perdure.config.setting_names import key_path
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
    "auth.json": "A subscription's sign-in is not copied. See `perdure connect chatgpt`.",
    "plugins": "Hermes's plugins do not run here. See docs/guides/plugins.md.",
    "hooks": "Hermes's hooks do not run here. See docs/guides/plugins.md.",
    "cron/output": "Past results stay in Hermes. A chained job has no context until the next one.",
}


def migrate(migration: ProfileImport) -> None:
    stated = mapping(migration.config.get("memory"))
    for theirs, ours in _LIMITS.items():
        with migration.trying(f"config.yaml: memory.{theirs}"):
            if (limit := int(stated.get(theirs) or 0)) > getattr(MemoryConfig(), ours):
                put(migration, f"memory.{ours}", limit)
    with migration.trying("config.yaml: skills.external_dirs"):
        if folders := skill_folders(migration):
            put(migration, "skills.folders", [str(folder) for folder in folders])
    backend = word(mapping(migration.config.get("terminal")).get("backend"))
    if backend not in ("", "local"):
        why = f"Commands run in the local sandbox, not on `{backend}`. See docs/guides/backends.md."
        migration.gap("config.yaml: terminal.backend", why)
    for name in mapping(migration.config.get("mcp_servers")):
        migration.gap(
            f"MCP server {name}", "Add it with `perdure mcp add`, once you trust it here."
        )
    if unread := _unread(migration.config):
        migration.gap(
            "config.yaml", f"Perdure has no such settings, or has its own: {', '.join(unread)}."
        )
    for name, why in _ELSEWHERE.items():
        with migration.trying(name):
            path = migration.source.folder / name
            if path.is_file() or (path.is_dir() and any(path.iterdir())):
                migration.gap(name, why)


def put(migration: ProfileImport, key: str, value: Any) -> bool:
    """Sets a setting that is unset, and returns whether it has this value. Raises UsageError."""
    own = stated(migration, key)
    if own not in (None, value):
        why = f"Perdure has {json.dumps(own)}, which was kept. Hermes has {json.dumps(value)}."
        migration.gap(f"setting {key}", why)
        return False
    is_new = own is None and not migration.was_imported("setting", key)
    if is_new and not migration.is_plan:
        set_value(migration.settings, key, value if key == "model" else json.dumps(value))
    migration.remember("setting", key)
    migration.count("setting", key, is_new=is_new)
    return is_new or own == value


def stated(migration: ProfileImport, key: str) -> Any:
    """What the profile's own file says."""
    found: Any = migration.settings.own_config().model_dump(mode="json", exclude_unset=True)
    for part in key_path(key):
        found = mapping(found).get(part)
    return found


def skill_folders(migration: ProfileImport) -> list[Path]:
    found = []
    for each in words(mapping(migration.config.get("skills")).get("external_dirs")):
        folder = migration.source.folder / os.path.expanduser(os.path.expandvars(each))  # noqa: PTH111
        if os.path.isdir(folder):  # noqa: PTH112
            found.append(folder.resolve())
        else:
            migration.gap(f"skills folder {each}", "There is no such folder on this machine.")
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
