"""Gathering the validation report of a model and a period."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np

from calibrant.analysis import figures
from calibrant.analysis.health.lineage import Versions
from calibrant.analysis.health.snapshot import Snapshot
from calibrant.analysis.validation import governance, performance, stability
from calibrant.analysis.validation.conclusion import Gaps, conclude, findings, not_checked
from calibrant.analysis.windows import Sums, Window, earlier
from calibrant.domain import times
from calibrant.domain.arrays import Floats
from calibrant.domain.estimator import Unloadable
from calibrant.domain.times import DAY, floor_to, to_datetime, to_micros
from calibrant.domain.version import Version
from calibrant.errors import refusal
from calibrant.operations.monitoring.classes import read_class_metrics
from calibrant.operations.monitoring.health import read_health
from calibrant.operations.monitoring.reports import read_history, read_segments
from calibrant.operations.monitoring.snapshot import open_snapshot
from calibrant.operations.monitoring.windows import find_window, labelled_in, read_sums
from calibrant.operations.registry.audit import read_trail
from calibrant.schemas.health import HealthQuery, ModelHealth, Segments, Verdict
from calibrant.schemas.history import History, HistoryQuery
from calibrant.schemas.models import AuditEvent
from calibrant.schemas.reliability import MAX_RANKED_ROWS, BaseRate
from calibrant.schemas.validation import (
    MAX_ROWS_READ,
    RankingRow,
    SegmentRow,
    ServedVersion,
    Tested,
    Validation,
    ValidationQuery,
)
from calibrant.schemas.windows import WindowQuery
from calibrant.schemas.withheld import has_one_class
from calibrant.stats.metrics import cell_bins
from calibrant.storage import labelled, registry, sampling, tagged_cases, version_history, windows
from calibrant.storage.database import Connection, Database
from calibrant.values.subject import quoted

_MOST_PERIODS = 60


def read_validation(database: Database, query: ValidationQuery) -> Validation:
    """The period's figures come from one transaction. The verdicts are read as their own routes read them."""
    edges = performance.read_edges(query.grades)
    asked = query.model_dump(include=set(WindowQuery.model_fields), by_alias=False)
    subject = {name: asked[name] for name in ("model", "version", "segment", "class_name")}
    with open_snapshot(database, query, retired=True) as (connection, snapshot):
        since, until = _Period.find(connection, snapshot, query).ends
    _check_baseline(query, since)
    end = to_datetime(until) if until < snapshot.now else query.as_of
    health = read_health(database, HealthQuery(**subject | {"model": snapshot.model.name}, as_of=end)).models[
        0
    ]
    now = end and read_health(database, HealthQuery(**subject | {"model": snapshot.model.name})).models[0]
    segments = None if query.class_name else read_segments(database, WindowQuery(**subject, as_of=end))
    days = (min(until, snapshot.now) - max(since, _first_day(snapshot))) / DAY
    interval = "1d" if days <= _MOST_PERIODS else f"{-(-days // (7 * _MOST_PERIODS)):.0f}w"
    history = read_history(database, HistoryQuery(**asked, interval=interval))
    with open_snapshot(database, query, retired=True) as (connection, snapshot):
        period = _Period.find(connection, snapshot, query)
        report = _report(period, query, edges, health, history, segments)
    report.health_now = _verdict(now) if now else None
    report.conclusion, report.findings = conclude(report), list(findings(report, snapshot.policy.tolerance))
    return report


def _first_day(snapshot: Snapshot) -> int:
    return min((first for first, _ in snapshot.lineage.served.values()), default=snapshot.today)


def _check_baseline(query: ValidationQuery, since: int) -> None:
    if query.baseline_since is None and query.baseline_until is not None:
        raise refusal("baseline_since", "Give `baseline_since` with `baseline_until`.")
    if query.baseline_since and query.baseline_since >= (query.baseline_until or to_datetime(since)):
        limit = "`baseline_until`" if query.baseline_until else "the period, unless `baseline_until` is given"
        raise refusal("baseline_since", f"`baseline_since` must be earlier than {limit}.")


def _verdict(health: ModelHealth) -> Verdict:
    return Verdict(**{name: getattr(health, name) for name in Verdict.model_fields})


@dataclass(frozen=True)
class _Period:
    """The predictions of some versions in a window, each figure of which is read at most once."""

    connection: Connection
    snapshot: Snapshot
    window: Window

    @classmethod
    def find(cls, connection: Connection, snapshot: Snapshot, query: WindowQuery) -> "_Period":
        served = () if snapshot.is_pinned else tuple(sorted(snapshot.lineage.served))
        return cls(connection, snapshot, find_window(connection, snapshot, served or snapshot.own, query))

    @cached_property
    def ends(self) -> tuple[int, int]:
        since, until = self.window.selection.since, self.window.until
        since = min(_first_day(self.snapshot), until - DAY) if since is None else since
        return since, max(since, until)

    @cached_property
    def sums(self) -> Sums:
        return read_sums(self.connection, self.window)

    @cached_property
    def days_served(self) -> dict[int, tuple[int, int]]:
        """Holds the versions with predictions in the window, each from its first day to its last."""
        selection = self.window.selection
        found: dict[int, tuple[int, int]] = {}
        days = selection.during(floor_to(self.ends[0], DAY), selection.until)
        for number, (first, end) in version_history.days_served(self.connection, days).items():
            known = found.get(abs(number), (first, end))
            found[abs(number)] = min(first, known[0]), max(end, known[1])
        return dict(sorted(found.items()))

    def of(self, versions: Versions) -> "_Period":
        """Keeps to the days on which they served, or their rows would be sought among all the others."""
        selection = self.window.selection
        firsts, ends = zip(*(self.days_served[number] for number in versions), strict=True)
        own = replace(
            selection,
            versions=self.snapshot.lineage.stored_as(versions),
            since=max(self.ends[0], min(firsts)),
            until=earlier(selection.until, max(ends)),
        )
        return replace(self, window=replace(self.window, selection=own))

    @cached_property
    def removed(self) -> int:
        """Holds how many of the predictions are left only in the rollups."""
        selection, removed_until = self.window.selection, self.snapshot.model.removed_until
        if removed_until is None or self.ends[0] >= removed_until:
            return 0
        old = self.window.during(selection.since, earlier(selection.until, removed_until))
        stored = sampling.count_cases(self.connection, old.selection)
        return read_sums(self.connection, old).counts().predictions - stored

    @cached_property
    def rows(self) -> performance.Rows | None:
        """Holds None if some are gone, or if there are too many."""
        if self.removed or (count := self.sums.counts().labelled) > MAX_ROWS_READ:
            return None
        return self.newest(count)

    def newest(self, count: int) -> performance.Rows:
        return labelled.read_newest(self.connection, self._labelled, count)

    def rank(self, name: str, *, has_room: bool = True) -> RankingRow:
        if self.removed:
            return performance.rank_by_cell(name, self.sums)
        if has_room and self.rows is not None:
            return performance.rank(name, self.rows)
        return performance.rank_in_slices(name, labelled.scan(self.connection, self._labelled))

    @property
    def _labelled(self) -> labelled.Labelled:
        return replace(labelled_in(self.window), shares=self.sums.side_weights)


def _report(
    period: _Period,
    query: ValidationQuery,
    edges: Floats | None,
    health: ModelHealth,
    history: History,
    segments: Segments | None,
) -> Validation:
    connection, snapshot, window, sums = period.connection, period.snapshot, period.window, period.sums
    since, until = map(to_datetime, period.ends)
    counts, rates = sums.counts(), sums.base_rate(snapshot.reference_of(snapshot.segment).base_rate)
    is_withheld = has_one_class(counts, window.provisional, health.reasons)
    is_testable = bool(counts.labelled) and not is_withheld
    trail = governance.without_step_promotions(read_trail(connection, snapshot.model))
    groups = governance.group_versions(snapshot.lineage, list(period.days_served))
    groups = {group: numbers for group, numbers in groups.items() if period.of(numbers).sums.values.any()}
    served = tuple(sorted(number for numbers in groups.values() for number in numbers))
    fits = _group_by_fit(snapshot, served)
    fitted = dict(_read_fitted(period, fits))
    grades, grading = performance.cut_grades(sums, period.rows, edges) if is_testable else (None, "")
    comparisons = [*_against_fits(period, fits, fitted), *_against_earlier(period, query)]
    of_classes = None if is_withheld else read_class_metrics(connection, snapshot, window, sums, curve=False)
    tags = tagged_cases.count_recent_tags(connection, snapshot.model.id)
    gaps = Gaps(
        is_withheld=is_withheld,
        removed=period.removed,
        unmonitored=sorted({tag.partition("=")[0] for tag in tags if tag not in snapshot.segments}),
        unknown_labels=of_classes.unknown if of_classes else 0,
        in_sample=[number for number, each in fitted.items() if _overlaps_fit(period.of(fits[number]), each)],
    )
    two_classes = f"the class {quoted(snapshot.model.classes.positive)}"
    return Validation(
        model=snapshot.model.name,
        version=health.version,
        segment=snapshot.tag,
        class_name=snapshot.class_name,
        since=since,
        until=until,
        provisional=window.provisional,
        made_at=to_datetime(times.now()),
        positive=snapshot.subject.positives if snapshot.subject.many else f"cases of {two_classes}",
        conclusion="",
        findings=[],
        health=_verdict(health),
        health_now=None,
        counts=counts,
        base_rate=BaseRate(fitted=rates.fitted) if is_withheld else rates,
        metrics=figures.calibration_metrics(None if is_withheld else sums.quality),
        versions=[_served_version(period, *each, trail, is_withheld) for each in groups.items()],
        changes=governance.changes_of(trail, served, since, until),
        ranking=list(_rankings(period, fits)) if is_testable else [],
        grading=grading,
        grades=performance.grade_rows(grades) if grades else [],
        overall=performance.tested_together([performance.as_one(grades)])[0] if grades else Tested(),
        stability=[each.row() for each in comparisons],
        stability_bands=[band for each in comparisons for band in each.bands()],
        segments=_segment_rows(period, segments, is_testable) if segments and counts.predictions else [],
        classes=of_classes.by_class if of_classes else [],
        episodes=[governance.episode_row(each, trail, snapshot) for each in history.episodes],
        history=history.model_copy(update={"periods": []}) if is_withheld else history,
        not_checked=list(not_checked(window, sums, health, gaps)),
    )


def _group_by_fit(snapshot: Snapshot, served: Versions) -> dict[int, Versions]:
    """Returns the versions by the one that was fitted, from which they differ in threshold or by tracking."""
    sources = {number: snapshot.lineage.summaries[number].probabilities_of for number in served}
    return {fit: tuple(each for each in served if sources[each] == fit) for fit in sources.values()}


def _read_fitted(period: _Period, fits: dict[int, Versions]) -> Iterator[tuple[int, Version]]:
    for number in fits:
        try:
            yield number, registry.get_version(period.connection, period.snapshot.model.id, number)
        except Unloadable:  # its cases can still be judged
            continue


def _overlaps_fit(period: _Period, version: Version) -> bool:
    oldest = windows.oldest_prediction(period.connection, period.window.selection)
    return oldest is not None and version.fit_rows.until is not None and oldest < version.fit_rows.until


def _served_version(
    period: _Period,
    group: governance.VersionGroup,
    numbers: Versions,
    trail: list[AuditEvent],
    is_withheld: bool,
) -> ServedVersion:
    own = period.of(numbers)
    counts, rates = own.sums.counts(), own.sums.base_rate(None)
    return ServedVersion(
        version=group.version,
        tracking_steps=len(numbers) if group.is_tracked else 0,
        origin=period.snapshot.lineage.summaries[numbers[0]].origin,
        first_day=to_datetime(floor_to(own.ends[0], DAY)),
        last_day=to_datetime(floor_to(own.ends[1] - 1, DAY)),
        predictions=counts.predictions,
        labelled=counts.labelled,
        predicted_rate=None if is_withheld else rates.predicted,
        observed_rate=None if is_withheld else rates.observed,
        **governance.approval_of(group, trail, to_datetime(period.ends[1])),
    )


def _rankings(period: _Period, fits: dict[int, Versions]) -> Iterator[RankingRow]:
    yield from performance.ranking_rows(
        period.rank("All labelled cases"), period.sums, period.newest(MAX_RANKED_ROWS)
    )
    for number, versions in fits.items():
        if len(fits) > 1:
            has_room = period.sums.counts().labelled <= MAX_ROWS_READ
            yield period.of(versions).rank(_name(number, versions), has_room=has_room)
        fit = period.snapshot.fits.get(number)
        if fit and fit.ranking and period.snapshot.segment is None:
            name, auc = f"Version {number}, held out from its fit", fit.ranking.auc
            yield RankingRow(cases=name, labelled=round(sum(fit.ranking.classes)), auc=auc, gini=2 * auc - 1)


def _name(fitted: int, versions: Versions) -> str:
    return f"Version {versions[0]}" if len(versions) == 1 else f"{len(versions)} versions from fit {fitted}"


def _against_fits(
    period: _Period, fits: dict[int, Versions], fitted: dict[int, Version]
) -> Iterator[stability.Comparison]:
    """A fit's rows are kept as quantiles of all traffic, which are no baseline for a segment or a class."""
    snapshot = period.snapshot
    share = MAX_ROWS_READ / max(period.sums.counts().predictions - period.removed, 1)
    for number, version in fitted.items():
        if snapshot.segment or not (evaluation := version.run_metrics()) or not evaluation.sweep:
            continue
        edges, shares = stability.fitted_deciles(evaluation.sweep)
        counts = np.zeros(len(shares))
        for each in filter(snapshot.fits.get, fits[number]):
            # Tracking moves the edges with the probabilities, so its steps are no shift.
            correction, inner = snapshot.fits[each].calibrator.correction, edges[1:-1]
            own = period.of((each,)).window.selection
            for chunk in sampling.sample_probabilities(period.connection, own, share):
                counts += stability.count_in_bands(correction(inner) if correction else inner, chunk)
        if counts.any() and len(counts) > 1:
            name, baseline = _name(number, fits[number]), f"the fit rows of version {number}"
            yield stability.Comparison(name, baseline, edges, shares * evaluation.data.rows, counts)


def _against_earlier(period: _Period, query: ValidationQuery) -> Iterator[stability.Comparison]:
    start, end = period.ends
    since = to_micros(query.baseline_since) if query.baseline_since else max(2 * start - end, 0)
    until = to_micros(query.baseline_until) if query.baseline_until else start
    sums = read_sums(period.connection, period.window.during(since, until))
    if query.baseline_since and not sums.values.any():
        raise refusal("baseline_since", "The baseline has no predictions. Choose another `baseline_since`.")
    last = to_datetime(until) - timedelta(microseconds=1)
    name = f"the predictions of {to_datetime(since):%Y-%m-%d} to {last:%Y-%m-%d}"
    if found := stability.against_period(name, sums, period.sums):
        yield found


def _segment_rows(period: _Period, judged: Segments, is_testable: bool) -> list[SegmentRow]:
    window, numbers = period.window.in_whole_days(), period.snapshot.segments
    found = []
    for each in (each for each in judged.segments if each.segment in numbers):
        selection = replace(window.selection, segment=numbers[each.segment])
        sums = read_sums(period.connection, replace(window, selection=selection))
        if predictions := sums.counts().predictions:
            found.append((each, predictions, performance.as_one(cell_bins(sums.judged))))
    tests = performance.tested_together([labels for *_, labels in found])
    return [
        SegmentRow(
            segment=each.segment,
            status=each.status,
            predictions=predictions,
            **dict(tested if is_testable else Tested()),
        )
        for (each, predictions, _), tested in zip(found, tests, strict=True)
    ]
