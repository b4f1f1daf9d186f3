"""What a piece of code makes a fresh interpreter import."""

import subprocess
import sys


def modules_loaded_by(code):
    program = f"{code}\nimport sys\nprint('\\n', *sys.modules)"
    last_line = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1]
    loaded = set(last_line.split())
    assert "calibrant" in loaded
    return loaded
