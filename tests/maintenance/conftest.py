import pytest

from tests.support.user import User, ticket_action


@pytest.fixture
def owner_of(tmp_path, model):
    def make(home):
        (work := tmp_path / "work").mkdir(exist_ok=True)
        owner = User(home, work, model)
        owner.name = "owner"
        return owner

    return make


@pytest.fixture
def job(tickets):
    """A contract's fields, for steps that open tickets."""

    def fields(*opened, **options):
        return {
            "actions": {"open": ticket_action(tickets, **options)},
            "authority": {"alone": "open"},
            "steps": [{"open": {"title": title}} for title in opened],
        }

    return fields
