"""`perdure.Plugin`: what a plugin's `register` function is handed."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, Protocol, cast

from perdure.core.errors import UsageError, did_you_mean
from perdure.core.problems import listed
from perdure.registry.callbacks import Callback, finished

NAME = r"[A-Za-z][A-Za-z0-9_-]{0,63}"
NAME_FIX = "Use a letter, and then up to 63 letters, digits, `_` and `-`."

BuiltInKind = Literal[
    "wire",
    "truncating server",
    "error wording",
    "model family",
    "call signature",
    "search engine",
    "URL channel",
    "subcommand",
    "export format",
    "skill index",
    "API method",
    "voice",
    "source kind",
    "personal accounts",
    "settings",
]
"""Only built-in modules add these kinds of part, since their types are not public."""
PartKind = (
    Literal["tool", "provider", "backend", "channel", "chat", "memory provider", "verifier"]
    | Literal[
        "source", "context engine", "command", "route", "job template", "action", "connection"
    ]
    | BuiltInKind
)
RESERVED = object()
"""A placeholder for a part whose name the core handles itself."""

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
CONTEXT_ENGINE_FACTS = (*CONTEXT, "messages", "summary", "max_tokens")
ROUTE_FACTS = ("principal", "profile", "secret", "query", "body")
VERIFIER_FACTS = (*CONTEXT, "outcome", "report", "written", "calls", "sources")


class ToolFunction(Protocol):
    """A function under `@perdure.tool`."""

    def as_tool(self) -> Any: ...


class Named(Protocol):
    @property
    def name(self) -> str: ...


class BuiltInTool(Protocol):
    @property
    def spec(self) -> Named: ...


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


@dataclass(frozen=True)
class ContextEngine:
    callback: Callback
    timeout: float


@dataclass(frozen=True)
class Route:
    callback: Callback
    method: str
    timeout: float


@dataclass(frozen=True)
class Command:
    target: Any
    """A function or a Typer group, or its import path as `module:attribute`."""
    panel: str | None = None
    """The heading in `perdure --help`, which lists only built-in commands."""

    def load(self) -> Any:
        return resolve_name(self.target) if isinstance(self.target, str) else self.target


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
    """Collects a plugin's parts. Nothing added here takes effect until `register` has returned.

    A plugin's name starts with a letter, and has up to 64 letters, digits, `_` and `-`. A plugin in
    a folder has up to 500 files and 10 MB. Hidden files, and linked folders within it, are no part
    of it. A `timeout` is in seconds, up to 300. A thread that passes it cannot be stopped, and its
    answer is ignored.
    """

    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        self._folder = folder
        self._tools: list[ToolFunction] = []
        self._parts = Parts()

    @property
    def folder(self) -> Path:
        """The folder for this plugin's data in this profile. It is made on first use."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._folder

    def tool(self, function: ToolFunction) -> None:
        """Adds a `@perdure.tool` function, with its check and its undo."""
        if not hasattr(function, "as_tool"):
            name = getattr(function, "__name__", type(function).__name__)
            raise UsageError(f"`{name}` is not a tool.", "Put `@perdure.tool` above it.")
        self._tools.append(function)

    def provider(self, name: str, fields: object) -> None:
        """Adds the models `NAME/…`. The fields are those of a `providers` entry in config.yaml."""
        self._add("provider", name, fields)

    def action(self, name: str, define: Callable[..., object]) -> None:
        """Adds the action `plugin: NAME`. The function returns its fields, as in a contract.

        It takes the action's `options`, and `contract` if it wants the contract's name. The fields
        are stored with the contract.
        """
        self._add("action", name, Callback.of(define))

    def chat(self, service: Named) -> None:
        """Adds a two-way channel, described by a `perdure.chat.ChatService`.

        A `ChatService` can also name its `secrets` and its `setup_steps`. The adapter's `send`
        raises `Undelivered` if the message was certainly not sent, and `MaybeDelivered` if it may
        have been.
        """
        if not hasattr(service, "adapter"):
            raise UsageError("`chat` takes a `perdure.chat.ChatService`.", "Pass it one.")
        self._add("chat", _scheme(service.name), service)

    def source(self, name: str, read: Callable[..., object]) -> None:
        """Adds the source `plugin: NAME`.

        The function returns up to 10 MB of text, or a list or dict, which is untrusted unless the
        contract says `trusted`. Options work as a verifier's do. If it raises or is late, it is
        tried again within `budget.retries`. `max_age` is refused.
        """
        self._add("source", name, Callback.of(read))

    def connection(self, name: str, kind: object) -> None:
        """Adds `perdure connect NAME`, for a `perdure.connections.kinds.ConnectionKind`."""
        if not hasattr(kind, "flow"):
            raise UsageError("`connection` takes a `ConnectionKind`.", "Pass it one.")
        self._add("connection", name, kind)

    def context_engine(
        self, name: str, summarise: Callable[..., object], *, timeout: float = 60
    ) -> None:
        """Adds a choice for `compression.engine`, which shortens a long history.

        When a history is compressed, its text replaces the older `messages` (each with `role`,
        `text`, `calls`) and the `summary` before them. Perdure still chooses where to cut, and
        keeps the whole transcript. If the engine returns `None`, a model writes the summary. So it
        does if the engine is missing, raises, is late or passes `max_tokens`, and then the run's
        progress says why.
        """
        callback = Callback.of(summarise)
        callback.require_only(CONTEXT_ENGINE_FACTS, f"context engine `{name}`")
        self._add("context engine", name, ContextEngine(callback, _seconds(timeout)))

    def route(
        self, name: str, answer: Callable[..., object], *, method: str = "GET", timeout: float = 30
    ) -> None:
        """Adds `/v1/plugins/NAME` to the HTTP API, for callers who have a token.

        A `GET` needs a token with the scope `read`, and a `POST` one with `run`. The facts are
        `principal`, `profile`, `secret`, `query` and, for a `POST`, `body`: JSON of up to 1 MB.
        Like a chat channel, a route must come from a plugin of the home. If the function raises,
        the caller gets a 500, and the gateway's log has the cause.
        """
        if method not in ("GET", "POST"):
            raise UsageError(f"A route's method cannot be {method!r}.", "Use GET or POST.")
        (callback := Callback.of(answer)).require_only(ROUTE_FACTS, f"route `{name}`")
        self._add("route", name, Route(callback, method, _seconds(timeout)))

    def backend(self, name: str, factory: Callable[..., object]) -> None:
        """Adds a backend: a kind of environment in which commands run and files are kept.

        `command(request)` is required. It returns a local program that runs `request.argv` in the
        backend, and passes on input, output and the exit code. That program gets the worker's
        variables, which a confining backend must not pass on. A request has `argv`, a unique
        `name`, `workspace`, `network`, and the paths that must be `read_only` or `hidden`.

        The other members are optional. `confined` is True if a command can change only the
        workspace and cannot see Perdure's home. Otherwise every command asks. `folder` is the
        workspace's path on another machine, which is then treated as one over SSH. `unavailable()`
        says why it cannot work here, or None. `clean_up(request)` returns a program that removes
        what the command left, and also runs after a killed worker.
        """
        self._add("backend", name, _callable(factory))

    def channel(
        self,
        scheme: str,
        send: Callable[..., object],
        *,
        idempotent: bool = False,
        timeout: float = 30,
    ) -> None:
        """Adds `SCHEME:ADDRESS` to what `consumer.deliver` takes.

        The facts are `address` (with its placeholders and secrets filled in), `subject`, `text`,
        `kind` (`report`, or the kind of notice) and `key`, which is the same on every try. The
        function returns None if it was sent. If it returns a reason, it was certainly not sent, and
        is not tried again. If it raises or is late, it may have been sent, and is tried again only
        if the channel is `idempotent`. A URL that apprise knows stays apprise's, whatever the
        plugins.
        """
        _scheme(scheme)
        (callback := Callback.of(send)).require_only(CHANNEL_FACTS, f"channel `{scheme}`")
        self._add("channel", scheme, Sender(callback, idempotent, _seconds(timeout)))

    def memory_provider(self, name: str, factory: Callable[..., object]) -> None:
        """Adds a choice for `memory.provider`.

        The factory is called before each use. Any method may be `async` or left out. `prefetch` is
        called before each turn, and before a run with its `outcome`, and gives up to 4,000
        characters. `sync` is called at most once after a session's turn, with up to 100,000
        characters of each text. Its reply is empty after untrusted text. `tools` is called for each
        turn or run, and returns Python tools with up to 16,000 characters of schemas.
        """
        self._add("memory provider", name, _callable(factory))

    def verifier(self, name: str, check: Callable[..., object]) -> None:
        """Adds the check `plugin: NAME`. It passes only by returning True.

        The facts are `outcome`, `report`, `written` (paths), `calls` (each with `tool`,
        `arguments`, `result`, `staged`) and `sources` (text by label). Any other parameter is an
        option, whose name `perdure validate` checks. Options may hold `{input.NAME}` and `{run}`.
        """
        self._add("verifier", name, Callback.of(check))

    def job_template(self, name: str, file: Path | str) -> None:
        """Adds a ready job to `perdure new` and to the chat. The file is read when it is used."""
        self._add("job template", name, Path(file))

    def command(self, name: str, function: Callable[..., object]) -> None:
        """Adds `perdure NAME`. Typer makes its arguments from the function's."""
        self._add("command", name, Command(_callable(function)))

    def hook(
        self, moment: HookPoint, function: Callable[..., object], *, timeout: float = 30
    ) -> None:
        """Adds a hook. One that runs before an event may return a reason to deny it.

        Hooks run in the worker, in the order of `plugins list`, up to the first denial. One that
        can deny may be called more than once for a call: on a retry, after an approval, and when a
        staged call is released. The others are called at most once. `before_tool` is not called for
        an undo, a delivery, or the loop's own tools such as `finish`.

        `ask` is reserved and charged on the run's budget, counts as a model call, and raises if
        there is no room. It sets off no hooks. The same question about the same call is bought
        once, so keep the time of day out of it. A prompt has up to 1,000,000 characters.
        """
        if moment not in HOOK_FACTS:
            fix = did_you_mean(str(moment), HOOK_FACTS) or f"Use {listed(HOOK_FACTS)}."
            raise UsageError(f"There is no hook `{moment}`.", fix)
        callback = Callback.of(function)
        callback.require_only((*HOOK_FACTS[moment], *CONTEXT), f"`{moment}` hook")
        self._parts.hooks.append(Hook(self._name, moment, callback, _seconds(timeout)))

    def _add(self, kind: PartKind, name: str, part: object) -> None:
        if kind not in ("tool", "subcommand") and not (
            isinstance(name, str) and re.fullmatch(NAME, name)
        ):
            raise UsageError(f"{name!r} cannot be the name of a {kind}.", NAME_FIX)
        if (kind, name) in self._parts.named:
            raise UsageError(f"It adds the {kind} `{name}` twice.", "Rename one.")
        self._parts.named[kind, name] = part


class BuiltInPlugin(Plugin):
    """The handle for what comes with Perdure, which may also add parts of types that are private.

    Its `provider` takes a `ProviderProfile`, and its `backend` a subclass of `BackendConfig`.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, Path())

    @property
    def folder(self) -> Path:
        raise UsageError("A built-in part serves every home, so it has no folder.")

    def tool(self, function: ToolFunction | BuiltInTool) -> None:
        if hasattr(function, "as_tool"):
            super().tool(cast(ToolFunction, function))
        else:
            self._add("tool", function.spec.name, function)

    def command(
        self, name: str, function: Callable[..., object] | str, *, panel: str | None = None
    ) -> None:
        self._add("command", name, Command(function, panel))

    def part(self, kind: BuiltInKind, name: str, part: object) -> None:
        self._add(kind, name, part)

    def reserve(self, kind: PartKind, *names: str) -> None:
        """Stops plugins from using names that the core handles itself."""
        for name in names:
            self._add(kind, name, RESERVED)


def registered(register: Callable[[Any], object], plugin: Plugin) -> Parts:
    """Calls `register` and returns a copy of the parts, so that nothing can be added later."""
    finished(register(plugin))
    # Tools are built last, since an undo may be attached after its tool.
    for function in plugin._tools:
        tool = function.as_tool()
        plugin._add("tool", tool.spec.name, tool)
    return Parts(dict(plugin._parts.named), list(plugin._parts.hooks))


def _scheme(scheme: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,19}", scheme):
        fix = "Use up to 20 lower-case letters, digits and `-`."
        raise UsageError(f"`{scheme}` cannot be a channel's scheme.", fix)
    return scheme


def _callable(function: object) -> object:
    if not callable(function):
        raise TypeError(f"{function!r} is not callable")
    return function


def _seconds(timeout: float) -> float:
    if not (isinstance(timeout, int | float) and 0 < timeout <= LONGEST_TIMEOUT):
        fix = f"Give seconds, up to {LONGEST_TIMEOUT}."
        raise UsageError(f"`timeout` cannot be {timeout!r}.", fix)
    return timeout
