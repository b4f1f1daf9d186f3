"""Calibrated probabilities, their outcomes, and a verdict on whether they still hold."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from calibrant.errors import CalibrantError, InputWarning, InvalidInput

if TYPE_CHECKING:
    from calibrant.client import AsyncClient, Client
    from calibrant.library.backtest import BacktestReport, backtest
    from calibrant.library.calibrate import calibrate
    from calibrant.library.calibrator import Calibrator
    from calibrant.library.check import check
    from calibrant.library.report import Report

__all__ = ["AsyncClient", "CalibrantError", "Client", "InputWarning", "InvalidInput"]
if find_spec("calibrant.library"):  # calibrant-client leaves it out
    __all__ += ["BacktestReport", "Calibrator", "Report", "backtest", "calibrate", "check"]

# These load on first use, so that no command waits for a library that it does not need.
_MODULES = {
    "AsyncClient": "client",
    "Client": "client",
    "BacktestReport": "library.backtest",
    "Calibrator": "library.calibrator",
    "Report": "library.report",
    "backtest": "library.backtest",
    "calibrate": "library.calibrate",
    "check": "library.check",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'calibrant' has no attribute {name!r}")
    if name not in __all__:
        raise ImportError(f"calibrant.{name} is not in calibrant-client; install the package calibrant.")
    return getattr(import_module(f"calibrant.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
