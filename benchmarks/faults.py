"""Provokes faults under mixed load on each database, also during long jobs, and checks what was acknowledged.

python -m benchmarks.faults [--faults 1000] [--seed 0] [--log faults.jsonl]

With --log it can be stopped and run again, and goes on where it was. It needs the right to mount a tmpfs.
"""

import argparse
import json
import random
import sys
import traceback
from pathlib import Path

from tests.support.disks import mounted_tmpfs
from tests.support.fault_trials import KINDS, Result, Trials
from tests.support.postgres import Cluster


def run_trial(trials, seed, number):
    """Every kind comes once in each round."""
    rounds, place = divmod(number, len(KINDS))
    kind = random.Random(f"{seed}.{rounds}").sample(KINDS, len(KINDS))[place]
    row = {"seed": seed, "number": number, **kind._asdict()}
    try:
        return row | trials.run(kind, f"{seed}.{number}")._asdict()
    except Exception:
        print(f"Fault {number} failed: {kind}\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        return row | {"failure": traceback.format_exc()}


def report(rows):
    print(
        "| Database | Fault | Faults | Jobs stopped | Requests failed "
        "| Predictions verified | Outcomes verified | Failed |"
    )
    print("|---" * 8 + "|")
    for key in dict.fromkeys(kind[:2] for kind in KINDS):
        group = [row for row in rows if (row["database"], row["fault"]) == key]
        sums = [sum(row.get(name, 0) for row in group) for name in Result._fields]
        counts = (len(group), *sums, sum("failure" in row for row in group))
        print(f"| {' | '.join([*key, *(f'{count:,}' for count in counts)])} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--log", type=Path, help="a line of JSON for each fault")
    parser.add_argument("--only", type=int, nargs="+", help="run just the faults with these numbers")
    options = parser.parse_args()
    rows = []
    if options.log and options.log.exists():
        rows = [
            row
            for row in map(json.loads, options.log.read_text().splitlines())
            if row["seed"] == options.seed
        ]
    done = {row["number"] for row in rows}
    with mounted_tmpfs(160) as disk:
        if disk is None:
            sys.exit("This user may not mount a tmpfs, so no disk can be filled.")
        with Cluster(durable=True, parent=disk, small=True) as cluster:
            trials = Trials(disk, cluster)
            for number in options.only or sorted(set(range(options.faults)) - done):
                rows.append(run_trial(trials, options.seed, number))
                if options.log:
                    with options.log.open("a") as log:
                        print(json.dumps(rows[-1]), file=log)
    report(rows)
    sys.exit(any("failure" in row for row in rows))


if __name__ == "__main__":
    main()
