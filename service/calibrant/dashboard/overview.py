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

    def passes(self, status: str) -> bool:
        return status in ("", self.status) or (status == "attention" and self.needs_attention)

    @property
    def rank(self) -> tuple[int, float, str]:
        """Evidence orders only the models in drift. Among the rest it is mostly noise."""
        evidence = self.health.drift.evidence if self.health and self.status == "drift" else 0
        return STATUSES.index(self.status), -evidence, self.name.casefold()


def _rows(overview: Overview) -> list[_Row]:
    rows = [_Row(each.model, each.status, withhold_health(each)) for each in overview.models]
    rows += [_Row(name, "warning", None) for name in overview.unreadable]
    return sorted(rows, key=lambda row: row.rank)


def _is_found(name: str, address: Address) -> bool:
    return all(word in name.casefold() for word in address.search.casefold().split())


def first_to_last(overview: Overview, address: Address) -> list[str]:
    """Names every model, starting with those that the page lists first."""
    rows = _rows(overview)
    names = [row.name for row in rows if row.passes(address.status)] + overview.unjudged
    names += [row.name for row in rows if not row.passes(address.status)]
    return sorted(names, key=lambda name: not _is_found(name, address))


def render_overview(overview: Overview, address: Address, *, port: int = 0, signed_in: bool = False) -> str:
    """`port` is the server's own, which the demo that an empty page suggests must not take."""
    rows = _rows(overview)
    found = [row for row in rows if _is_found(row.name, address)]
    unjudged = sorted((name for name in overview.unjudged if _is_found(name, address)), key=str.casefold)
    counts: Counter[str] = Counter(row.status for row in found)
    counts.update({"": len(found) + len(unjudged), "attention": sum(row.needs_attention for row in found)})
    return render_served(
        "overview.html",
        overview=overview,
        address=address,
        rows=rows,
        shown=[row for row in found if row.passes(address.status)],
        unjudged=unjudged,
        without_figures=set(overview.without_figures),
        counts=counts,
        statuses=STATUSES,
        demo_port=8002 if port == 8001 else 8001,
        signed_in=signed_in,
    )
