"""Formats amounts for a table whose rows must add up."""

from collections.abc import Sequence
from decimal import Decimal

_MOST_PLACES = 4


def adding_up(amounts: Sequence[float]) -> tuple[list[str], str]:
    """Each amount and their total, in dollars, such that the rows as shown make the total as shown.

    All have the same number of places: two, or as many as give the smallest two digits. The total
    is rounded as usual, and the rows that rounding down would cut most are rounded up.
    """
    exact = [Decimal(f"{amount:.6f}") for amount in amounts]
    wanted = (
        min(1 - each.adjusted(), -int(each.normalize().as_tuple().exponent))
        for each in exact
        if each
    )
    places = min(max([2, *wanted]), _MOST_PLACES)
    scaled = [each.scaleb(places) for each in exact]
    units, total = [int(each) for each in scaled], int(sum(scaled) + Decimal("0.5"))
    most_cut = sorted(range(len(units)), key=lambda index: units[index] - scaled[index])
    for index in most_cut[: total - sum(units)]:
        units[index] += 1
    *rows, whole = (f"${Decimal(each).scaleb(-places):,.{places}f}" for each in (*units, total))
    return rows, whole
