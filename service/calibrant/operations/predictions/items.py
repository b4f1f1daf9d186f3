"""The items of a request for predictions, held by column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from calibrant.schemas.predictions import PredictItem

FIELDS = tuple(PredictItem.model_fields)


@dataclass(slots=True)
class Items:
    count: int
    columns: dict[str, list[Any]]  # valid values of `PredictItem`'s fields; one that no item has is left out
    pinned: bool = False  # the request named its version, and so takes no other version's stored answer

    @staticmethod
    def of(items: Sequence[PredictItem], *, pinned: bool = False) -> "Items":
        columns: dict[str, list[Any]] = {}
        for row, item in enumerate(items):
            for field, value in vars(item).items():
                if value is not None and field in FIELDS:
                    if field not in columns:
                        columns[field] = [None] * len(items)
                    columns[field][row] = value
        return Items(len(items), columns, pinned)

    @staticmethod
    def joined(requests: Sequence["Items"]) -> "Items":
        if len(requests) == 1:
            return requests[0]
        fields = {field for each in requests for field in each.columns}
        columns = {field: [value for each in requests for value in each[field]] for field in fields}
        return Items(sum([each.count for each in requests]), columns)

    def __getitem__(self, field: str) -> list[Any]:
        return self.columns.get(field) or [None] * self.count

    def take(self, rows: Sequence[int]) -> "Items":
        taken = ((field, [column[row] for row in rows]) for field, column in self.columns.items())
        columns = {field: column for field, column in taken if column.count(None) < len(rows)}
        return Items(len(rows), columns, self.pinned)
