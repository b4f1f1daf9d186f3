"""A validation report's tables as CSV files."""

from datetime import datetime
from typing import get_args

from calibrant.datafiles.writing import Kind, csv_bytes
from calibrant.schemas.validation import TableName, Validation

_KINDS: dict[object, Kind] = {int: "integer", float: "number", datetime: "time"}


def table_as_csv(report: Validation, name: TableName) -> bytes:
    """The columns are the fields of the table's rows, so an empty table has its header too."""
    (row_type,) = get_args(Validation.model_fields[name].annotation)
    columns = {column: _kind(field.annotation) for column, field in row_type.model_fields.items()}
    return csv_bytes(columns, [[getattr(row, column) for column in columns] for row in getattr(report, name)])


def _kind(annotation: object) -> Kind:
    return next((_KINDS[each] for each in (annotation, *get_args(annotation)) if each in _KINDS), "text")
