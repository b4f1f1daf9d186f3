"""When a report must leave out the figures that need labels."""

from collections.abc import Sequence

from calibrant.schemas.health import Reason
from calibrant.schemas.windows import CaseCounts


def has_one_class(counts: CaseCounts, provisional: bool, reasons: Sequence[Reason]) -> bool:
    """Mature labels that merely happen to be alike, as in a short window, are a fair sample and are shown."""
    if not counts.labelled:
        return False
    if any(reason.code == "one_class_reported" for reason in reasons):
        return provisional or counts.positives in (0, counts.labelled)
    return provisional and counts.positives == counts.labelled
