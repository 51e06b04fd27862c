import pytest
from pydantic import BaseModel

from perdure.tools.base import InvocationResult, ToolError
from perdure.tools.typed import TypedTool


class Ticket(BaseModel):
    title: str
    priority: int = 3
    owner: str | None = None


class OpenTicket(TypedTool[Ticket]):
    def __init__(self):
        super().__init__("open_ticket", "Open a ticket.", Ticket)

    async def run(self, call):
        return InvocationResult(self.args(call).title)


def test_the_schema_has_no_titles_but_keeps_an_argument_named_title():
    assert OpenTicket().spec.parameters == {
        "type": "object",
        "properties": {
            "title": {"type": "string"},
            "priority": {"type": "integer", "default": 3},
            "owner": {"type": "string"},
        },
        "required": ["title"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize("priority", [{}, {"priority": None}, {"priority": "3"}])
def test_defaults_are_filled_in_and_habits_of_models_forgiven(priority):
    parsed = OpenTicket().parse({"title": "x", **priority})
    assert parsed == {"title": "x", "priority": 3, "owner": None}


def test_every_problem_is_told_at_once_with_the_right_usage():
    with pytest.raises(ToolError) as error:
        OpenTicket().parse({"titel": "x", "priority": "high"})
    for part in (
        "Did you mean `title`?",
        "`title` is required",
        "`priority`:",
        "owner (optional, string)",
    ):
        assert part in str(error.value)


def test_an_unknown_argument_is_refused_even_if_the_rest_is_right():
    with pytest.raises(ToolError, match="no argument `background`"):
        OpenTicket().parse({"title": "x", "background": True})
