"""Calendars, as iCalendar files and through CalDAV."""

from perdure.registry.plugin import BuiltInPlugin
from perdure.sources.kinds import SourceKind


def register(plugin: BuiltInPlugin) -> None:
    source = SourceKind(f"{__name__}.source:read", "calendar", "recurring_ical_events")
    plugin.part("source kind", "calendar", source)
