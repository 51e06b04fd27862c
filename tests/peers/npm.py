"""Installs a package from npm, for the installers in `scripts/`."""

import asyncio
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from perdure.cli.render.progress import fetch_progress
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.service import conda
from tests.peers import acpx, mcp_servers


def install(package, folder):
    if not acpx.own_node():
        try:
            with fetch_progress() as on_progress:
                cache = conda.cache_folder(Settings())
                node = asyncio.run(conda.install(mcp_servers.NODE, cache, on_progress))
        except PerdureError as error:
            sys.exit(f"error: {error}")
        os.environ["PATH"] = f"{node / 'bin'}{os.pathsep}{os.environ['PATH']}"
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Moved into place when it is whole, so that an install which was cut off is made again.
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch) / "package").mkdir()
        quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        npm = ["npm", "install", "--prefix", str(draft), *quiet, package]
        if subprocess.run(npm, check=False).returncode:
            sys.exit(f"error: npm could not install {package}.")
        draft.rename(folder)
