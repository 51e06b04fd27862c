"""This machine, with bubblewrap or without."""

from perdure.tools import sandbox
from perdure.tools.backends import named
from perdure.tools.backends.base import Backend, Request
from perdure.tools.base import Place


class Local(Backend):
    def command(self, request: Request) -> list[str]:
        return list(request.argv)


class Bubblewrap(Local):
    confined = True

    def __init__(self, place: Place) -> None:
        self._place = place

    def command(self, request: Request) -> list[str]:
        return sandbox.confine(self._place, request.argv, request.read_only)[0]


def backend_for(place: Place) -> Backend:
    """Whichever the place names. Blocks, and raises ToolError if it cannot work here."""
    sandbox.require(place)
    return named.backend(place) or (Bubblewrap(place) if sandbox.is_sandboxed(place) else Local())
