"""One module for each group of commands. Each imports heavy parts only when it runs."""

from perdure.registry.plugin import BuiltInPlugin

ORDER = 20

PANELS = {
    "Start": {
        "setup": "setup:setup",
        "open": "web_app:open_app",
        "init": "contracts:init",
        "doctor": "doctor:doctor",
        "install": "install:install",
    },
    "Job files": {name: f"contracts:{name}" for name in ("validate", "explain", "schema")},
    "Runs": {"run": "runs:run", "runs": "runs:app", "batch": "batch:app"},
    "Schedules": {"apply": "apply:apply", "schedules": "schedules:app"},
    "Results": {
        name: f"consumer:{name}"
        for name in ("inbox", "accept", "reject", "route", "discard", "review")
    },
    "Conversation": {
        "chat": "chat:chat",
        "ask": "chat:ask",
        **{name: f"{name}:app" for name in ("sessions", "memory", "skills", "profiles")},
    },
    "Tools and models": {name: f"{name}:app" for name in ("tools", "mcp", "models", "plugins")},
    "Accounts": {"connect": "connections:connect", "connections": "connections:app"},
    "Messengers, APIs": {
        "serve": "serve:serve",
        "acp": "acp:acp",
        **{name: f"{name}:app" for name in ("channels", "pairing", "tokens")},
    },
    "Undo": {
        "compensate": "effects:compensate",
        "recover": "run_files:recover",
        "effects": "effects:app",
    },
    "Permissions": {
        name: f"authority:{name}" for name in ("approve", "deny", "answer", "approvals", "grants")
    },
    "Service": {
        "up": "service:up",
        "down": "service:down",
        "status": "status:status",
        "logs": "service:logs",
        "worker": "service:worker",
        "config": "config:app",
    },
    "Data": {name: f"data:{name}" for name in ("backup", "restore", "prune", "principals")},
}
"""By the heading in `perdure --help`: each command, and its `module:attribute` in this package."""


def register(plugin: BuiltInPlugin) -> None:
    for panel, commands in PANELS.items():
        for name, import_path in commands.items():
            plugin.command(name, f"{__name__}.{import_path}", panel=panel)
    plugin.part("subcommand", "runs diff", f"{__name__}.run_files:diff")
