"""From the gate's checks to its verdict."""

from collections.abc import Sequence

from calibrant.schemas.gate import CHECK_TITLES, GateCheck, GateResult


def conclude(checks: Sequence[GateCheck], compared_on: str, doubt: str | None = None) -> GateResult:
    """`doubt` says why passing every check would not be enough. A failure stands in spite of it."""
    order = list(CHECK_TITLES)
    listed = sorted(checks, key=lambda check: order.index(check.name))
    failed, missing = (
        ", ".join(CHECK_TITLES[check.name] for check in listed if check.status == status)
        for status in ("failed", "missing")
    )
    if failed:
        return GateResult(
            verdict="failed",
            summary=f"The candidate fails on: {failed}.",
            compared_on=compared_on,
            checks=listed,
        )
    if missing:
        doubt = f"A value is missing or not finite for: {missing}."
    return GateResult(
        verdict="no_verdict" if doubt else "passed",
        summary=doubt or "The candidate is within every limit.",
        compared_on=compared_on,
        checks=listed,
    )
