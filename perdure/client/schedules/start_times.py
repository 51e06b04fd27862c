"""When a drafted job starts: checks a timing, and writes it into the job's text."""

import io

from pydantic import ValidationError
from ruamel.yaml.error import YAMLError

from perdure.contracts.triggers import Trigger
from perdure.core.clock import now
from perdure.core.messages import JsonObject
from perdure.core.yaml_writer import round_trip_yaml
from perdure.tools.base import ToolError

STARTS = ("cron", "every", "at")


def trigger_from(timing: JsonObject) -> Trigger:
    """Raises ToolError unless it is valid, and has a start that is still to come."""
    try:
        trigger = Trigger.model_validate(timing)
    except ValidationError as error:
        raise ToolError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    if not trigger.is_timed:
        raise ToolError("Say when: give `cron`, `every` or `at`.")
    if trigger.at and trigger.localize(trigger.at) <= now():
        raise ToolError(f"That time has passed. It is {trigger.localize(now()):%Y-%m-%d %H:%M}.")
    return trigger


def with_timing(text: str, timing: JsonObject) -> str:
    """The contract's text with another start. What a person has added to it stays."""
    yaml, stream = round_trip_yaml(), io.StringIO()
    try:
        trigger = (document := yaml.load(text))["trigger"]
        for key, value in timing.items():
            trigger.update({key: value}) if value else trigger.pop(key, None)
    except (YAMLError, LookupError, TypeError, AttributeError):
        raise ToolError("Its file has been edited, and has no readable `trigger`.") from None
    yaml.dump(document, stream)
    return stream.getvalue()
