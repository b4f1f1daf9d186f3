"""Time and peak memory of the file commands, at two sizes of file.

    python benchmarks/importing.py [--rows 100000 1000000]

Each command runs in a process of its own on a new SQLite database, so the figures include its start-up.
Outcomes are in prediction order, and each has a prediction and a time.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

SPAN = timedelta(days=90)
LABEL_DELAY = timedelta(days=1)


def write_files(folder, rows):
    rng = random.Random(0)
    start = datetime.now(UTC).replace(microsecond=0) - SPAN - 2 * LABEL_DELAY
    with (
        (folder / "fit.csv").open("w") as fit,
        (folder / "scores.csv").open("w") as scores,
        (folder / "labels.csv").open("w") as labels,
    ):
        print("score,label", file=fit)
        print("id,score,predicted_at", file=scores)
        print("id,label,observed_at", file=labels)
        for row in range(rows):
            score, at = rng.betavariate(1, 9), start + SPAN * (row / rows)
            label = int(rng.random() < score)
            print(f"order-{row:08},{score:.6f},{at.isoformat()}", file=scores)
            print(f"order-{row:08},{label},{(at + LABEL_DELAY).isoformat()}", file=labels)
            if row < 5000:
                print(f"{score:.6f},{label}", file=fit)


def run(folder, command):
    """What the command printed, then its seconds, CPU seconds and peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-m", "calibrant", *command.split(), "--json"],
        cwd=folder,
        env=os.environ | {"CALIBRANT_DATABASE_URL": "sqlite:///calibrant.db"},
        stdout=subprocess.PIPE,
    ) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return json.loads(printed), time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def measure(rows):
    steps = [
        ("predict", "predict scores.csv --model m", "rows"),
        ("outcomes", "outcomes labels.csv --model m", "recorded"),
        ("outcomes, again", "outcomes labels.csv --model m", "unchanged"),
        ("export", "export m --out export.csv", "labelled"),
    ]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_files(folder, rows)
        run(folder, "register fit.csv --model m --target label --score-column score --threshold 0.2")
        for title, command, count in steps:
            counts, seconds, cpu, megabytes = run(folder, command)
            assert counts[count] == rows, counts
            figures = f"{seconds:.1f} | {cpu:.1f} | {rows / seconds:,.0f} | {megabytes:.0f}"
            print(f"| {title} | {rows:,} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    sizes = parser.parse_args().rows
    print("| Command | Rows | Seconds | CPU seconds | Rows a second | Peak MB |\n|---|---|---|---|---|---|")
    for rows in sizes:
        measure(rows)


if __name__ == "__main__":
    main()
