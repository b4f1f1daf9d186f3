"""Calibrated probabilities, their outcomes, and a verdict on whether they still hold."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from calibrant.errors import CalibrantError, InputWarning, InvalidInput

if TYPE_CHECKING:
    from calibrant.client import AsyncClient, Client

__all__ = ["AsyncClient", "CalibrantError", "Client", "InputWarning", "InvalidInput"]

# These load on first use, so that no command waits for a library that it does not need.
_MODULES = {
    "AsyncClient": "client",
    "Client": "client",
    "Calibrator": "library.calibrator",
    "Report": "library.report",
    "calibrate": "library.calibrate",
    "check": "library.check",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
    if _MODULES[name] != "client" and find_spec("calibrant.library") is None:
        raise ImportError(
            f"calibrant.{name} needs the package calibrant; only calibrant-client is installed."
        )
    return getattr(import_module(f"calibrant.{_MODULES[name]}"), name)
