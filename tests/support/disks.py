"""A disk that is small enough to fill."""

import contextlib
import subprocess
import tempfile
from pathlib import Path


@contextlib.contextmanager
def mounted_tmpfs(megabytes=128):
    """Yields its folder, or None if this user may not mount one."""
    with tempfile.TemporaryDirectory() as folder:
        if subprocess.run(
            ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder], capture_output=True
        ).returncode:
            yield None
            return
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def filled(disk):
    with tempfile.TemporaryFile(dir=disk, buffering=0) as ballast:
        with contextlib.suppress(OSError):
            while True:
                ballast.write(bytes(1 << 20))
        yield
