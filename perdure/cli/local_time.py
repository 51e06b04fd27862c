"""Commands show times in the person's zone: the `timezone` setting, or else this machine's."""

from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from perdure.core.errors import PerdureError

if TYPE_CHECKING:
    from perdure.config.settings import Settings

_settings: "Settings | None" = None


def use(settings: "Settings") -> None:
    global _settings
    _settings = settings


def local(moment: datetime) -> datetime:
    with suppress(PerdureError):  # `status` works with settings that cannot be read.
        if _settings:
            return _settings.config().local(moment)
    return moment.astimezone()
