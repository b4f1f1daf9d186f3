"""A thread that runs one task again and again, and outlives its failures."""

import logging
import threading
from collections.abc import Callable

from calibrant.errors import CalibrantError

_log = logging.getLogger(__name__)


class Repeater(threading.Thread):
    def __init__(self, name: str, task: Callable[[], object], pause_seconds: float) -> None:
        super().__init__(name=name, daemon=True)
        self._task, self._pause_seconds = task, pause_seconds
        self.stopping = threading.Event()  # a run that is under way goes on, and `join` waits for it
        self._failure: str | None = None

    def run_once(self) -> None:
        """Logs a failure when it starts and when it ends, not at every run."""
        failure, bug = None, None
        try:
            self._task()
        except CalibrantError as error:
            failure = f"{error.detail} {error.value or ''}".strip()
        except Exception as error:
            failure, bug = "an internal error.", error
        if failure != self._failure:
            level = logging.ERROR if failure else logging.INFO
            _log.log(level, "%s: %s", self.name, failure or "recovered.", exc_info=bug)
        self._failure = failure

    def run(self) -> None:
        while not self.stopping.wait(self._pause_seconds):
            self.run_once()
