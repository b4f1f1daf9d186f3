"""Storing requests whose ids may be taken: each such item is a retry, or else a conflict."""

from collections.abc import Sequence
from typing import NamedTuple

from calibrant.domain.identity import digests_of
from calibrant.domain.version import Version
from calibrant.errors import CalibrantError, Conflict, FieldProblem, InvalidInput
from calibrant.operations.predictions.answers import Answer, stored_answers
from calibrant.operations.predictions.inputs import Warnings, read_inputs
from calibrant.operations.predictions.items import Items
from calibrant.operations.predictions.scoring import Scored
from calibrant.operations.registry.serving import Served
from calibrant.storage import new_predictions, registry, removed_ids
from calibrant.storage.database import Connection
from calibrant.storage.ledger import Held, Ledger

Result = list[Answer] | CalibrantError

_REPLAYED = {"code": "replayed", "detail": "This id was already scored; this is its answer.", "feature": None}
_OTHER_INPUT = "This id already names a prediction with another input. Give each prediction its own id."
REMOVED = (
    "This id was scored long ago, and its case has been removed under `keep_cases`. It still counts in the "
    "statistics. Leave it out, or use a new id."
)


class Request(NamedTuple):
    items: Items
    rows: Sequence[int | None]  # each item's place among the scored ones; None if it can only be a retry


class _Earlier(NamedTuple):
    digest: int | None
    amount: float | None
    answer: Answer


def is_retry(earlier: Held | _Earlier, digest: int, amount: float | None) -> bool:
    """A case that was stored with no amount stays the same case once its caller begins to send one."""
    return digest == earlier.digest and earlier.amount in (None, amount)


def answered_by_another_version(number: int) -> str:
    return (
        f"This id was already answered by version {number}. "
        "Name that version or none to get the stored answer, or use a new id."
    )


def store_checked(
    connection: Connection, served: Served, requests: list[Request], scored: Scored
) -> list[Result]:
    ids = [case_id for request in requests for case_id in request.items["id"] if case_id]
    held = Ledger(connection, served.model.id).lock(ids)
    known = _Known(connection, served, scored, [case for case in held.values() if case.version is not None])
    removed = removed_ids.among(connection, served.model, ids)
    results = [known.admit(request, removed) for request in requests]
    if known.admitted:
        new = {name: [column[row] for row in known.admitted] for name, column in scored.cases.items()}
        new_predictions.add(connection, served.model.id, new, held)
    return results


def _id_conflict(detail: str, case_id: str, index: int, code: str = "id_conflict") -> Conflict:
    problems = [FieldProblem("/id", detail)]
    return Conflict(detail, code=code, errors=problems, value=case_id, extra={"item": index})


class _Known:
    """The predictions that exist, stored earlier or admitted in this group."""

    def __init__(self, connection: Connection, served: Served, scored: Scored, stored: list[Held]) -> None:
        self._number, self._scored = served.version.number, scored
        self._versions: dict[int, Version] = {self._number: served.version}
        for number in {case.version or self._number for case in stored} - {self._number}:
            self._versions[number] = registry.get_version(connection, served.model.id, number)
        thresholds = {number: version.threshold for number, version in self._versions.items()}
        self._cases = {
            case.id: _Earlier(case.digest, case.amount, answer)
            for case, answer in zip(stored, stored_answers(served.model, thresholds, stored), strict=True)
        }
        self.admitted: list[int] = []  # places among the scored items

    def admit(self, request: Request, removed: set[str]) -> Result:
        items, scored, reread = request.items, self._scored, self._read_as_then(request)
        added: dict[str, _Earlier] = {}
        answers, rows = [], []
        for index, (case_id, amount, row) in enumerate(
            zip(items["id"], items["amount"], request.rows, strict=True)
        ):
            if case_id in removed:
                return _id_conflict(REMOVED, case_id, index, "case_removed")
            earlier = self._cases.get(case_id) or added.get(case_id)
            if earlier is None and row is not None:
                answers.append(answer := scored.answers[row])
                added[answer["id"]] = _Earlier(scored.cases["digest"][row], amount, answer)
                rows.append(row)
                continue
            number = earlier.answer["version"] if earlier else self._number
            if items.pinned and number != self._number:
                return _id_conflict(answered_by_another_version(number), case_id, index)
            read = reread.get(index)
            if row is not None and number == self._number:
                read = scored.cases["digest"][row], scored.answers[row]["warnings"]
            if earlier is None or read is None or not is_retry(earlier, read[0], amount):
                return _id_conflict(_OTHER_INPUT, case_id, index)
            answers.append(earlier.answer | {"warnings": [*read[1], _REPLAYED]})
        self._cases |= added
        self.admitted += rows
        return answers

    def _read_as_then(self, request: Request) -> dict[int, tuple[int, Warnings]]:
        """Input is the same if the version that answered reads it as the same. Returns digests by index."""
        by_version: dict[int, list[int]] = {}
        for index, earlier in enumerate(map(self._cases.get, request.items["id"])):
            if earlier and (earlier.answer["version"] != self._number or request.rows[index] is None):
                by_version.setdefault(earlier.answer["version"], []).append(index)
        read: dict[int, tuple[int, Warnings]] = {}
        for number, indexes in by_version.items():
            try:
                inputs = read_inputs(self._versions[number], request.items.take(indexes))
            except InvalidInput as error:  # that item is a conflict, so the later ones do not matter
                inputs = read_inputs(
                    self._versions[number], request.items.take(indexes[: error.extra["item"]])
                )
            read |= zip(indexes, zip(digests_of(inputs.values), inputs.warnings, strict=True), strict=False)
        return read
