"""Changing a model as a whole: its policy, whether it is the default, and deleting it."""

from dataclasses import replace
from typing import Any

from calibrant.domain.model import Policy
from calibrant.domain.times import DAY, parse_duration
from calibrant.errors import InvalidInput
from calibrant.operations.registry import audit
from calibrant.operations.registry.describe import policy_reply
from calibrant.operations.registry.options import Author
from calibrant.schemas.models import Deleted, PolicyChange, PolicyReply
from calibrant.storage import pruning, registry
from calibrant.storage.database import Connection, Database

_SMALLEST_HOLDOUT = 0.001  # the stored sums have room for a weight of 1,000
_LARGEST_TOLERANCE = 10  # beyond this the detector is deaf; more likely a percentage was meant


def change_policy(database: Database, name: str, change: PolicyChange, actor: str) -> PolicyReply:
    """The change applies to all history at once, since verdicts are worked out from the stored sums."""
    author = Author(actor, change.reason)
    values: dict[str, Any] = change.model_dump(exclude={"reason"}, exclude_none=True)
    for setting in values.keys() & {"label_maturity", "stale_after"}:
        text = values[setting]
        values[setting] = None if text.strip().lower() == "auto" else parse_duration(text, f"`{setting}`")
    if (text := change.keep_cases) is not None:
        is_off = text.strip().lower() in ("forever", "off")
        values["keep_cases"] = None if is_off else parse_duration(text, "`keep_cases`, unless it is forever,")

    def apply(connection: Connection) -> PolicyReply:
        model = registry.get_model(connection, name, lock=True)
        policy = replace(model.policy, **values)
        if model.class_names and policy.missing_label == "negative":
            raise InvalidInput(
                "`missing_label` cannot be negative for a model of many classes, since silence names no "
                "class. Send the class of every case, or of a random sample."
            )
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
            "With `missing_label` set to negative, also set `label_maturity`, such as to 30d: the time after "
            "which no news means a negative."
        )
    if policy.holdout and not _SMALLEST_HOLDOUT <= policy.holdout < 1:
        raise InvalidInput(
            f"`holdout` is a share from {_SMALLEST_HOLDOUT} to below 1, such as 0.05 for 5%, or 0 for none.",
            value=policy.holdout,
        )
    if policy.keep_cases is not None and policy.keep_cases < DAY:
        raise InvalidInput("`keep_cases` must be 1d or longer, or forever. The unit m stands for minutes.")
    if policy.stale_after == 0:
        raise InvalidInput("`stale_after` must be longer than 0, or auto.")


def is_default(database: Database, name: str) -> bool:
    with database.read() as connection:
        model = registry.find_model(connection, None)
    return model is not None and model.name == name


def make_default(database: Database, name: str, author: Author) -> None:
    """The change goes in the audit trails of both the new default and the old one."""

    def choose(connection: Connection) -> None:
        registry.lock_default(connection)
        model, previous = registry.get_model(connection, name), registry.find_model(connection, None)
        if previous is not None and previous.id == model.id:
            return
        registry.set_default_model(connection, model.id)
        audit.record(connection, model, author, "make_default", None, "Became the default model.")
        if previous is not None:
            summary = f"Ceased to be the default model; {model.name} took over."
            audit.record(connection, previous, author, "make_default", None, summary)

    database.write(choose)


def delete_model(database: Database, name: str) -> Deleted:
    """The model goes at once, so nothing more is stored for it. If stopped, run it again to finish."""

    def drop(connection: Connection) -> bool:
        model = registry.find_model(connection, name, lock=True)
        if model is not None:
            registry.delete_model(connection, model.id)
        return model is not None

    existed = database.write(drop)
    erased = pruning.erase_orphans(database)
    if not (existed or erased):
        raise registry.no_such_model(name)
    database.drop_old_pages()
    return Deleted(model=name, cases=erased)
