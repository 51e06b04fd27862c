"""A list is an array, as in the CLI. The `Link` header leads to its next page."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request, Response

from perdure.store.paging import CURSOR_PATTERN, Cursor

T = TypeVar("T")


class _Page:
    def __init__(
        self,
        request: Request,
        response: Response,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
        cursor: Annotated[str | None, Query(pattern=CURSOR_PATTERN)] = None,
    ) -> None:
        self._url, self._response, self._limit = request.url, response, limit
        self.fetch = limit + 1
        """One more than is shown, which tells whether there is a next page."""
        self.after = Cursor.parse(cursor or "")

    def of(self, found: list[T], place: Callable[[T], tuple[datetime, str]]) -> list[T]:
        if len(found) > self._limit:
            last = Cursor(*place(found[self._limit - 1]))
            url = self._url.include_query_params(cursor=last.text)
            self._response.headers["Link"] = f'<{url.path}?{url.query}>; rel="next"'
        return found[: self._limit]


Page = Annotated[_Page, Depends()]
