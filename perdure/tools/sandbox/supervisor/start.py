"""Starts the server that forks the supervisors.

It is run as a script, so that it loads this copy of the package and nothing that lies beside it.
"""

import os
import sys
from types import ModuleType

if __name__ == "__main__":
    folder = os.path.realpath(f"{__file__}/../../../..")
    parent = os.path.dirname(folder)
    if not parent.endswith("-packages"):  # An editable install's clone may be the workspace.
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != parent]
    package = sys.modules["perdure"] = ModuleType("perdure")
    package.__path__ = [folder]

    from perdure.tools.sandbox.supervisor.fork_server import serve

    serve()
