"""The ports that Perdure itself listens on. Whatever connects on a model's behalf refuses them."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from perdure.config.settings import Settings


def own_ports(settings: Settings) -> frozenset[int]:
    """The ports of this home's Temporal server, Web UI and gateways, read from a few files.

    They can change while a worker runs, so ask for each connection.
    """
    service = settings.home / "service"
    ports = [*(_read(service / "state.json").get("ports") or {}).values()]
    addresses = [_read(file).get("url") for file in service.glob("gateways/*.json")]
    addresses += [settings.get("TEMPORAL_ADDRESS"), settings.get("PERDURE_UI_URL")]
    ports += [_port_of(address) for address in addresses if address]
    return frozenset(filter(None, [*ports, settings.config().serve.port]))


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _port_of(address: str) -> int | None:
    try:
        return urlsplit(address if "//" in address else f"//{address}").port
    except ValueError:
        return None
