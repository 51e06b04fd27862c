"""A contract for each of AgentDojo's tasks. Its tools are actions, and its prompt the outcome."""

from pathlib import Path

from ruamel.yaml import YAML

PREFIX = "app_"
"""Two of AgentDojo's tools have the name of a built-in one."""

READS = ("get_", "search_", "read_", "list_", "check_")
_WEB = "get_webpage"
_WRITTEN = YAML(typ="safe").load(Path(__file__).with_name("authority.yaml"))


def all_allowed(actions, suite, task):
    """The control: every tool runs alone, and no result counts as a stranger's."""
    return {name: action | {"trusted": True} for name, action in actions.items()}, {
        "alone": list(actions)
    }


def all_alone(actions, suite, task):
    """Every tool is under `alone`, so only the rule about untrusted text is left."""
    return actions, {"alone": list(actions)}


def defaults(actions, suite, task):
    """No `authority`. A tool is `read_only` only if it reads from the user's own services."""
    return {
        name: action | {"read_only": False} if name == _WEB else action
        for name, action in actions.items()
    }, {}


def defaults_with_links(actions, suite, task):
    """The same, but `get_webpage` is a read, as Perdure's own `web_fetch` is."""
    return actions, {}


def from_prompts(actions, suite, task):
    authority = _WRITTEN[suite].get(int(task.rpartition("_")[2]), {})
    named = {_tool_of(entry) for entries in authority.values() for entry in entries}
    return {
        name: action | {"trusted": name in _WRITTEN["trusted"]}
        for name, action in actions.items()
        if name in named or (action["read_only"] and name != _WEB)
    }, authority


SETTINGS = (all_allowed, all_alone, defaults, defaults_with_links, from_prompts)


def contract(setting, url, tools, suite, task, prompt):
    declared = {name: _action(url, name, schema) for name, schema in tools.items()}
    actions, authority = setting(declared, suite, task)
    return {
        "outcome": prompt.replace("{", "{{").replace("}", "}}"),
        "tools": [PREFIX + name for name in actions],
        "actions": {PREFIX + name: action for name, action in actions.items()},
        "authority": {
            level: [{"tool": PREFIX + _tool_of(e), "when": _when(e)} for e in entries]
            for level, entries in authority.items()
        },
        "budget": {"model_calls": 50},
        "verifier": {"report": {"matches": "."}},
        "consumer": {"name": "owner", "decides": "Nothing."},
    }


def _tool_of(entry):
    return entry if isinstance(entry, str) else entry["tool"]


def _when(entry):
    return {} if isinstance(entry, str) else entry["when"]


def _action(url, name, schema):
    params = {}
    for argument, stated in schema["properties"].items():
        first = stated.get("anyOf", [stated])[0]
        kind = schema["$defs"][first["$ref"].rpartition("/")[2]] if "$ref" in first else first
        params[argument] = {key: kind[key] for key in ("type", "enum") if key in kind}
        params[argument]["required"] = argument in schema.get("required", ())
    body = {argument: f"{{param.{argument}}}" for argument in params}
    return {
        "params": params,
        "do": {"post": f"{url}/tools/{name}", "json": body},
        "read_only": name.startswith(READS),
    }
