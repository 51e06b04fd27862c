"""Fetches `temporal`, or any conda-forge package, into the cache, and prints its `bin` folder."""

import asyncio
import sys
from pathlib import Path

from perdure.cli.render.progress import fetch_progress
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.service import conda
from perdure.service.temporal import server


async def fetch(spec: str) -> Path:
    settings = Settings()
    with fetch_progress() as on_progress:
        if spec == "temporal":
            return (await server.program(settings, on_progress)).parent
        return await conda.install(spec, conda.cache_folder(settings), on_progress) / "bin"


if __name__ == "__main__":
    try:
        print(asyncio.run(fetch(sys.argv[1])))
    except PerdureError as error:
        sys.exit(f"error: {error}")
