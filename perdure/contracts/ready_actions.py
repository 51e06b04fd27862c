"""Replaces each action that names a `plugin` by the fields that the plugin gives for it.

That happens when the file is read. So a stored contract holds the calls themselves, and neither its
runs nor their undos depend on the plugin.
"""

import json
from contextlib import suppress
from pathlib import Path

from perdure.config.settings import Settings
from perdure.contracts.actions import ReadyAction
from perdure.core.document import YamlDocument
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.messages import JsonObject
from perdure.core.problems import Problem, listed
from perdure.core.user_code import located
from perdure.registry.built_in import built_in
from perdure.registry.callbacks import Callback, finished


def expand(
    document: YamlDocument, data: JsonObject, settings: Settings | None, workspace: Path
) -> list[Problem]:
    """Changes `data` in place. Returns a problem for each action that could not be replaced."""
    problems = []
    actions = data["actions"] if isinstance(data.get("actions"), dict) else {}
    for name, written in actions.items():
        if not (isinstance(written, dict) and "plugin" in written):
            continue
        try:
            define = _find(str(written["plugin"]), settings, workspace, data.get("profile"))
            ready = _call(define, written, str(data["name"]))
        except UsageError as error:
            problems.append(document.problem(("actions", name, "plugin"), error.cause, error.fix))
            continue
        own = {key: value for key, value in written.items() if key not in ReadyAction.model_fields}
        if isinstance(own.get("params"), dict) and isinstance(ready.get("params"), dict):
            own["params"] = ready["params"] | own["params"]
        actions[name] = ready | own
    return problems


def _find(name: str, settings: Settings | None, workspace: Path, profile: object) -> Callback:
    known: dict[str, Callback] = dict(built_in("action"))
    if settings and name not in known:
        from perdure import plugins

        with suppress(UsageError):  # A wrong profile is reported with the other problems.
            settings = settings.for_profile(str(profile)) if profile else settings
        known |= plugins.provided(settings, "action", workspace)
    if name not in known:
        fix = did_you_mean(name, known) or f"There are {listed(known, 'and')}."
        raise UsageError(f"No working plugin adds the action `{name}`.", fix)
    return known[name]


def _call(define: Callback, written: JsonObject, contract: str) -> JsonObject:
    name, options = written["plugin"], written.get("options") or {}
    if not isinstance(options, dict):
        raise UsageError("`options` must be a mapping.", "Write it like `{repo: acme/shop}`.")
    define.check_options(name, options, ["contract"])
    facts = {"contract": contract} if "contract" in define.parameters else {}
    try:
        fields = json.loads(json.dumps(finished(define.function(**options, **facts))))
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"`{name}` raised {located(error, define.function)}.") from None
    if not isinstance(fields, dict):
        raise UsageError(f"`{name}` returned no action.", "Its function must return a dict.")
    return fields
