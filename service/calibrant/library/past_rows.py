"""The rows of a file or a frame as a backtest's cases. The library and the command share it."""

from dataclasses import dataclass

import narwhals as nw
import numpy as np
import pyarrow as pa

from calibrant.analysis.tracking.backtest import Decisions, backtest, check_size
from calibrant.analysis.tracking.replay import NEVER, PastCases, Start
from calibrant.datasets.labelled import NO_SCORE, none_left
from calibrant.domain.arrays import Floats, Ints
from calibrant.domain.tally import State
from calibrant.domain.threshold import ThresholdRule
from calibrant.errors import InvalidInput
from calibrant.library import reduction
from calibrant.library.audit import Rows
from calibrant.schemas.tracking import BacktestSummary


@dataclass(frozen=True)
class ServedRows:
    """Each array has an element for every row, in the order given. A row without a score has NaN."""

    summary: BacktestSummary
    times: Ints
    scores: Floats
    labels: Floats  # 1, 0 or NaN
    probability: Floats
    flagged: Floats  # 1, 0, or NaN without a threshold rule


def decisions_by(rule: ThresholdRule) -> Decisions | None:
    """A backtest needs no rule, and then reports no costs or flags."""
    if rule == ThresholdRule():
        return None
    rule.check()
    return Decisions(rule)


def backtest_rows(rows: Rows, label_delay: int, decisions: Decisions | None) -> ServedRows:
    if "score" not in rows.columns:
        raise InvalidInput(
            "A backtest takes one column of scores. Give one class's, and name it with `positive`."
        )
    reduction.daily_sums(rows.parts(), rows.columns)  # it refuses bad scores and times where the rows lie
    check_size(sum(reduction.collect(part.select(nw.len()))[0][0].as_py() for part in rows.parts()))
    table = pa.concat_tables(
        reduction.collect(part.select("score", "label", "time")) for part in rows.parts()
    )
    scores, labels = (table[name].cast(pa.float64()).to_numpy() for name in ("score", "label"))
    times = table["time"].fill_null(0).to_numpy()
    scored = np.flatnonzero(~np.isnan(scores))
    if not len(scored):
        raise none_left(NO_SCORE)
    order = scored[times[scored].argsort(kind="stable")]
    state = np.select([labels[order] == 1, labels[order] == 0], [State.POSITIVE, State.NEGATIVE], 0)
    known_at = np.where(state == State.UNLABELLED, NEVER, times[order] + label_delay)
    cases = PastCases(times[order], scores[order], state, known_at, np.zeros(len(order), np.bool_))
    result = backtest(cases, Start(), decisions, label_delay)
    probability, flagged = np.full((2, len(scores)), np.nan)
    probability[order] = result.tracking.probability
    if result.tracking.flagged is not None:
        flagged[order] = result.tracking.flagged
    return ServedRows(result.summary, times, scores, labels, probability, flagged)
