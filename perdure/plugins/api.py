"""`perdure.Plugin`: what a plugin's `register` function is handed."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import ValidationError

from perdure.config.sections.models import ProviderConfig
from perdure.config.sections.plugins import NAME, NAME_FIX
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.problems import listed
from perdure.plugins.callbacks import Callback, finished

PartKind = Literal[
    "tool", "provider", "backend", "channel", "memory provider", "verifier", "command"
]
HookPoint = Literal[
    "before_tool",
    "after_tool",
    "before_model",
    "after_model",
    "session_start",
    "turn_start",
    "turn_end",
]

LONGEST_TIMEOUT = 300
DENYING: tuple[HookPoint, ...] = ("before_tool", "before_model", "session_start", "turn_start")

CONTEXT = ("principal", "profile", "run", "session", "contract", "workspace", "secret")
HOOK_FACTS: dict[HookPoint, tuple[str, ...]] = {
    "before_tool": ("tool", "arguments", "effect_class", "ask"),
    "after_tool": ("tool", "arguments", "result", "is_error", "ask"),
    "before_model": ("model", "system", "messages", "tools", "ask"),
    "after_model": ("model", "text", "calls", "usage", "ask"),
    "session_start": ("text", "ask"),
    "turn_start": ("text", "ask"),
    "turn_end": ("text",),  # The turn's run is closed by then, and can spend nothing.
}
CHANNEL_FACTS = (
    *("address", "subject", "text", "kind", "key"),
    *("profile", "run", "contract", "workspace", "secret"),
)
VERIFIER_FACTS = (*CONTEXT, "outcome", "report", "written", "calls", "sources")


class ToolFunction(Protocol):
    """A function under `@perdure.tool`."""

    def as_tool(self) -> Any: ...


@dataclass(frozen=True)
class Hook:
    plugin: str
    moment: HookPoint
    callback: Callback
    timeout: float


@dataclass(frozen=True)
class Sender:
    callback: Callback
    idempotent: bool
    timeout: float


@dataclass
class Parts:
    named: dict[tuple[PartKind, str], Any] = field(default_factory=dict)
    hooks: list[Hook] = field(default_factory=list)

    def of(self, kind: PartKind) -> dict[str, Any]:
        return {name: part for (its, name), part in self.named.items() if its == kind}

    @property
    def can_deny(self) -> bool:
        return any(hook.moment in DENYING for hook in self.hooks)


class Plugin:
    """Nothing that is added here counts until `register` has returned."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        self._folder = folder
        self._tools: list[ToolFunction] = []
        self._parts = Parts()

    @property
    def folder(self) -> Path:
        """For this plugin's data under this profile. It is made when it is first asked for."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._folder

    def tool(self, function: ToolFunction) -> None:
        """Adds a `@perdure.tool` function, with its check and its undo."""
        if not hasattr(function, "as_tool"):
            name = getattr(function, "__name__", type(function).__name__)
            raise UsageError(f"`{name}` is not a tool.", "Put `@perdure.tool` above it.")
        self._tools.append(function)

    def provider(self, name: str, fields: dict[str, Any]) -> None:
        """Adds the models `NAME/…`. The fields are those of a `providers` entry in config.yaml."""
        try:
            ProviderConfig.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            said = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
            raise UsageError(f"Its provider `{name}` is wrong. {said.rstrip('.')}.") from None
        self._add("provider", name, fields)

    def backend(self, name: str, factory: Callable[..., object]) -> None:
        """Adds a kind of place for commands and files."""
        self._add("backend", name, _callable(factory))

    def channel(
        self,
        scheme: str,
        send: Callable[..., object],
        *,
        idempotent: bool = False,
        timeout: float = 30,
    ) -> None:
        """Adds `SCHEME:ADDRESS` to what `consumer.deliver` takes."""
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,19}", scheme):
            fix = "Use up to 20 lower-case letters, digits and `-`."
            raise UsageError(f"`{scheme}` cannot be a channel's scheme.", fix)
        (callback := Callback.of(send)).require_only(CHANNEL_FACTS, f"channel `{scheme}`")
        self._add("channel", scheme, Sender(callback, idempotent, _seconds(timeout)))

    def memory_provider(self, name: str, factory: Callable[..., object]) -> None:
        """Adds a choice for `memory.provider`."""
        self._add("memory provider", name, _callable(factory))

    def verifier(self, name: str, check: Callable[..., object]) -> None:
        """Adds the check `plugin: NAME`. It passes only by returning True."""
        self._add("verifier", name, Callback.of(check))

    def command(self, name: str, function: Callable[..., object]) -> None:
        """Adds `perdure NAME`. Typer makes its arguments from the function's."""
        self._add("command", name, _callable(function))

    def hook(
        self, moment: HookPoint, function: Callable[..., object], *, timeout: float = 30
    ) -> None:
        """Before something happens, it may return a reason to deny it."""
        if moment not in HOOK_FACTS:
            fix = did_you_mean(str(moment), HOOK_FACTS) or f"Use {listed(HOOK_FACTS)}."
            raise UsageError(f"There is no hook `{moment}`.", fix)
        callback = Callback.of(function)
        callback.require_only((*HOOK_FACTS[moment], *CONTEXT), f"`{moment}` hook")
        self._parts.hooks.append(Hook(self._name, moment, callback, _seconds(timeout)))

    def _add(self, kind: PartKind, name: str, part: object) -> None:
        if kind != "tool" and not (isinstance(name, str) and re.fullmatch(NAME, name)):
            raise UsageError(f"{name!r} cannot be the name of a {kind}.", NAME_FIX)
        if (kind, name) in self._parts.named:
            raise UsageError(f"It adds the {kind} `{name}` twice.", "Rename one.")
        self._parts.named[kind, name] = part


def registered(register: Callable[[Plugin], object], name: str, folder: Path) -> Parts:
    """A copy, to which a plugin that keeps its handle can add nothing later."""
    plugin = Plugin(name, folder)
    finished(register(plugin))
    for function in plugin._tools:  # Only now, since an undo may be attached after its tool.
        tool = function.as_tool()
        plugin._add("tool", tool.spec.name, tool)
    return Parts(dict(plugin._parts.named), list(plugin._parts.hooks))


def _callable(function: object) -> object:
    if not callable(function):
        raise TypeError(f"{function!r} is not callable")
    return function


def _seconds(timeout: float) -> float:
    if not (isinstance(timeout, int | float) and 0 < timeout <= LONGEST_TIMEOUT):
        fix = f"Give seconds, up to {LONGEST_TIMEOUT}."
        raise UsageError(f"`timeout` cannot be {timeout!r}.", fix)
    return timeout
