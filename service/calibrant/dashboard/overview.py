"""The overview of all models: those that need attention first, with counts, a filter and a search."""

from collections import Counter
from typing import NamedTuple

from calibrant.dashboard.address import Address
from calibrant.dashboard.rendering import render_served
from calibrant.dashboard.withheld import withhold_health
from calibrant.schemas.dashboard import Overview
from calibrant.schemas.health import STATUSES, ModelHealth, Status, is_at_least


class _Row(NamedTuple):
    name: str
    status: Status
    health: ModelHealth | None  # None if the active version cannot be read

    @property
    def needs_attention(self) -> bool:
        return is_at_least(self.status, "warning")

    @property
    def rank(self) -> tuple[int, float, str]:
        """Evidence orders only the models in drift. Among the rest it is mostly noise."""
        evidence = self.health.drift.evidence if self.health and self.status == "drift" else 0
        return STATUSES.index(self.status), -evidence, self.name.casefold()


def render_overview(overview: Overview, address: Address, *, port: int = 0, signed_in: bool = False) -> str:
    """`port` is the server's own, which the demo that an empty page suggests must not take."""
    rows = [_Row(each.model, each.status, withhold_health(each)) for each in overview.models]
    rows += [_Row(name, "warning", None) for name in overview.unreadable]
    words = address.search.casefold().split()
    found = [row for row in rows if all(word in row.name.casefold() for word in words)]
    counts: Counter[str] = Counter(row.status for row in found)
    counts.update({"": len(found), "attention": sum(row.needs_attention for row in found)})
    shown = [
        row
        for row in sorted(found, key=lambda row: row.rank)
        if address.status in ("", row.status) or (address.status == "attention" and row.needs_attention)
    ]
    return render_served(
        "overview.html",
        overview=overview,
        address=address,
        rows=rows,
        shown=shown,
        counts=counts,
        statuses=STATUSES,
        demo_port=8002 if port == 8001 else 8001,
        signed_in=signed_in,
    )
