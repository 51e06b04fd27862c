"""Where the ACP client acpx is, once `scripts/install-acpx` has run."""

import shutil
import subprocess
from pathlib import Path

from perdure.config.settings import Settings
from perdure.service import conda
from tests.peers.mcp_servers import node_folder

VERSION = "0.19.1"
OLDEST_NODE = (22, 13)


def folder():
    return conda.cache_folder(Settings()) / f"acpx-{VERSION}"


def own_node():
    """This machine's, if it is new enough and has npm."""
    if not ((node := shutil.which("node")) and shutil.which("npm")):
        return None
    said = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout
    return Path(node) if tuple(map(int, said[1:].split(".")[:2])) >= OLDEST_NODE else None


def command():
    script = folder() / "node_modules/acpx/dist/cli.js"
    assert script.exists(), "Run scripts/install-acpx first."
    return [str(own_node() or node_folder() / "bin" / "node"), str(script)]
