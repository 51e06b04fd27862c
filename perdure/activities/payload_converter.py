"""Converts payloads to and from the JSON that Temporal stores in its histories."""

import json
from dataclasses import is_dataclass
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter
from temporalio.converter import (
    BinaryNullPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
)

STORED_NAMES = {"model_name": "thinker", "compression": "squeeze", "subagents": "errands"}
"""The fields whose name in a history is not their name in the code. Only top-level ones count."""

_FIELD_NAMES = {stored: name for name, stored in STORED_NAMES.items()}


class _JsonConverter(PydanticJSONPlainPayloadConverter):
    def to_payload(self, value: Any) -> Payload | None:
        if is_dataclass(value):
            value = _renamed(vars(value), STORED_NAMES)
        return super().to_payload(value)

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        if isinstance(fields := json.loads(payload.data), dict):
            payload = Payload(data=json.dumps(_renamed(fields, _FIELD_NAMES)).encode())
        return super().from_payload(payload, type_hint)


def _renamed(fields: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    return {names.get(name, name): value for name, value in fields.items()}


class PayloadConverter(CompositePayloadConverter):
    """Temporal makes one for each workflow. They share one cache of pydantic's validators."""

    _json = _JsonConverter()

    def __init__(self) -> None:
        super().__init__(BinaryNullPayloadConverter(), self._json)


DATA_CONVERTER = DataConverter(payload_converter_class=PayloadConverter)
"""For a `Replayer`, which has no client to take its converter from."""
