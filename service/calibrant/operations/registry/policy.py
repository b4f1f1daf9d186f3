"""`policy`: how a model's labels are read and its drift is judged."""

from dataclasses import replace
from typing import Any

from calibrant.domain.model import Policy
from calibrant.domain.times import parse_duration
from calibrant.errors import InvalidInput
from calibrant.operations.registry import audit
from calibrant.operations.registry.author import Author
from calibrant.operations.registry.describe import policy_reply
from calibrant.schemas.models import PolicyChange, PolicyReply
from calibrant.storage import registry
from calibrant.storage.database import Connection, Database

_LARGEST_TOLERANCE = 10  # beyond this the detector is deaf; more likely a percentage was meant


def change_policy(database: Database, name: str, change: PolicyChange, actor: str) -> PolicyReply:
    """Applies to all history at once, since verdicts are worked out from the stored sums."""
    author = Author(actor, change.reason)
    values: dict[str, Any] = change.model_dump(exclude={"reason"}, exclude_none=True)
    for setting in values.keys() & {"label_maturity", "stale_after"}:
        text, option = values[setting], f"`{setting}`"
        values[setting] = None if text.strip().lower() == "auto" else parse_duration(text, option)

    def apply(connection: Connection) -> PolicyReply:
        model = registry.get_model(connection, name, lock=True)
        policy = replace(model.policy, **values)
        _check(policy)
        before, after = (policy_reply(each).model_dump() for each in (model.policy, policy))
        if changes := [
            f"{key} from {before[key]} to {new}".lower() for key, new in after.items() if new != before[key]
        ]:
            registry.set_policy(connection, model.id, policy)
            audit.record(connection, model, author, "policy", None, f"Changed {'; '.join(changes)}.")
        return policy_reply(policy)

    return database.write(apply)


def _check(policy: Policy) -> None:
    if not 1 <= policy.tolerance <= _LARGEST_TOLERANCE:
        raise InvalidInput(
            f"`tolerance` is an odds ratio from 1 to {_LARGEST_TOLERANCE}, such as 1.2 for odds 20% off.",
            value=policy.tolerance,
        )
    if policy.missing_label == "negative" and policy.label_maturity is None:
        raise InvalidInput(
            "`missing_label` negative needs a stated `label_maturity`, such as 30d: the time after which no "
            "news means a negative."
        )
    if policy.stale_after == 0:
        raise InvalidInput("`stale_after` must be longer than 0, or auto.")
