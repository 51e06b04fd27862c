"""The building blocks of files that people write: sections, lists, durations and amounts."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    ValidationError,
    model_validator,
)
from pydantic_core import PydanticKnownError

from perdure.core.durations import format_duration, parse_duration
from perdure.core.errors import did_you_mean
from perdure.core.field_descriptions import Documented
from perdure.core.problems import BadValue, listed, shown
from perdure.core.text import half_width

T = TypeVar("T")


class Section(Documented):
    """A mapping with fixed keys. An unknown key is refused, with the one that was likely meant."""

    @classmethod
    def written_keys(cls) -> list[str]:
        return list(cls.model_fields)

    @model_validator(mode="wrap")
    @classmethod
    def _explain_unknown_keys(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(value)
        except ValidationError as error:
            details: list[Any] = error.errors()
        known = cls.written_keys()
        meant = set()
        for detail in details:
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                unknown = unknown_key(str(detail["loc"][0]), known)
                detail.update(type="value_error", loc=(), ctx={"error": unknown})
                meant |= {(key,) for key in known if unknown.fix == f"Did you mean `{key}`?"}
        # A misspelt key is one mistake, so it is not also reported as missing.
        kept = [d for d in details if not (d["type"] == "missing" and d["loc"] in meant)]
        raise ValidationError.from_exception_data(cls.__name__, kept)


def unknown_key(key: str, known: Collection[str]) -> BadValue:
    if ":" in key:
        fix = "Put a space after the colon."
    else:
        fix = did_you_mean(key.lower(), known) or f"The keys here are {listed(known, 'and')}."
    return BadValue(f"Unknown key {shown(key)}.", fix, key=key)


def the_one_key(value: Mapping[str, Any], kinds: Collection[str], what: str) -> str:
    """Which of `kinds` the mapping names. It must name exactly one."""
    given = [key for key in value if key in kinds]
    if len(given) > 1:
        raise BadValue(
            f"{what} takes only one of {listed(given, 'and')}.", "Keep one here.", key=given[1]
        )
    if not given:
        for key in value:
            if did_you_mean(key.lower(), kinds):
                raise unknown_key(key, kinds)
        raise BadValue(f"{what} needs one of {listed(kinds)}.", "Add the one that you mean.")
    return given[0]


def one_of(kinds: Mapping[str, type[Section]], what: str, example: str) -> BeforeValidator:
    """Picks a union's member by the key that names it, so that only its errors are reported."""

    def pick(value: Any) -> Any:
        if isinstance(value, Section):
            return value
        if not isinstance(value, dict):
            raise BadValue(f"{what} is a mapping, not {shown(value)}.", f"Write `{example}`.")
        return kinds[the_one_key(value, kinds, what)].model_validate(value)

    return BeforeValidator(pick)


def without_empty(value: Any, keys: Iterable[str]) -> Any:
    """The mapping without those `keys` that hold nothing, as when their lines are commented out."""
    if not isinstance(value, dict):
        return value
    empty = {key for key in keys if value.get(key) is None}
    return {key: item for key, item in value.items() if key not in empty}


def matching(pattern: str, what: str, fix: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise BadValue(f"{shown(text)} cannot be {what}.", fix)
        return text

    return AfterValidator(check)


def _as_list(value: Any) -> Any:
    return value if value is None or isinstance(value, list | tuple) else [value]


def _not_blank(text: str) -> str:
    if not text.strip():
        raise PydanticKnownError("string_too_short", {"min_length": 1})
    return text


def _not_zero(duration: timedelta) -> timedelta:
    if duration <= timedelta():
        raise BadValue("This duration must be longer than zero.", "Write it like `30s` or `10m`.")
    return duration


def _seconds(value: Any) -> Any:
    if isinstance(value, str) and not (value := half_width(value)).isdecimal():
        return math.ceil(parse_duration(value).total_seconds())
    return value


def _count(value: Any) -> Any:
    value = half_width(value) if isinstance(value, str) else value
    # `50.000` is fifty thousand in much of the world, so it must not pass as fifty.
    if isinstance(value, bool) or re.fullmatch(r"[0-9]{1,3}\.[0-9]+", str(value)):
        raise PydanticKnownError("int_type")
    if isinstance(value, str):
        if scaled := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([kKM])", value):
            return Decimal(scaled[1]) * (1_000_000 if scaled[2] == "M" else 1000)
        if re.fullmatch(r"[0-9]{1,3}([,\s][0-9]{3})+", value):
            return re.sub(r"\D", "", value)
    return value


def _dollars(value: Any) -> Any:
    if isinstance(value, bool):
        raise PydanticKnownError("float_type")
    if not isinstance(value, str):
        return value
    amount = value.removeprefix("$").removesuffix("$").removesuffix("USD").strip()
    if re.fullmatch(r"[0-9]+,[0-9.]+", amount):
        raise BadValue(
            f"The comma in {shown(value)} could mark cents or thousands.",
            "Write it like `0.25` or `1500`.",
        )
    return amount


Many = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
"""A list, which may also be written as a single value."""

Words = Annotated[str, AfterValidator(_not_blank)]

DurationOrZero = Annotated[
    timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration, when_used="json")
]
Duration = Annotated[DurationOrZero, AfterValidator(_not_zero)]

# The upper bounds keep every amount inside a database's 64-bit integer, in micro-dollars too.
Count = Annotated[int, Field(ge=0, le=10**12), BeforeValidator(_count, int | str)]
PositiveCount = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_count, int | str)]
Seconds = Annotated[PositiveCount, BeforeValidator(_seconds)]
Dollars = Annotated[
    float, Field(ge=0, le=10**9, allow_inf_nan=False), BeforeValidator(_dollars, float | str)
]


def _names_a_provider(model: str) -> str:
    if not re.fullmatch(r"[^/\s]+/.+", model):
        raise BadValue(
            f"{shown(model)} does not name both a provider and a model.",
            "Write `provider/model`, such as `anthropic/claude-sonnet-5-5` or `ollama/qwen3`.",
        )
    return model


ModelName = Annotated[str, AfterValidator(_names_a_provider)]
ToolName = Annotated[
    str, matching(r"[^\s,]+", "a tool's name", "Write several tools as a list: `[a, b]`.")
]
