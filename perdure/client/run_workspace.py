"""Where a run's files are, for a client that wants to look at them."""

from contextlib import suppress
from dataclasses import dataclass

from perdure.activities.job import place_of
from perdure.client.base import Door
from perdure.core import hosting
from perdure.core.ids import RunId
from perdure.store import runs
from perdure.tools.backends import named
from perdure.tools.base import Place, ToolError


@dataclass(frozen=True)
class RunWorkspace:
    place: Place
    other_host: str | None
    """The host whose home has the run's undo data, unless that is this one."""

    @property
    def files_host(self) -> str | None:
        """Where the workspace is, unless that is here. Blocks."""
        with suppress(ToolError):
            backend = None if self.other_host else named.backend(self.place)
            if backend and backend.folder is not None:
                return self.place.sandbox
        return self.other_host


def workspace_of(door: Door, run_id: RunId) -> RunWorkspace:
    """Blocks."""
    run, version = door.store.read_now(runs.with_version, run_id)
    is_here = not door.store.has_hosts or version.host == hosting.own(door.settings)
    place = place_of(run, version, door.settings.for_profile(run.profile), door.store)
    return RunWorkspace(place, None if is_here else version.host)
