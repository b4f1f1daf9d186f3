"""Calling an operation on the database, or on a server that has it, in the same way.

A command reads and writes its own files, and reaches stored data only through `call`. An operation's type
annotations are its wire format, and the server validates every argument against them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeAlias, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, create_model

from calibrant.schemas.base import Line, VersionNumber
from calibrant.schemas.keys import Scope

if TYPE_CHECKING:  # every command loads this module, and --help must not wait for SQLAlchemy
    from calibrant.operations.registry.serving import Loader
    from calibrant.storage.database import Database

P = ParamSpec("P")
T = TypeVar("T")


class Operation(NamedTuple):
    module: str  # under `operations`; it is imported when first called
    scopes: tuple[Scope, ...] = (Scope.ADMIN,)  # any one of them will do
    repeatable: bool = True  # whether it may be sent again when its reply is lost
    uploads: bool = False  # whether it gets the larger limit on a request's size


_READ, _PREDICT, _OUTCOMES = (Scope.READ,), (Scope.PREDICT,), (Scope.OUTCOMES,)

# By the function's name. A server runs nothing that is not listed here.
OPERATIONS = {
    "load_model": Operation("registry.serving", _READ + _PREDICT + _OUTCOMES),
    "list_models": Operation("registry.describe", _READ),
    "describe_model": Operation("registry.describe", _READ),
    "describe_version": Operation("registry.describe", _READ),
    "is_default": Operation("registry.models", _READ),
    "read_health": Operation("monitoring.health", _READ),
    "read_reliability": Operation("monitoring.reports", _READ),
    "read_thresholds": Operation("monitoring.reports", _READ),
    "read_explanation": Operation("monitoring.explain", _READ),
    "read_comparison": Operation("monitoring.shadow", _READ),
    "read_model_page": Operation("monitoring.dashboard", _READ),
    "read_validation": Operation("monitoring.validation", _READ),
    "explain_holdout": Operation("monitoring.decisions", _READ),
    "read_export_page": Operation("predictions.export", _READ),
    "read_version_thresholds": Operation("predictions.export", _READ),
    "replay_model": Operation("tracking.backtest", _READ, repeatable=False),
    "find_predicted": Operation("predictions.file_items", _READ + _PREDICT + _OUTCOMES),
    "read_file_plan": Operation("predictions.predict_file", _PREDICT),
    "read_earlier_versions": Operation("predictions.predict_file", _PREDICT),
    "check_file_items": Operation("predictions.predict_file", _PREDICT),
    "store_file_items": Operation("predictions.predict_file", _PREDICT),
    "settle_file": Operation("predictions.predict_file", _PREDICT),
    "store_file_outcomes": Operation("outcomes.import_file", _OUTCOMES),
    "has_predictions": Operation("outcomes.import_file", _OUTCOMES),
    "read_classes": Operation("registry.dataset"),
    "read_cases_per_day": Operation("registry.dataset"),
    "store_upload": Operation("registry.upload", uploads=True),
    "read_version": Operation("registry.gate_file"),
    "score_file_rows": Operation("registry.gate_file"),
    "promote_on_scores": Operation("registry.gate_file", repeatable=False, uploads=True),
    "promote": Operation("registry.promote", repeatable=False),
    "roll_back": Operation("registry.activation", repeatable=False),
    "recalibrate": Operation("registry.recalibrate", repeatable=False),
    "change_threshold": Operation("registry.threshold", repeatable=False),
    "change_policy": Operation("registry.models"),
    "make_default": Operation("registry.models"),
    "delete_model": Operation("registry.models", repeatable=False),
    "start_shadow": Operation("registry.shadow"),
    "end_shadow": Operation("registry.shadow"),
    "prune": Operation("maintenance.prune", repeatable=False),
    "undo_some": Operation("maintenance.undo"),
    "list_tags": Operation("maintenance.tags", _READ),
    "forget_some_tags": Operation("maintenance.tags"),
}

# A caller cannot send these. The server gives its own, or leaves the default. (Only `promote` has `file`.)
_NOT_SENT = ("database", "settings", "load", "actor", "segment_drift", "file")
# These go into queries, where a NUL or a huge number would be the database's error and not the caller's.
_CHECKED: dict[str, Any] = {"name": Line, "model_name": Line, "number": VersionNumber}
_ARGUMENTS = ConfigDict(extra="forbid", allow_inf_nan=False, ser_json_bytes="base64", val_json_bytes="base64")
_RESULTS = ConfigDict(ser_json_inf_nan="constants", ser_json_bytes="base64", val_json_bytes="base64")


@dataclass(frozen=True)
class Signature:
    function: Callable[..., Any]
    arguments: type[BaseModel]
    result: TypeAdapter[tuple[Any]]  # in a tuple, since a model or a dataclass alone takes no `config`


@cache
def signature_of(name: str) -> Signature:
    function = getattr(import_module(f"calibrant.operations.{OPERATIONS[name].module}"), name)
    stated = signature(function)
    fields: dict[str, Any] = {
        key: (_CHECKED.get(key, each.annotation), ... if each.default is each.empty else each.default)
        for key, each in stated.parameters.items()
        if key not in _NOT_SENT
    }
    returned: Any = stated.return_annotation
    result = TypeAdapter(tuple[returned], config=_RESULTS)
    return Signature(function, create_model(name, __config__=_ARGUMENTS, **fields), result)


class Remote:
    """A server, which runs operations on its own database."""

    def __init__(self, send: "Sender") -> None:
        self._send = send

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        name, wire = function.__name__, signature_of(function.__name__)
        given = signature(function).bind(None, *args, **kwargs).arguments
        sent = wire.arguments.model_construct(**{k: v for k, v in given.items() if k not in _NOT_SENT})
        body = sent.model_dump_json(by_alias=True, exclude_unset=True, warnings=False).encode()
        return self._send(name, body, wire.result.validate_json)[0]


class Sender(Protocol):
    def __call__(self, operation: str, body: bytes, read: Callable[[bytes], T]) -> T: ...


Store: TypeAlias = "Database | Remote"


def call(
    store: Store, function: Callable[Concatenate["Database", P], T], *args: P.args, **kwargs: P.kwargs
) -> T:
    if isinstance(store, Remote):
        result: T = store.call(function, *args, **kwargs)
        return result
    return function(store, *args, **kwargs)


def loader_for(store: Store) -> "Loader":
    """Returns the `load` to give an operation. A server uses its own instead, so this one then lies idle."""
    from calibrant.operations.registry.serving import load_served

    return cache(lambda name, number: call(store, load_served, name, number))
