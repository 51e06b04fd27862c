"""Converts a Hermes job's `deliver` to Perdure's targets."""

from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.extras.hermes_import.profile_import import ProfileImport
from perdure.extras.hermes_import.source import mapping, word, words
from perdure.registry.built_in import built_in

_HOMES = ("_HOME_CHANNEL", "_HOME_ROOM", "_HOME_ADDRESS")


def targets_of(migration: ProfileImport, job: JsonObject) -> tuple[list[str], list[str]]:
    """The targets besides the inbox, and what was lost."""
    targets, gaps, homes = [], [], _homes(migration)
    origin = mapping(job.get("origin"))
    for stated in words(job.get("deliver")):
        service, _, address = stated.partition(":")
        match service := service.strip().lower():
            case "local":
                places = []
            case "all":
                places = [(name, chat, "") for name, chat in homes.items()]
            case "origin":
                name, chat, thread = map(origin.get, ("platform", "chat_id", "thread_id"))
                places = [(word(name).lower(), word(chat), word(thread))] if name else []
            case "matrix":  # Its addresses have colons of their own.
                places = [(service, address or homes.get(service, ""), "")]
            case _:
                chat, _, thread = address.strip().partition(":")
                places = [(service, chat or homes.get(service, ""), thread)]
        if not places and service != "local":
            gaps.append(f"`{service}` stands for no chat, so the result goes to the inbox.")
        for name, chat, thread in places:
            try:
                targets.append(_target(name, chat, thread))
            except UsageError as error:
                gaps.append(f"{error} The result goes to the inbox.")
            if thread and name in ("slack", "matrix"):
                gaps.append(f"It is delivered to {name}:{chat}, and not to a thread there.")
    return list(dict.fromkeys(targets)), gaps


def _target(service: str, chat: str, thread: str) -> str:
    if service not in built_in("chat"):
        raise UsageError(f"Perdure cannot deliver to {service}.")
    if not chat:
        raise UsageError(f"Hermes has no home chat on {service}.")
    if thread and service in ("telegram", "discord"):
        chat = f"{chat}/{thread}" if service == "telegram" else thread
    if not built_in("chat")[service].address.fits(chat):
        raise UsageError(f"`{chat}` is not the id of a chat on {service}.")
    return f"{service}:{chat}"


def _homes(migration: ProfileImport) -> dict[str, str]:
    """Each service's home chat, which `/sethome` writes to either file."""
    stated = {**migration.config, **migration.variables}
    return {
        name.removesuffix(ending).lower(): word(chat)
        for name, chat in stated.items()
        for ending in _HOMES
        if name.endswith(ending) and word(chat)
    }
