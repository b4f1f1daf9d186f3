"""The demo, run once for all test processes."""

import fcntl
import os
import sqlite3
import subprocess
import sys
from contextlib import closing


def demo_folder(tmp_path_factory):
    """Holds demo.db, and what the demo printed in output.txt."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "output.txt").exists():
            command = [sys.executable, "-m", "calibrant", "demo", "--no-serve", "--database", "demo.db"]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            (folder / "output.txt").write_text(done.stdout)
    return folder


def copy_database(url, path):
    with (
        closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as original,
        closing(sqlite3.connect(path)) as copy,
    ):
        original.backup(copy)
    return f"sqlite:///{path}"
