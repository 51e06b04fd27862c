"""A payload's fields keep the names under which histories store them."""

import json

import pytest
from temporalio.api.common.v1 import Payload

from perdure.activities.payload_converter import PayloadConverter
from perdure.activities.payloads import (
    CompressionRequest,
    ModelStep,
    Progress,
    StepRef,
    SubagentTask,
)
from perdure.workflows.turn import TurnState

STEP = StepRef("r", "t", 2)
STORED_STEP = {"run_id": "r", "transcript_id": "t", "number": 2}


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (
            TurnState(STEP, 60, "squeeze"),
            {"step": STORED_STEP, "seconds_left": 60, "thinker": "squeeze", "counted": []},
        ),
        (
            ModelStep([], False, CompressionRequest(STEP, "threshold", 0)),
            {
                "batches": [],
                "is_final": False,
                "squeeze": {"step": STORED_STEP, "why": "threshold", "after": 0},
            },
        ),
        (
            Progress(subagents=[SubagentTask(STEP, "a")]),
            {"pause": None, "ends_turn": False, "errands": [{"step": STORED_STEP, "label": "a"}]},
        ),
    ],
)
def test_a_renamed_field_is_read_and_written_under_its_stored_name(value, stored):
    converter = PayloadConverter()
    old = Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(stored).encode())

    assert converter.from_payload(old, type(value)) == value
    assert json.loads(converter.to_payload(value).data) == stored
