"""Recent verdicts on segments, since judging a hundred costs a hundred times what the rest of health does."""

import threading
import time
from collections.abc import Callable, Hashable

from calibrant.analysis.health.traffic_reasons import Drifting

_LONGEST_SECONDS = 60  # the lag that health promises
_REUSE_FACTOR = 100  # a verdict is kept this many times as long as it took, so cheap ones stay fresh


class SegmentCache:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kept: dict[Hashable, tuple[float, Drifting]] = {}  # each with the time at which it expires
        self._computing = threading.Lock()  # callers that arrive together share one computation

    def drifting(self, key: Hashable, compute: Callable[[], Drifting]) -> Drifting:
        if (found := self._fresh(key)) is not None:
            return found
        asked = self._clock()  # the caller's snapshot of the database is this old
        with self._computing:
            if (found := self._fresh(key)) is not None:
                return found
            started = self._clock()
            found = compute()
            now = self._clock()
            unexpired = {other: kept for other, kept in self._kept.items() if kept[0] > now}
            lifetime = min(_REUSE_FACTOR * (now - started), _LONGEST_SECONDS)
            self._kept = unexpired | {key: (asked + lifetime, found)}
            return found

    def _fresh(self, key: Hashable) -> Drifting | None:
        expires, found = self._kept.get(key, (0.0, None))
        return found if self._clock() < expires else None
