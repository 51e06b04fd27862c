"""The refs that the model sees. Each stands for one element, under one name, in one document.

Playwright counts from `e1` on every page, so an old ref of its own would hit something else.
"""

import re
from dataclasses import dataclass
from itertools import count

from perdure.core.ids import random_id

# A ref is followed by Playwright's attributes, and perhaps by a colon and the page's text.
_LINE = re.compile(
    r"""^(?P<lead>\ *-\ '?)(?P<what>\w+(?:\ "(?:[^"\\\n]|\\.)*"|\ /.*?/)?)
    (?P<state>(?:\ \[[^\]\n]*\])*?)\ \[ref=(?P<ref>\w+)\]""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class Element:
    document: str
    own_ref: str
    """Playwright's own ref for the element."""
    what: str
    """The element's role and name, as in `button "Buy"`."""


class Refs:
    def __init__(self) -> None:
        # The prefix is random, so that a ref from before a restart matches nothing.
        self._prefix, self._numbers = f"{random_id()[:4]}-", count(1)
        self._known: dict[Element, str] = {}

    def renew(self, tree: str, document: str) -> str:
        """Returns the tree with Playwright's refs replaced.

        The refs of elements that are no longer in it become stale.
        """
        before, self._known = self._known, {}

        def rename(line: re.Match[str]) -> str:
            element = Element(document, line["ref"], line["what"])
            ref = before.get(element) or f"{self._prefix}{next(self._numbers)}"
            self._known[element] = ref
            return f"{line['lead']}{line['what']}{line['state']} [ref={ref}]"

        return _LINE.sub(rename, tree).replace(" [cursor=pointer]", "")

    def find(self, ref: str) -> Element | None:
        return next((element for element, known in self._known.items() if known == ref), None)
