"""Time and peak memory of `check` on Parquet, for each engine and beside pandas with scikit-learn.

    python -m benchmarks.check --data FOLDER [--rows 1000000 10000000 100000000] [--only duckdb polars]

Each run is a process of its own, so its figures include the imports, reading the file and Spark's JVM.
The rows have an id, a score, a label and a time within one year, and are in no order of score or time.
scikit-learn is asked for the AUC, average precision, Brier score, log loss and 15 reliability bins, and its
reader skips the other two columns. `check` reads all four, and also judges each day.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import psutil

ROWS_A_GROUP = 1_000_000  # about what PyArrow writes by default
CHECK = """
import calibrant
print(calibrant.check(frame, score="p", target="y", time="at").model_dump_json())
"""
PROGRAMS = {
    "scikit-learn": """
import json, pandas
from sklearn import calibration, metrics
frame = pandas.read_parquet(path, columns=["p", "y"])
calibration.calibration_curve(frame.y, frame.p, n_bins=15)
found = {
    "roc_auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score,
    "brier": metrics.brier_score_loss, "log_loss": metrics.log_loss,
}
print(json.dumps({"metrics": {name: metric(frame.y, frame.p) for name, metric in found.items()}}))
""",
    "duckdb": """
import duckdb
duckdb.sql("SET enable_progress_bar = false")
frame = duckdb.read_parquet(path)
"""
    + CHECK,
    "polars": "import polars; frame = polars.scan_parquet(path)" + CHECK,
    "pandas": "import pandas; frame = pandas.read_parquet(path)" + CHECK,
    "spark": """
import os
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false").getOrCreate()
frame = spark.read.parquet(path)
"""
    + CHECK,
    "command": """
from calibrant.cli.main import run
run(["check", path, "--score-column", "p", "--target", "y", "--time-column", "at", "--json"])
""",
}


def write_rows(path, rows):
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq
    from scipy.special import expit

    random, unfinished = np.random.default_rng(0), path.with_suffix(".part")
    schema = pa.schema({"id": pa.int64(), "p": pa.float64(), "y": pa.int8(), "at": pa.timestamp("us", "UTC")})
    with pq.ParquetWriter(unfinished, schema) as writer:
        for start in range(0, rows, ROWS_A_GROUP):
            ids = np.arange(start, min(start + ROWS_A_GROUP, rows))
            p = expit(random.normal(-2.6, 1.3, len(ids)))
            at = (1_735_689_600 + random.integers(365 * 86_400, size=len(ids))) * 10**6
            writer.write_table(
                pa.table([ids, p, (random.random(len(ids)) < p).astype(np.int8), at], schema=schema)
            )
    unfinished.rename(path)


def measure(program, path, out):
    """Returns the metrics that the program printed, its seconds, its CPU seconds and its peak megabytes."""
    started, children = time.perf_counter(), {}
    with out.open("w") as printed:
        process = subprocess.Popen([sys.executable, "-c", f"path = {str(path)!r}\n{program}"], stdout=printed)
    # The system reports only the process's own use, so that of a JVM is sampled.
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                peak = children.get(child.pid, (0, 0))[0]
                children[child.pid] = max(peak, child.memory_info().rss), sum(child.cpu_times()[:2])
        time.sleep(0.1)
    seconds, (_, status, usage) = time.perf_counter() - started, ended
    if status:
        return None
    size = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) + max(
        [0, *(rss for rss, _ in children.values())]
    )
    cpu = usage.ru_utime + usage.ru_stime + max([0, *(used for _, used in children.values())])
    return json.loads(out.read_text())["metrics"], seconds, cpu, size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The files are made here once, and kept.")
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7, 10**8])
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    print("| Rows | Run | Seconds | CPU seconds | Peak MB | AUC | Average precision | Brier score |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|")
    for rows in arguments.rows:
        path = arguments.data / f"scores-{rows}.parquet"
        if not path.exists():
            # Elsewhere, since a child's peak memory starts at its parent's.
            with get_context("spawn").Pool(1) as pool:
                pool.apply(write_rows, (path, rows))
        for name in arguments.only:
            cells = "failed | | | | |"
            if result := measure(PROGRAMS[name], path, arguments.data / "printed.json"):
                metrics, seconds, cpu, megabytes = result
                figures = " | ".join(
                    f"{metrics[each]:.7f}" for each in ("roc_auc", "average_precision", "brier")
                )
                cells = f"{seconds:.1f} | {cpu:.1f} | {megabytes:,.0f} | {figures}"
            print(f"| {rows:,} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
