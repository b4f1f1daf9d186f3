"""Rules of the repository that import-linter, which sees only the package, cannot hold."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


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


def test_analysis_never_reads_the_clock():
    """The clock shares a module with the durations, so no contract on imports can forbid it."""
    files = list((ROOT / "service/calibrant/analysis").rglob("*.py"))
    called = {
        ast.unparse(node.func).rpartition(".")[2]
        for file in files
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call)
    }
    assert "to_datetime" in called
    assert not called & {"now", "time", "time_ns", "monotonic"}


def test_the_contract_on_analysis_catches_an_import_of_storage(tmp_path):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (contract,) = (each for each in contracts if each.get("source_modules") == ["calibrant.analysis"])
    (tmp_path / "pyproject.toml").write_text(
        '[tool.importlinter]\nroot_package = "calibrant"\ninclude_external_packages = true\n'
        "[[tool.importlinter.contracts]]\n"
        + "".join(f"{key} = {value!r}\n" for key, value in contract.items())
    )
    package = tmp_path / "calibrant"
    package.mkdir()
    for name in ("__init__", "storage", "settings", "operations", "estimators", "datafiles"):
        (package / f"{name}.py").touch()
    (package / "analysis.py").write_text("import calibrant.storage")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "calibrant.analysis -> calibrant.storage" in done.stdout
