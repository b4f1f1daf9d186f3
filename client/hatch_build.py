"""Builds the client from the server's source, so that there is only one copy of it."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PARTS = ("__init__.py", "errors.py", "py.typed", "client", "schemas", "values")


class AddSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # An sdist carries the source with it. In a checkout, the source is beside this folder.
        source = (root if (root / "PKG-INFO").exists() else root.parent) / "service/calibrant"
        target = "service/calibrant" if self.target_name == "sdist" else "calibrant_client/calibrant"
        build_data["force_include"] |= {str(source / part): f"{target}/{part}" for part in PARTS}
