"""The folder that `--out` names, with report.html and run_metrics.json."""

import tempfile
from pathlib import Path

from pydantic_core import to_json

from calibrant.cli.console import say, with_options
from calibrant.errors import InvalidInput
from calibrant.schemas.check import CheckReport
from calibrant.schemas.fitting import FitReport

# An empty rule tells the gate that there are no costs, as opposed to a cost that went missing.
_NO_THRESHOLD: dict[str, object] = {
    **dict.fromkeys(["threshold", "false_positives", "false_negatives", "expected_cost"]),
    "rule": {},
}


def prepare_folder(out: Path | None) -> None:
    """Before the slow work, so that a folder that cannot be written costs nothing."""
    if out is None:
        return
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InvalidInput(
            f"--out must name a folder that can be written: {out}: {error.strerror}."
        ) from None


def write_fit(report: FitReport, out: Path | None, *, quietly: bool) -> None:
    if out is None:
        return
    from calibrant.dashboard.pages import render_fit

    _write(out, report.model_dump_json(indent=2), render_fit(report, with_options), quietly=quietly)


def write_check(report: CheckReport, out: Path | None, *, quietly: bool) -> None:
    """The metrics also stand under the names that a fit gives them."""
    if out is None:
        return
    from calibrant.dashboard.pages import render_check

    run_metrics = report.model_dump() | {
        "metrics": dict(report.metrics) | {"ece_15_bins": report.metrics.ece},
        "n_val": report.counts.labelled,
        "positive_rate_val": report.base_rate.observed,
        "calibration": {"method": "none"},
        "threshold": _NO_THRESHOLD,
    }
    _write(out, to_json(run_metrics, indent=2).decode(), render_check(report), quietly=quietly)


def _write(out: Path, run_metrics: str, page: str, *, quietly: bool) -> None:
    (out / "run_metrics.json").write_text(run_metrics + "\n", encoding="utf-8")
    (out / "report.html").write_text(page, encoding="utf-8")
    if not quietly:
        say(f"Wrote {out / 'report.html'} and {out / 'run_metrics.json'}.")
