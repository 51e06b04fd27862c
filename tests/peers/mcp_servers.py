"""Where the official MCP servers and conformance suite are, once `scripts/install-mcp` has run."""

import shutil
import subprocess

from perdure.config.settings import Settings
from perdure.service import conda

VERSION = "2026.8.31"
PACKAGES = [
    f"@modelcontextprotocol/server-{name}@{VERSION}" for name in ("filesystem", "everything")
]
CONFORMANCE = "0.1.16"
PACKAGES.append(f"@modelcontextprotocol/conformance@{CONFORMANCE}")
NODE = "nodejs=22"


def folder():
    return conda.cache_folder(Settings()) / f"mcp-servers-{VERSION}-{CONFORMANCE}"


def node_folder():
    return conda.prefix_of(NODE, conda.cache_folder(Settings()))


def recent_node():
    """The `node` on PATH, if it is new enough for the conformance suite."""
    node, is_recent = shutil.which("node"), "process.exit(+!require('fs').globSync)"
    return node and not subprocess.run([node, "-e", is_recent], check=False).returncode and node


def command(name, *arguments):
    return script_command(f"server-{name}", *arguments)


def script_command(package, *arguments):
    script = folder() / f"node_modules/@modelcontextprotocol/{package}/dist/index.js"
    assert script.exists(), "Run scripts/install-mcp first."
    node = recent_node() or node_folder() / "bin" / "node"
    return [str(word) for word in (node, script, *arguments)]
