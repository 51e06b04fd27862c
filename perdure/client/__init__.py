"""The client that the CLI, the gateways and the Python API use. A client acts as one principal."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Client"]

if TYPE_CHECKING:
    from perdure.client.facade import Client
else:

    def __getattr__(name):
        """Imports on first use, so that checking a contract loads neither Temporal nor SQL."""
        if name in __all__:
            return getattr(import_module("perdure.client.facade"), name)
        raise AttributeError(f"module 'perdure.client' has no attribute '{name}'")
