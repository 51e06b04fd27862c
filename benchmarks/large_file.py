"""The memory that 20 pages of one 50 MB file take when they are read at once.

Each figure comes from a new process. The same calls on a file of 1 MB are the baseline.
"""

import asyncio
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from perdure.config.settings import Settings
from perdure.tools.base import Invocation, ToolEnvironment
from perdure.tools.files.read_write import ReadFile

PAGES = 20


async def read_pages(file: Path, step: str) -> None:
    settings = Settings({**os.environ, "PERDURE_HOME": str(file.parent / "home")})
    tool_env, tool = ToolEnvironment(settings, file.parent), ReadFile()
    asked = ({"path": file.name, step: 1 + 290 * page} for page in range(PAGES))
    results = await asyncio.gather(
        *(tool.run(Invocation(tool_env, tool.parse(each))) for each in asked)
    )
    if not all("Read on with" in result.text for result in results):
        sys.exit("A page was not read.")
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def peak(megabytes: int, line_end: str) -> float:
    """In MB."""
    with tempfile.TemporaryDirectory() as folder:
        with (file := Path(folder, "log.txt")).open("w", encoding="utf-8") as stream:
            stream.writelines(
                f"{n:>8} é {'word ' * 17}..{line_end}" for n in range(megabytes * 10**4)
            )
        step = "offset" if line_end == "\n" else "column"
        size = int(subprocess.check_output([sys.executable, __file__, str(file), step]))
    return size / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    for shape, line_end in (("Lines of 100 bytes", "\n"), ("One line", " ")):
        small, large = peak(1, line_end), peak(50, line_end)
        print(f"{shape}: {small:.0f} MB for 1 MB, {large:.0f} MB for 50 MB: {large / small:.2f}x")


if __name__ == "__main__":
    asyncio.run(read_pages(Path(sys.argv[1]), sys.argv[2])) if sys.argv[1:] else main()
