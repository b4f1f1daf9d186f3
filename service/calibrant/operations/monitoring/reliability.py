"""Reading the reliability curve and the metrics of a window."""

from dataclasses import replace

from calibrant.analysis.health.assessment import assess_model
from calibrant.analysis.reliability import report_reliability
from calibrant.analysis.windows import Sums
from calibrant.domain.cells import BIN_OF_CELL, ECE_BINS
from calibrant.domain.times import DAY
from calibrant.operations.monitoring.decisions import read_decided, read_stakes
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.monitoring.windows import find_window, labelled_in, read_sums
from calibrant.schemas.reliability import MAX_RANKED_ROWS, Reliability, ReliabilityQuery
from calibrant.stats.bins import Bins, quantile_bins, uniform_bins
from calibrant.stats.metrics import cell_bins
from calibrant.storage import labelled
from calibrant.storage.database import Connection, Database


def read_reliability(database: Database, query: ReliabilityQuery) -> Reliability:
    with open_snapshot(database, query) as (connection, snapshot):
        versions = assess_model(snapshot).versions if query.pooled else snapshot.own
        window = find_window(connection, snapshot, versions, query)
        sums, rows = read_sums(connection, window), labelled_in(window)
        if (end := snapshot.lineage.served_until(versions)) + DAY <= window.until:
            # Or a retired version's rows would be sought among all the later ones.
            rows = labelled_in(replace(window, selection=replace(window.selection, until=end)))
        rows = replace(rows, shares=sums.side_weights)
        bins = _bins(connection, rows, sums, query)
        newest = labelled.read_newest(connection, rows, min(sums.counts().labelled, MAX_RANKED_ROWS))
        decided = read_decided(connection, snapshot, window, sums)
        stakes = read_stakes(connection, snapshot, window, sums)
    return report_reliability(snapshot, window, sums, decided, stakes, bins, newest)


def _bins(connection: Connection, rows: labelled.Labelled, sums: Sums, query: ReliabilityQuery) -> Bins:
    cells = cell_bins(sums.judged)
    if query.strategy == "adaptive":
        return cells.balanced(query.bins)
    if query.strategy == "quantile":
        count = labelled.count(connection, rows) if min(rows.shares) < 1 else round(cells.count.sum())
        return quantile_bins(labelled.scan(connection, rows, ascending=True), count, query.bins)
    if ECE_BINS % query.bins == 0:
        return cells.merged(BIN_OF_CELL // (ECE_BINS // query.bins))
    return uniform_bins(labelled.scan(connection, rows), query.bins)
