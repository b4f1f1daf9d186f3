"""Calibrated probabilities, their outcomes, and a verdict on whether they still hold."""

from typing import TYPE_CHECKING

from calibrant.errors import CalibrantError

if TYPE_CHECKING:
    from calibrant.client import AsyncClient, Client

__all__ = ["AsyncClient", "CalibrantError", "Client"]


def __getattr__(name: str) -> object:
    """The clients load on first use, so that commands do not wait for an HTTP library."""
    if name not in __all__:
        raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("calibrant.client"), name)
