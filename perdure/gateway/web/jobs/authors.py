"""The check on every page that shows or takes a contract's text."""

from typing import Annotated

from fastapi import Depends

from perdure.client.access.authors import NotAnAuthor
from perdure.client.jobs.drafts import Drafts
from perdure.gateway.web.access import PageError, SignedIn


def _drafts_of(visitor: SignedIn) -> Drafts:
    try:
        return Drafts(visitor.client)
    except NotAnAuthor as error:
        raise PageError(403, "You cannot write contracts", error.cause, error.fix) from None


OwnDrafts = Annotated[Drafts, Depends(_drafts_of)]
