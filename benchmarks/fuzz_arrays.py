"""Fuzzes the reader of stored and uploaded arrays, with bounds checks compiled into the kernel.

    python -m benchmarks.fuzz_arrays [--seconds 120] [--first-seed 0]

Whatever is accepted is scored, and compared with a reader written from the manual. It prints how often each
check refused, and stops at the first crash with its seed.
"""

import argparse
import os
import tempfile
import time
from itertools import count, takewhile

from tests.support.array_fuzzing import fuzz, require_bounds_checks


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="of CPU time")
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=cache)  # numba is not yet imported
        require_bounds_checks()
    end = time.process_time() + options.seconds
    outcomes = fuzz(takewhile(lambda _: time.process_time() < end, count(options.first_seed)))
    for outcome, times in [*outcomes.most_common(), ("in all", outcomes.total())]:
        print(f"{times:9,}  {outcome}")
    raise SystemExit(outcomes["scored differently"] > 0)


if __name__ == "__main__":
    main()
