"""Rules of the repository that import-linter, which sees only the package, cannot hold."""

import ast
from pathlib import Path


def packages_imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def test_no_test_imports_a_benchmark():
    """Benchmarks import tests/support, so what the two share belongs there."""
    imports = {file: set(packages_imported_by(file)) for file in Path(__file__).parent.rglob("*.py")}
    assert "pytest" in set().union(*imports.values())
    assert [file.name for file, packages in imports.items() if "benchmarks" in packages] == []
