"""The report that `calibrant.check` returns."""

from calibrant.schemas.check import CheckReport


class Report(CheckReport):
    """Has the fields of `calibrant check --json`."""

    @classmethod
    def of(cls, report: CheckReport) -> "Report":
        return cls(**dict(report))
