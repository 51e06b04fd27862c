"""The log of a worker or a gateway: masked, with the run's id, as text or as JSON lines."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError
from perdure.core.masking import Masker

current_run: ContextVar[str | None] = ContextVar("current_run", default=None)


def set_up(settings: Settings) -> None:
    stated = settings.get("PERDURE_LOG_FORMAT") or "text"
    if stated not in ("text", "json"):
        raise UsageError("PERDURE_LOG_FORMAT must be `text` or `json`.")
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(settings, as_json=stated == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("perdure").setLevel(logging.INFO)


def masker_of(settings: Settings) -> Masker:
    """The masker for an error's text, or a basic one if the settings cannot be read."""
    try:
        return settings.masker()
    except PerdureError:
        return Masker()  # `.env` cannot be read, which is most likely the error itself.


class _Lines(logging.Formatter):
    def __init__(self, settings: Settings, *, as_json: bool) -> None:
        super().__init__()
        self._settings = settings
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        for profile in self._settings.profiles():
            message = masker_of(self._settings.for_profile(profile)).text(message)
        run = getattr(record, "run", None) or current_run.get()
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if self._as_json:
            line = {"time": time, "level": record.levelname, "logger": record.name, "run": run}
            return json.dumps(line | {"message": message})
        return " ".join(filter(None, [time, record.levelname, run and f"run={run}", message]))
