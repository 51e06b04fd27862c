"""Where a connection keeps what is not for the database. It is erased with its principal."""

from pathlib import Path

from perdure.config.settings import Settings
from perdure.core.ids import derived_id


def folder_of(settings: Settings, principal: str) -> Path:
    return settings.home / "connections" / derived_id(principal)


def of_everyone(settings: Settings, relative: str) -> list[Path]:
    """Each principal's file at this path, where there is one."""
    return sorted((settings.home / "connections").glob(f"*/{relative}"))
