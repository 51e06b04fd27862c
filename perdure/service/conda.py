"""Programs from conda-forge, fetched once into a cache that all homes share."""

from __future__ import annotations

import asyncio
import re
import shutil
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.core.errors import PerdureError
from perdure.service.supervisor.locks import locked

if TYPE_CHECKING:
    from rattler.install import InstallerReporter

    from perdure.config.settings import Settings

OnProgress = Callable[[str, int, int | None], None]
"""A progress callback. It takes a description, the bytes done, and the total if that is known."""

_INDEX_TIMEOUT = 180
_DOWNLOAD_TIMEOUT = 1800


def cache_folder(settings: Settings) -> Path:
    import platformdirs

    chosen = settings.get("PERDURE_CACHE") or platformdirs.user_cache_dir("perdure")
    return Path(chosen).expanduser().resolve()


def prefix_of(spec: str, cache: Path) -> Path:
    return cache / re.sub(r"[^\w.]+", "-", spec).strip("-")


async def install(
    spec: str, cache: Path, on_progress: OnProgress | None = None, *, channel: str = "conda-forge"
) -> Path:
    """Installs a package such as `bubblewrap` if needed. Its programs are in the result's `bin`."""
    prefix = prefix_of(spec, cache)
    if _installed(prefix):
        return prefix
    report = on_progress or (lambda description, done, total: None)
    report(f"Fetching {prefix.name}", 0, None)
    scratch = cache / f"{prefix.name}.partial"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        async with locked(cache / f"{prefix.name}.lock"):
            if not _installed(prefix):
                shutil.rmtree(scratch, ignore_errors=True)
                try:
                    built = await _build(spec, channel, prefix, scratch, report)
                    shutil.rmtree(prefix, ignore_errors=True)
                    built.rename(prefix)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise PerdureError(
            f"Cannot write to the cache in {cache}: {error.strerror or error}.",
            "Set PERDURE_CACHE to a folder that you can write to.",
        ) from error
    return prefix


def _installed(prefix: Path) -> bool:
    # Cache cleaners delete large or old files and leave their folders behind.
    return any(prefix.glob("bin/*"))


async def _build(spec: str, channel: str, prefix: Path, scratch: Path, report: OnProgress) -> Path:
    """Installs in `scratch`, for use at `prefix`. The downloads are left in `scratch` too."""
    import rattler

    from perdure.config import outbound
    from perdure.config.proxies import ProxyError

    stack, failures, proxy = AsyncExitStack(), list[ProxyError](), None
    try:
        proxy = outbound.proxies().for_url(rattler.Channel(channel).base_url)
        route = {}
        if proxy and proxy.is_socks:
            from perdure.service.socks_bridge import bridged

            bridge = await stack.enter_async_context(bridged(proxy, failures))
            route = {"https_proxy": bridge.url, "HTTPS_PROXY": bridge.url}
        with outbound.exported_for_libraries(overrides=route):
            client = rattler.Client(timeout=_DOWNLOAD_TIMEOUT)
        async with asyncio.timeout(_INDEX_TIMEOUT):
            records = await rattler.solve(
                [channel],
                [spec],
                gateway=rattler.Gateway(cache_dir=scratch / "index", client=client),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
        size = sum(record.size or 0 for record in records)
        await rattler.install(
            records,
            scratch / "prefix",
            alternative_target_prefix=prefix,
            cache_dir=scratch / "packages",
            client=client,
            reporter=_reporter(lambda done: report(f"Fetching {prefix.name}", done, size or None)),
        )
    except Exception as error:  # rattler's errors have no common base
        reason = " ".join(str(error).split("Stack backtrace")[0].split()) or "no answer."
        if failures:
            reason = f"{failures[-1]}."
        through = f" through {proxy}" if proxy and not failures else ""
        raise PerdureError(
            f"Could not fetch {spec} from {channel}{through}: {reason}",
            f"Check the network, HTTPS_PROXY and the free space in {prefix.parent}.",
        ) from error
    finally:
        await stack.aclose()
    return scratch / "prefix"


def _reporter(on_bytes: Callable[[int], None]) -> InstallerReporter:
    from rattler.install import InstallerReporter

    received: dict[int, int] = {}

    class Downloads(InstallerReporter):
        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            return operation

        def on_download_start(self, cache_entry: int) -> int:
            return cache_entry

        def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
            received[download_idx] = progress
            on_bytes(sum(received.values()))

    return Downloads()  # type: ignore[abstract]  # the other callbacks do nothing by default
