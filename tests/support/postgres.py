"""A throwaway PostgreSQL cluster on loopback."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psutil
import psycopg

from tests.support.network import eventually, free_port


def find_binaries():
    on_path = shutil.which("initdb")
    folders = [Path(on_path).resolve().parent] if on_path else Path("/usr/lib/postgresql").glob("*/bin")
    return max((folder for folder in folders if (folder / "pg_ctl").exists()), default=None)


class Cluster:
    def __init__(self, *, durable=False, parent=None, standby_of=None, small=False):
        """Without `durable` it skips fsync, which only a power cut could tell. `small` saves disk."""
        self.binaries = find_binaries()
        self.folder = Path(tempfile.mkdtemp(prefix="calibrant-pg-", dir=parent))
        self.port = free_port()
        self.options = f"-p {self.port} -c listen_addresses=127.0.0.1 -k {self.folder}"
        if not durable:
            self.options += " -c fsync=off"
        if small:
            self.options += (
                " -c max_wal_size=16MB -c min_wal_size=2MB -c shared_buffers=16MB -c autovacuum=off"
            )
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        if standby_of is None:
            options = ("-U", "calibrant", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
            self._run("initdb", *options, *["--wal-segsize=1"] * small)
        else:
            self._run("pg_basebackup", "-d", standby_of.url("postgres"), "-R", "-c", "fast", "--no-sync")

    def _run(self, program, *arguments, check=True):
        command = [self.binaries / program, "-D", self.folder / "data", *arguments]
        return subprocess.run(
            command, check=check, user=self.user, cwd=self.folder, stdout=subprocess.DEVNULL
        )

    def start(self):
        self._run("pg_ctl", "-w", "-l", self.folder / "log", "-o", self.options, "start")

    def stop(self, mode="fast"):
        self._run("pg_ctl", "-w", "-m", mode, "stop", check=False)

    def revive(self):
        """Waits until it takes writes, and starts it if it is down, as it can be after a full disk."""

        def takes_writes():
            try:
                self._execute("CHECKPOINT")
            except psycopg.OperationalError:
                if self._run("pg_ctl", "status", check=False).returncode:
                    self.start()
                return False
            return True

        eventually(takes_writes)

    def promote(self):
        self._run("pg_ctl", "-w", "promote")

    @contextlib.contextmanager
    def frozen(self):
        """Its processes stop, while the kernel still accepts their connections and data."""
        postmaster = psutil.Process(int((self.folder / "data/postmaster.pid").read_text().split()[0]))
        with contextlib.ExitStack() as thaw:
            postmaster.suspend()  # first, so that it starts no more children
            thaw.callback(postmaster.resume)
            for child in postmaster.children():
                child.suspend()
                thaw.callback(child.resume)
            yield

    def url(self, name):
        return f"postgresql://calibrant@127.0.0.1:{self.port}/{name}"

    def new_database(self, template=None):
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE {template or 'template1'}")
        return self.url(name)

    def drop_database(self, name):
        self.revive()
        self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)
