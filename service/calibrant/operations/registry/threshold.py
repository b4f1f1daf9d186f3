"""`threshold`: a version that differs only in its threshold, and so keeps the drift evidence."""

from calibrant.analysis.fit.versions import with_threshold
from calibrant.domain.threshold import ThresholdRule
from calibrant.operations.registry.candidates import CandidateStore
from calibrant.operations.registry.gate import production_rows
from calibrant.operations.registry.options import Author, gate_limits
from calibrant.operations.registry.serving import Loader
from calibrant.schemas.models import Candidate
from calibrant.settings import Settings
from calibrant.storage.database import Database


def change_threshold(
    database: Database,
    name: str,
    rule: ThresholdRule,
    author: Author,
    settings: Settings,
    *,
    promote: bool = False,
    load: Loader | None = None,
) -> Candidate:
    rule.check()
    store = CandidateStore(database, name, author, load, promote=promote)
    active, limits = store.active, gate_limits(settings)
    draft = with_threshold(active, rule, store.traffic)
    rows = production_rows(database, store.model, active, draft, limits, store.load)
    move = f"from {active.threshold:.4g} to {draft.threshold:.4g}"
    if not draft.rule.has_one_threshold:  # one number does not say what changed
        move += f" ({draft.rule.in_words()})"
    return store.add(draft, rows, limits, f"Moved version {active.number}'s threshold {move}.")
