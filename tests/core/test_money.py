from decimal import Decimal
from random import Random

import pytest

from perdure.core.money import adding_up


@pytest.mark.parametrize(
    ("amounts", "rows", "total"),
    [
        ([0.12, 0.015], ["$0.120", "$0.015"], "$0.135"),
        ([1234.5, 0.01, 0], ["$1,234.50", "$0.01", "$0.00"], "$1,234.51"),
        ([0.334, 0.333, 0.333], ["$0.34", "$0.33", "$0.33"], "$1.00"),
        ([0.00006, 0.00006], ["$0.0001", "$0.0000"], "$0.0001"),
        ([], [], "$0.00"),
    ],
)
def test_amounts_share_as_many_places_as_the_smallest_needs(amounts, rows, total):
    assert adding_up(amounts) == (rows, total)


def test_any_rows_make_their_total():
    random = Random(0)
    for _ in range(500):
        amounts = [random.randrange(10 ** random.randrange(9)) / 1e6 for _ in range(7)]
        rows, total = adding_up(amounts)
        *shown, whole = (Decimal(text[1:].replace(",", "")) for text in (*rows, total))
        assert sum(shown) == whole == pytest.approx(Decimal(sum(amounts)), abs=Decimal("0.0051"))
