"""Where the official MCP servers are, once `scripts/install-mcp` has run."""

import shutil

from perdure.config.settings import Settings
from perdure.service import conda

VERSION = "2026.8.31"
PACKAGES = [
    f"@modelcontextprotocol/server-{name}@{VERSION}" for name in ("filesystem", "everything")
]
NODE = "nodejs=22"


def folder():
    return conda.cache_folder(Settings()) / f"mcp-servers-{VERSION}"


def node_folder():
    return conda.prefix_of(NODE, conda.cache_folder(Settings()))


def command(name, *arguments):
    script = folder() / f"node_modules/@modelcontextprotocol/server-{name}/dist/index.js"
    assert script.exists(), "Run scripts/install-mcp first."
    node = shutil.which("node") or node_folder() / "bin" / "node"
    return [str(word) for word in (node, script, *arguments)]
