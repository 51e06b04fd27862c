"""Applies a changed setting to the running service, or explains why it has no effect yet."""

from contextlib import suppress

import psutil

from perdure.config import checks, setting_names
from perdure.config.settings import Settings
from perdure.service.supervisor import gateway_settings
from perdure.service.supervisor.state import ServiceFolder

_RESTART = "Run `perdure down` and `perdure up`"


def apply(settings: Settings, key: str) -> str | None:
    """Applies the setting. Returns a warning if it is not yet in effect everywhere."""
    if winner := setting_names.overridden_by(settings, key):
        return f"{winner}, and that wins."
    state = ServiceFolder(settings.home).read_state()
    if not (state.supervisor and state.supervised()):
        return None
    gateway_settings.renew(settings)
    with suppress(psutil.Error):
        exported = psutil.Process(state.supervisor.pid).environ()
        if name := setting_names.exported_over(exported, key):
            return f"The service was started with {name} exported, and that wins. {_RESTART}."
    if checks.needs_restart(key):
        return f"The service reads {key} when it starts. {_RESTART}, and restart any other worker."
    return None
