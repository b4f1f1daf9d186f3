"""Installed as calibrant.py, this loads the server's package if there is one, and otherwise the client's.

The two distributions share no file, so either can be installed, upgraded or removed without harm to the
other. Python itself prefers a package in the same folder to this module. An editable install comes later
on the path, and so has to be looked for.
"""

import runpy
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

own = str(Path(__file__).with_name("calibrant_client"))
for folder in [*(each for each in sys.path if each != own), own]:
    spec = PathFinder.find_spec("calibrant", [folder])
    # This passes over the present module, and over any folder that is only named calibrant.
    if spec and spec.loader and spec.submodule_search_locations:
        package = sys.modules["calibrant"] = module_from_spec(spec)
        spec.loader.exec_module(package)
        break

if __name__ == "__main__":
    runpy.run_module("calibrant", run_name="__main__", alter_sys=True)
