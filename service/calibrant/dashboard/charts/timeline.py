"""Charts over prediction time, all on the same axis."""

import html
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from calibrant.dashboard import formats
from calibrant.dashboard.charts.figure import Chart, Json, Key, axis, paint, series, stroke, vertical_line
from calibrant.schemas.history import DriftEpisode, Period, VersionChange

_OBSERVED = Key("Observed", "observed")
_PREDICTED = Key("Predicted", "predicted", "dash")
_FITTED = Key("Fitted", "fitted", "dot")
_ECE = Key("ECE", "observed")
_FLOOR = Key("Noise floor", "band", "area")
_EVIDENCE = Key("Evidence", "observed")
_ALARM = Key("Alarm line", "alarm", "dash")
_EPISODE = Key("Drift episode", "episode", "area")
_NEW_VERSION = Key("Version change", "muted", "dot")
_COVERAGE = Key("Labelled", "observed")
_IMMATURE = Key("Too young to count", "band", "area")

_LEAST_EVIDENCE = 0.01  # anything less means the same, and would flatten the part near the alarm line
_LABEL_GAP = 0.09  # of the axis: version labels any closer would overlap on a phone


def _stamp(moment: datetime) -> str:
    """Writes a time in UTC with no offset, since Plotly has no time zones."""
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


@dataclass(frozen=True)
class Timeline:
    """Each method returns a chart, or None if it would be empty."""

    periods: Sequence[Period]
    episodes: Sequence[DriftEpisode]
    version_changes: Sequence[VersionChange] = ()

    def rates(self, *, fitted: bool = True) -> Chart | None:
        """Pass `fitted=False` if the labels are no fair sample, since the fitted rate is all traffic's."""
        lines: dict[Key, Callable[[Period], float | None]] = {
            _FITTED: lambda period: period.base_rate.fitted if fitted else None,
            _OBSERVED: lambda period: period.base_rate.observed,
            _PREDICTED: lambda period: period.base_rate.predicted,
        }
        data = {
            key: self._series(key, read, formats.percent) for key, read in lines.items() if self._has(read)
        }
        if not data:
            return None
        keys = [key for key in (_OBSERVED, _PREDICTED, _FITTED) if key in data]
        return Chart(keys, list(data.values()), self._layout(axis(rangemode="tozero", tickformat="~%")))

    def ece(self) -> Chart | None:
        if not self._has(lambda period: period.ece):
            return None
        floor = self._series(_FLOOR, lambda period: period.ece_noise_floor, formats.number)
        floor |= {"fill": "tozeroy", "fillcolor": paint("band"), "line": {"width": 0}}
        ece = self._series(_ECE, lambda period: period.ece, formats.number)
        return Chart([_ECE, _FLOOR], [floor, ece], self._layout(axis(rangemode="tozero", tickformat="~f")))

    def evidence(self, alarm_at: float) -> Chart | None:
        if not self._has(lambda period: period.evidence):
            return None
        line = self._series(_EVIDENCE, lambda period: period.evidence, formats.evidence, cliponaxis=False)
        line["y"] = [max(value, _LEAST_EVIDENCE) for value in line["y"]]
        limits = [math.log10(_LEAST_EVIDENCE) - 0.15, math.log10(max(alarm_at, *line["y"])) + 0.4]
        layout = self._layout(axis(type="log", range=limits, dtick=1, tickformat=",~f"))
        changes = [each for each in self.version_changes if self._start < each.at < self._end]
        bands = [
            self._band(each.raised_at, each.ended_at or self._end, _EPISODE)
            for each in self.episodes
            if each.raised_at <= self._end and (each.ended_at or self._end) > self._start
        ]
        alarm = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": alarm_at, "y1": alarm_at}
        layout["shapes"] = [
            *bands,
            alarm | {"line": stroke(_ALARM, 1.5)},
            *(vertical_line(_stamp(each.at), _NEW_VERSION) for each in changes),
        ]
        layout["annotations"] = self._version_labels(changes)
        keys = [_EVIDENCE, _ALARM._replace(label=f"Alarm at {formats.brief(alarm_at)}")]
        return Chart(keys + [_EPISODE] * bool(bands) + [_NEW_VERSION] * bool(changes), [line], layout)

    def coverage(self) -> Chart | None:
        if not self._has(lambda period: period.coverage):
            return None
        line = self._series(_COVERAGE, lambda period: period.coverage, formats.percent)
        layout = self._layout(axis(range=[-0.03, 1.05], dtick=0.25, tickformat=".0%"))
        young = [period.since for period in self.periods if period.counts.immature]
        layout["shapes"] = [self._band(young[0], self._end, _IMMATURE)] if young else []
        return Chart([_COVERAGE] + [_IMMATURE] * bool(young), [line], layout)

    @property
    def _start(self) -> datetime:
        return self.periods[0].since

    @property
    def _end(self) -> datetime:
        return self.periods[-1].until

    def _has(self, read: Callable[[Period], float | None]) -> bool:
        return any(read(period) is not None for period in self.periods)

    def _series(
        self, key: Key, read: Callable[[Period], float | None], write: Callable[[float], str], **more: object
    ) -> Json:
        known = [(period, value) for period in self.periods if (value := read(period)) is not None]
        return series(
            key,
            [_stamp(period.since + (period.until - period.since) / 2) for period, _ in known],
            [value for _, value in known],
            [
                f"{formats.span(period.since, period.until)}<br>{key.label} {html.escape(write(value))}"
                for period, value in known
            ],
            **more,
        )

    def _layout(self, y_axis: Json) -> Json:
        ends = [_stamp(self._start), _stamp(self._end)]
        x_axis = axis(type="date", range=ends, showgrid=False, showline=True, tickangle=0)
        return {"xaxis": x_axis, "yaxis": y_axis | {"nticks": 6}}

    def _band(self, since: datetime, until: datetime, key: Key) -> Json:
        return {
            "type": "rect",
            "layer": "below",
            "x0": _stamp(max(since, self._start)),
            "x1": _stamp(min(until, self._end)),
            "yref": "paper",
            "y0": 0,
            "y1": 1,
            "fillcolor": paint(key.colour),
            "line": {"width": 0},
        }

    def _version_labels(self, changes: Sequence[VersionChange]) -> list[Json]:
        """Where changes crowd together, the newer one gets the label."""
        labelled: list[VersionChange] = []
        for change in reversed(changes):
            if not labelled or labelled[-1].at - change.at >= _LABEL_GAP * (self._end - self._start):
                labelled.append(change)
        above = {"yref": "paper", "y": 1, "yanchor": "bottom", "showarrow": False, "borderpad": 0}
        return [{"x": _stamp(each.at), "text": f"v{each.version}", **above} for each in labelled]
