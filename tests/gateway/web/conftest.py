import pytest

from tests.support.http_server import served, serving

__all__ = ["served"]


@pytest.fixture
def site(store, store_settings):
    """The pages over a store of their own, with no Temporal behind them."""
    with serving(store_settings.environ) as running:
        yield running
