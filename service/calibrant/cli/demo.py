"""`calibrant demo`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calibrant.cli.backtest import show_backtest
from calibrant.cli.command import opened_database
from calibrant.cli.console import heading, progress_bar, say, tell
from calibrant.cli.serve import Port

if TYPE_CHECKING:
    from calibrant.storage.database import Database

commands = typer.Typer()

_FLIGHT = (
    '{"model": "flights", "id": "my-flight", "features": {"carrier": "EV", "origin": "EWR", "dest": "ATL", '
    '"distance": 746, "hour": 18, "weekday": "Friday"}}'
)
_OUTCOME = '{"model": "flights", "id": "my-flight", "label": false}'


@commands.command()
def demo(
    port: Port = 8000,
    database: Annotated[Path, typer.Option(help="The demo's own SQLite file.")] = Path("calibrant-demo.db"),
    serve: Annotated[bool, typer.Option(help="Keep serving afterwards.")] = True,
) -> None:
    """Train on real flights, replay eight months, see the drift and its repair, and keep serving."""
    from calibrant.api.server import check_address, run_server
    from calibrant.operations.demo import clear_earlier_run

    # A real deployment's database, key and pager must have no part in this.
    for name in [name for name in os.environ if name.upper().startswith("CALIBRANT_")]:
        del os.environ[name]
    os.environ["CALIBRANT_DATABASE_URL"] = url = f"sqlite:///{database}"
    if serve:
        check_address("127.0.0.1", port)
    with opened_database() as opened:
        clear_earlier_run(opened)
        _show_flights(opened)
        _show_steady(opened)
        _show_repair(opened)
    heading("To run calibrant commands on the demo's models, first:")
    say(f"export CALIBRANT_DATABASE_URL={shlex.quote(url)}")
    if serve:
        _show_next_steps(f"http://127.0.0.1:{port}")
        run_server("127.0.0.1", port, workers=1)


def _show_flights(database: "Database") -> None:
    from calibrant.operations.demo import replay_flights, split_at_may, train_flights
    from calibrant.operations.tracking.backtest import backtest_model

    say("flights: will a flight from New York arrive 3 hours late? Real data from 2013.", style="bold")
    to_fit, to_replay, shift = split_at_may()
    with progress_bar() as progress:
        fit = train_flights(database, to_fit, progress)
    tell(
        f"Trained on {len(to_fit):,} flights of January to April; held-out AUC {fit.metrics.roc_auc:.2f}. "
        f"Replaying {len(to_replay):,} more, with their dates moved up to end today:"
    )
    say()
    say(f"{'End of':<10} {'Predicted':>9} {'Observed':>9} {'Evidence':>9}  Health")
    for name, predicted, observed, health in replay_flights(database, to_replay, shift):
        status = health.status + (", recovering" if health.drift.recovering else "")
        say(f"{name:<10} {predicted:>9.2%} {observed:>9.2%} {health.drift.evidence:>9.1f}  {status}")
    say()
    tell(f"Evidence of {health.drift.alarm_at:g} raises the alarm. Today: {health.summary}")
    tell(backtest_model(database, "flights").summary)


def _show_steady(database: "Database") -> None:
    from calibrant.operations.demo import STEADY_DAYS, build_steady

    heading(f"steady: SYNTHETIC scores from a model that runs elsewhere, over {STEADY_DAYS} days.")
    health = build_steady(database)
    tell(f"{health.status}: {health.summary}")


def _show_repair(database: "Database") -> None:
    from calibrant.operations.demo import SHIFTED, SHIFTED_DAYS, build_shifted, repair_shifted
    from calibrant.operations.tracking.backtest import backtest_model

    heading(f"{SHIFTED}: SYNTHETIC too, but the true odds doubled {SHIFTED_DAYS} days ago.")
    health = build_shifted(database)
    tell(f"{health.status}: {health.summary}")
    heading(f"Would tracking have helped? calibrant backtest --model {SHIFTED}")
    show_backtest(backtest_model(database, SHIFTED))
    tell(f"Repair: calibrant policy {SHIFTED} --auto-recalibrate", style="bold")
    health, orders, observed, before, after = repair_shifted(database)
    assert health.tracking is not None
    tell(f"Version {health.version} is active. {health.tracking.summary}")
    tell(
        f"Of {orders:,} new orders, {observed:.1%} are returned. It predicts {after:.1%}, where version 1 "
        f"predicts {before:.1%}."
    )


def _show_next_steps(address: str) -> None:
    heading(f"Dashboard: {address}/   API reference: {address}/docs")
    say("Ctrl-C stops the server. In another terminal, try:")
    for line in curl_lines(address):
        say(line)
    say()


def curl_lines(address: str) -> list[str]:
    return [
        f"curl -s {address}/predict -H 'Content-Type: application/json' -d '{_FLIGHT}'",
        f"curl -s {address}/outcomes -H 'Content-Type: application/json' -d '{_OUTCOME}'",
        f"curl -s '{address}/calibration/health?model=flights'",
    ]
