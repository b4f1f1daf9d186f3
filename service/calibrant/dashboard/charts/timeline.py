"""Charts over prediction time, all on the same axis, and the one table of their figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from calibrant.dashboard import formats
from calibrant.dashboard.charts.axes import linear_axis, log_axis, plain_percent, probability_axis, time_axis
from calibrant.dashboard.charts.figure import (
    Band,
    Chart,
    Key,
    Panel,
    Point,
    Rule,
    Series,
    Table,
    heights,
    table_of,
)
from calibrant.schemas.history import DriftEpisode, Period, VersionChange

_OBSERVED = Key("Observed", "observed")
_PREDICTED = Key("Predicted", "predicted", "dash")
_FITTED = Key("Fitted", "fitted", "dot")
_ECE = Key("ECE", "observed")
_FLOOR = Key("Noise floor", "fitted", "area")
_EVIDENCE = Key("Evidence", "observed")
_COVERAGE = Key("Labelled", "observed")
_RAISED = Key("Alarm raised", "alarm", "diamond")
_EPISODE = Key("Drift episode", "alarm", "area")
_NEW_VERSION = Key("Version change", "muted", "dot")
_IMMATURE = Key("Too young to count", "fitted", "area")

_FIGURES: dict[Key, tuple[Callable[[Period], float | None], Callable[[float], str]]] = {
    _OBSERVED: (lambda period: period.base_rate.observed, formats.percent),
    _PREDICTED: (lambda period: period.base_rate.predicted, formats.percent),
    _FITTED: (lambda period: period.base_rate.fitted, formats.percent),
    _ECE: (lambda period: period.ece, formats.number),
    _FLOOR: (lambda period: period.ece_noise_floor, formats.number),
    _EVIDENCE: (lambda period: period.evidence, formats.evidence),
    _COVERAGE: (lambda period: period.coverage, formats.percent),
}

_LEAST_EVIDENCE = 0.01  # anything less means the same, and would flatten the part near the alarm line
_LABEL_GAP = 0.11  # of the axis: version labels any closer would overlap on a phone


@dataclass(frozen=True)
class Timeline:
    """Each method returns a chart, or None if it would be empty."""

    periods: Sequence[Period]
    episodes: Sequence[DriftEpisode]
    version_changes: Sequence[VersionChange] = ()

    def rates(self, *, fitted: bool = True) -> Chart | None:
        """Pass `fitted=False` if the labels are no fair sample, since the fitted rate is all traffic's."""
        lines = [self._series(key) for key in (_OBSERVED, _PREDICTED, *[_FITTED] * fitted)]
        if not heights(lines):
            return None
        return self._chart(Panel(linear_axis("", heights(lines), plain_percent), lines))

    def ece(self) -> Chart | None:
        lines = [self._series(_ECE), self._series(_FLOOR)]
        return self._chart(Panel(linear_axis("", heights(lines)), lines)) if lines[0].points else None

    def evidence(self, alarm_at: float, *, height: int = 190) -> Chart | None:
        """An episode is shaded from its likeliest beginning, which is the start that every list gives."""
        points = [each._replace(y=max(each.y, _LEAST_EVIDENCE)) for each in self._series(_EVIDENCE).points]
        if not points:
            return None
        line = Series(_EVIDENCE, points)
        alarms = [
            Point(each.raised_at.timestamp(), alarm_at, f"Alarm raised on {formats.day(each.raised_at)}")
            for each in self.episodes
            if self._start <= each.raised_at <= self._end
        ]
        bands = [
            Band(_EPISODE, each.since.timestamp(), (each.ended_at or self._end).timestamp())
            for each in self.episodes
            if each.since <= self._end and (each.ended_at or self._end) > self._start
        ]
        alarm = Rule(Key(f"Alarm at {formats.brief(alarm_at)}", "alarm", "dash"), y=alarm_at)
        y = log_axis("Evidence", [_LEAST_EVIDENCE, alarm_at, *heights([line])])
        rules = [alarm, *self._version_rules()]
        return self._chart(Panel(y, [Series(_RAISED, alarms), line], rules, bands, height))

    def coverage(self) -> Chart | None:
        line = self._series(_COVERAGE)
        if not line.points:
            return None
        young = [period.since.timestamp() for period in self.periods if period.counts.immature]
        bands = [Band(_IMMATURE, young[0], self._end.timestamp())] if young else []
        return self._chart(Panel(probability_axis(""), [line], bands=bands))

    def table(self) -> Table:
        """Newest first."""
        rows = [
            [
                formats.span(period.since, period.until),
                ", ".join(map(str, period.versions)),
                formats.count(period.counts.predictions),
                *(
                    "" if (value := read(period)) is None else write(value)
                    for read, write in _FIGURES.values()
                ),
            ]
            for period in reversed(self.periods)
        ]
        return table_of(["Period", "Version", "Cases", *(key.label for key in _FIGURES)], rows)

    @property
    def _start(self) -> datetime:
        return self.periods[0].since

    @property
    def _end(self) -> datetime:
        return self.periods[-1].until

    def _chart(self, panel: Panel) -> Chart:
        return Chart(time_axis(self._start, self._end), [panel])

    def _series(self, key: Key) -> Series:
        read, write = _FIGURES[key]
        points = [
            Point(
                (period.since.timestamp() + period.until.timestamp()) / 2,
                value,
                f"{formats.span(period.since, period.until)}\n{key.label} {write(value)}",
            )
            for period in self.periods
            if (value := read(period)) is not None
        ]
        return Series(key, points)

    def _version_rules(self) -> list[Rule]:
        """Where changes crowd together, the newer one gets the label."""
        rules, labelled = [], None
        for change in reversed(self.version_changes):
            if self._start < change.at < self._end:
                fits = labelled is None or labelled - change.at >= _LABEL_GAP * (self._end - self._start)
                labelled = change.at if fits else labelled
                rules.append(Rule(_NEW_VERSION, x=change.at.timestamp(), label=f"v{change.version}" * fits))
        return rules
