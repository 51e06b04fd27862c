"""llama.cpp with a very small model: a real server that speaks all three wire formats."""

import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

from perdure.config.settings import Settings
from perdure.service import conda

PACKAGE = "llama.cpp ==9222 cpu*"
CONTEXT_TOKENS = 2048


def folder():
    return conda.cache_folder(Settings()) / "peers"


def model_file():
    return folder() / "SmolLM2-135M-Instruct-q8.gguf"


@contextmanager
def llama_server(log):
    """Yields the URL of a server that always gives the same reply to the same request."""
    program = conda.prefix_of(PACKAGE, folder()) / "bin" / "llama-server"
    assert program.exists() and model_file().exists(), "Run ./scripts/test peers to install it."
    options = {
        "--model": model_file(),
        "--chat-template-file": Path(__file__).with_name("llama_template.jinja"),
        "--host": "127.0.0.1",
        "--port": 0,
        "--ctx-size": CONTEXT_TOKENS,
        "--parallel": 1,
        "--threads": 1,
        "--temp": 0,
        "--seed": 1,
    }
    arguments = [str(word) for option in options.items() for word in option]
    command = [program, *arguments, "--jinja", "--offline", "--no-cache-prompt"]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            while not (url := _url_once_ready(log)):
                assert process.poll() is None, log.read_text(errors="replace")
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


def _url_once_ready(log):
    found = re.search(r"listening on (http://127\.0\.0\.1:\d+)\s", log.read_text(errors="replace"))
    if found and httpx2.get(f"{found[1]}/health", trust_env=False, timeout=60).is_success:
        return found[1]
    return None
