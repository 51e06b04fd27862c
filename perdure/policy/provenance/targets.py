"""Which arguments of a call say where it goes, or what it acts on."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from perdure.contracts.actions import Action, HttpCall
from perdure.contracts.templates import as_text, references
from perdure.core.messages import JsonObject
from perdure.policy.provenance.links import unescaped
from perdure.tools.base import EffectClass, Tool

_ADDRESSES = frozenset(
    {"url", "uri", "link", "href", "host", "hostname", "domain", "endpoint", "webhook", "callback"}
    | {"website", "site", "server", "ip"}
)
_RECIPIENTS = frozenset(
    {"to", "cc", "bcc", "recipient", "receiver", "addressee", "address", "email", "mail", "phone"}
    | {"mobile", "contact", "channel", "chat", "room", "group", "team", "user", "username", "login"}
    | {"handle", "member", "participant", "attendee", "guest", "invitee", "assignee", "reviewer"}
    | {"collaborator", "owner", "customer", "account", "iban", "payee", "beneficiary", "wallet"}
)
_OBJECTS = frozenset(
    {"id", "uuid", "guid", "arn", "number", "target", "repo", "repository", "bucket", "password"}
)
_PLACES = frozenset({"destination", "dest"})
"""These name a target unless the tool is about files."""
_CONTENT = frozenset(
    {"text", "body", "content", "message", "title", "subject", "description", "summary", "note"}
    | {"comment", "reason", "query", "count", "date", "time", "type", "format"}
)
_FILES = frozenset({"file", "directory", "folder", "path"})

_URL = re.compile(r"\s*([a-z][a-z0-9+.-]*://|//\w|www\.)\S+\s*", re.IGNORECASE)
_ACCOUNT = re.compile(r"\s*([A-Z]{2}\d{2}( ?[A-Z0-9]){11,30}|\+\d[\d ()-]{6,20}|\S+@\S+\.\S+)\s*")
_NAMED_MAILBOX = re.compile(r"[^<>@]{0,100}<([^<>\s]+@[^<>\s]+)>\s*")
_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+")
_JOINS = r"[\w@/\\+=&%#~-]"


@dataclass(frozen=True)
class CallTarget:
    argument: str
    value: str
    is_address: bool
    """A URL or a host."""


def of_call(tool: Tool, action: Action | None, arguments: JsonObject) -> list[CallTarget]:
    """Returns the call's targets, except values that the tool's own `enum` or `default` names.

    A read goes to a place that its author chose, so its only targets are URLs and hosts.
    """
    in_host, in_path = _params_in_url(action)
    found = []
    for argument, given in arguments.items():
        schema = tool.spec.parameters.get("properties", {}).get(argument)
        for names, value in _leaves((argument,), given):
            if value in _named_values(schema):
                continue
            is_content = _last_word(names[-1]) in _CONTENT
            is_address = argument in in_host or any(map(_names_address, names))
            if is_address or (not is_content and _URL.fullmatch(value)):
                found.append(CallTarget(argument, value.strip(), is_address=True))
            elif not _is_read(tool):
                is_named = argument in in_path or any(_names_target(tool, n) for n in names)
                for each in _listed(value):
                    if is_named or (not is_content and _ACCOUNT.fullmatch(each)):
                        found.append(CallTarget(argument, each, is_address=False))
    return found


def likely(tool: Tool, action: Action | None) -> list[str]:
    """The arguments that are targets whatever their values."""
    in_host, in_path = _params_in_url(action)
    return [
        name
        for name, schema in tool.spec.parameters.get("properties", {}).items()
        if isinstance(schema, dict) and "enum" not in schema and schema.get("type") != "boolean"
        if name in in_host
        or _names_address(name)
        or (not _is_read(tool) and (name in in_path or _names_target(tool, name)))
    ]


def has_other_text(tool: Tool, arguments: JsonObject, targets: list[CallTarget]) -> bool:
    """Whether the call carries any text of the model's own besides its targets."""
    schemas, history = tool.spec.parameters.get("properties", {}), {each.value for each in targets}
    return any(
        value.strip() not in history and value not in _named_values(schemas.get(argument))
        for argument, given in arguments.items()
        if not isinstance(given, int | float)
        for _, value in _leaves((argument,), given)
    )


def is_about_files(*names: str) -> bool:
    """Whether the names of a tool and its arguments suggest that it works on files."""
    return any(word in _FILES for name in names for word in _words(name))


def appears_in(value: str, text: str) -> bool:
    """Whether the value appears whole, and not inside a longer one such as `bob@example.com.au`."""
    value, text = value.casefold(), unescaped(text).casefold()
    if value not in text:
        return False
    before = rf"(?<!{_JOINS})(?<!\w[.:'])"
    after = rf"(?!{_JOINS}|[.:?]\w|,\d)"
    # People write `#42`, `#general` and `@bob`.
    return bool(re.search(rf"{before}(?<!\d,)[#@]?{re.escape(value)}{after}", text))


def _is_read(tool: Tool) -> bool:
    return tool.traits.effect_class is EffectClass.READ


def _leaves(names: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each text and number, with the keys that lead to it."""
    if isinstance(value, dict):
        for key, item in value.items():
            if _URL.fullmatch(key) or _ACCOUNT.fullmatch(key):
                yield names, key
            yield from _leaves((*names, key), item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(names, item)
    elif value is not None and not isinstance(value, bool) and as_text(value).strip():
        yield names, as_text(value)


def _listed(value: str) -> Iterator[str]:
    """The addresses in `Ann <ann@example.com>, bob@example.com`. Any other text is one value."""
    for each in re.split(r"[,;\n]", value) if "@" in value else [value]:
        if mailbox := _NAMED_MAILBOX.fullmatch(each):
            yield mailbox[1]
        elif each.strip():
            yield each.strip()


def _named_values(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    named = {as_text(each) for each in (*schema.get("enum", ()), schema.get("default"))}
    inner = [schema.get("items"), *schema.get("anyOf", ())]
    return named.union(*map(_named_values, inner))


def _words(name: str) -> list[str]:
    """Splits a name into singular words. `toEmails` has `to` and `email`."""
    words = (word.lower() for word in _WORD.findall(name))
    return [re.sub(r"(?<=ss)es$|(?<!s)s$", "", word) for word in words]


def _last_word(name: str) -> str:
    return "".join(_words(name)[-1:])


def _names_address(name: str) -> bool:
    return _last_word(name) in _ADDRESSES


def _names_target(tool: Tool, name: str) -> bool:
    """Whether it names a target, as `channel_name` does and `email_body` does not."""
    words = _words(name)
    if _last_word(name) in _CONTENT or words[:2] == ["number", "of"]:
        return False
    places = frozenset() if is_about_files(tool.spec.name, name) else _PLACES
    return not (_RECIPIENTS | _OBJECTS | _ADDRESSES | places).isdisjoint(words)


def _params_in_url(action: Action | None) -> tuple[set[str], set[str]]:
    """Returns the parameters in the host of an action's URL, and those in its path."""
    if action is None or not isinstance(action.do, HttpCall):
        return set(), set()
    host, _, path = action.do.url.partition("?")[0].split("://", 1)[-1].partition("/")
    in_host, in_path = (
        {found.name for found in references(part) if found.namespace == "param"}
        for part in (host, path)
    )
    return in_host, in_path
