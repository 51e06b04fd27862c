from dataclasses import fields

import pytest

import perdure
from perdure.api import conversion
from perdure.client.runs.files import RunDiff
from perdure.client.runs.views import RunView
from perdure.core.states import EffectState
from perdure.effects.undo_plan import UndoPlanView
from perdure.effects.undo_status import UndoItem, UndoReport, UndoStepView
from perdure.tools.workspace.changes.items import UndoAction

OUTERMOST = {
    RunView: perdure.Run,
    RunDiff: perdure.Diff,
    UndoPlanView: perdure.UndoPlan,
    UndoReport: perdure.Compensation,
}


@pytest.mark.parametrize(("view", "public"), (conversion.NESTED | OUTERMOST).items())
def test_each_public_field_has_a_field_of_the_view_to_fill_it(view, public):
    missing = {each.name for each in fields(public)} - {each.name for each in fields(view)}

    assert missing == ({"approvals", "doubts", "undelivered"} if view is RunView else set())


def test_a_result_holds_tuples_plain_strings_and_public_types():
    step = UndoStepView("a.txt", UndoAction.REMOVE, None)
    item = UndoItem("1", "write_file", "write_file a.txt", EffectState.DONE, None, [step])

    plan = conversion.public(perdure.UndoPlan, UndoPlanView("run", False, [item], []))

    assert (plan.cannot_undo, type(plan.undo[0])) == ((), perdure.Change)
    assert repr(plan.undo[0].steps) == "(UndoStep(name='a.txt', action='remove', detail=None),)"
