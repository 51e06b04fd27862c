"""Where a run's files are, for a client that wants to look at them."""

from contextlib import suppress
from dataclasses import dataclass

from perdure.activities.context import tool_environment
from perdure.client.base import BaseClient
from perdure.config import host_name
from perdure.core.ids import RunId
from perdure.store import runs
from perdure.tools.backends import named
from perdure.tools.base import ToolEnvironment, ToolError


@dataclass(frozen=True)
class RunWorkspace:
    tool_env: ToolEnvironment
    other_host: str | None
    """The host whose home has the run's undo data, unless that is this one."""

    @property
    def files_host(self) -> str | None:
        """Where the workspace is, unless that is here. Blocks."""
        with suppress(ToolError):
            backend = None if self.other_host else named.backend(self.tool_env)
            if backend and backend.folder is not None:
                return self.tool_env.sandbox
        return self.other_host


def workspace_of(client: BaseClient, run_id: RunId) -> RunWorkspace:
    """Reads the store synchronously, so call it in a thread."""
    run, version = client.store.read_now(runs.with_version, run_id)
    is_here = not client.store.has_hosts or version.host == host_name.own(client.settings)
    tool_env = tool_environment(
        run, version, client.settings.for_profile(run.profile), client.store
    )
    return RunWorkspace(tool_env, None if is_here else version.host)
