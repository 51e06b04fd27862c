"""Runs a model or an audio device in a process of its own, with a time limit."""

import asyncio
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from importlib.util import find_spec

from perdure.config import outbound
from perdure.config.settings import Settings, looks_secret
from perdure.core import optional_libraries
from perdure.core.errors import UsageError
from perdure.core.labels import one_line
from perdure.extras.voice import program


def require(*modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise UsageError("Voice is not installed.", optional_libraries.note_missing("voice"))


async def run_action(
    settings: Settings,
    action: str,
    *arguments: object,
    given: bytes | asyncio.Event = b"",
    seconds: int,
    failure: str,
) -> bytes:
    """Runs one of the functions of `program`."""
    argv = program.__name__, str(seconds), action, *map(str, arguments)
    return await run_module(settings, *argv, given=given, seconds=seconds, failure=failure)


async def run_module(
    settings: Settings, *argv: str, given: bytes | asyncio.Event, seconds: int, failure: str
) -> bytes:
    """Returns the output of `python -m`. Raises UsageError, which starts with `failure`.

    `given` is the input, or an event that ends an empty input.
    """
    env = await asyncio.to_thread(_environment, settings)
    command = sys.executable, "-P", "-X", "utf8", "-m", *argv
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd="/"
        )
    except OSError as error:
        raise UsageError(f"{failure}: {error.strerror}.") from None
    assert process.stdin and process.stdout and process.stderr
    feeding = asyncio.create_task(_feed(process.stdin, given))
    try:
        async with asyncio.timeout(seconds):
            output, errors, status = await asyncio.gather(
                process.stdout.read(), process.stderr.read(), process.wait()
            )
    except TimeoutError:
        raise UsageError(f"{failure}: it took over {seconds} seconds.") from None
    finally:
        feeding.cancel()
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
    if status:
        lines = errors.decode(errors="replace").strip().splitlines()
        why = lines[-1] if lines and status > 0 else f"its process ended with status {status}"
        raise UsageError(f"{failure}: {one_line(settings.masker().text(why), 400).rstrip('.')}.")
    return output


async def _feed(pipe: asyncio.StreamWriter, given: bytes | asyncio.Event) -> None:
    if isinstance(given, asyncio.Event):
        await given.wait()
    else:
        pipe.write(given)
    pipe.close()


def _environment(settings: Settings) -> dict[str, str]:
    """Without the keys, since the process decodes files from strangers."""
    plain = {n: value for n, value in settings.environ.items() if not looks_secret(n, value)}
    hub = {n: value for n, value in settings.variables().items() if n.startswith("HF_")}
    # Both libraries report their use to their makers unless they are told not to.
    private = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    return plain | hub | outbound.variables(settings, passwords=True) | private
