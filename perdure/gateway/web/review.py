"""The figures of `perdure review`, as bars."""

from dataclasses import dataclass
from datetime import timedelta

from fastapi import APIRouter, Request, Response

from perdure.client.results.review import Review
from perdure.core.errors import UsageError
from perdure.core.money import adding_up
from perdure.gateway.web.access import PageRoute, SignedIn
from perdure.gateway.web.rendering import page

router = APIRouter(route_class=PageRoute)

_PERIODS = ("7", "30", "90", "365")


@dataclass(frozen=True)
class Segment:
    label: str
    tone: str
    count: int
    start: float
    width: float
    """Both in hundredths of the bar."""


@router.get("/review")
async def review(request: Request, visitor: SignedIn, days: str = "30") -> Response:
    if days not in _PERIODS:
        raise UsageError("That period is not on offer.", f"Choose {', '.join(_PERIODS)} days.")
    found = await visitor.client.reviews.of_period(timedelta(days=int(days)))
    found.sort(key=lambda each: -each.usd)
    spent, total = adding_up([each.usd for each in found])
    charted = [
        (each, usd, _runs(each), _results(each)) for each, usd in zip(found, spent, strict=True)
    ]
    return page(
        request, "review", reviews=found, charted=charted, total=total, days=days, periods=_PERIODS
    )


def _runs(found: Review) -> list[Segment]:
    failed = sum(found.failures.values())
    return _bar(
        ("with a result", "accent", found.results),
        ("empty", "quiet", found.empty),
        ("failed", "bad", failed),
        ("open or cancelled", "wait", found.runs - found.results - found.empty - failed),
    )


def _results(found: Review) -> list[Segment]:
    return _bar(
        ("accepted", "good", found.accepted),
        ("only read", "quiet", found.results - found.accepted - found.rejected - found.unread),
        ("rejected", "bad", found.rejected),
        ("unread", "wait", found.unread),
    )


def _bar(*parts: tuple[str, str, int]) -> list[Segment]:
    present = [part for part in parts if part[2] > 0]
    total, start, segments = sum(count for *_, count in present), 0.0, []
    for label, tone, count in present:
        segments.append(Segment(label, tone, count, round(start, 2), round(100 * count / total, 2)))
        start += 100 * count / total
    return segments
