"""Failures that a user can act on. Anything else that is raised is a bug."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# A message names a field in backquotes, as in "`fp_cost` must be above 0".
_FIELD = re.compile(r"`([a-z_]+)`")


class FieldProblem(NamedTuple):
    pointer: str
    detail: str


def pointer_to(*path: str | int) -> str:
    """The RFC 6901 pointer to a place in a request body."""
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def spell_fields(text: str, spellings: Mapping[str, str]) -> str:
    """Returns a message with its fields as one front end sets them, such as `--fp-cost` on a command line."""
    return _FIELD.sub(lambda field: spellings.get(field[1], field[0]), text)


class CalibrantError(Exception):
    """`detail` states the rule, the field or row at fault, and the remedy.

    HTTP answers must not repeat what was submitted, so the offending input goes in `value`, which only the
    command line shows. `extra` adds members to the problem details.
    """

    status = 500
    code = "internal_error"

    def __init__(
        self,
        detail: str,
        *,
        code: str | None = None,
        errors: Sequence[FieldProblem] = (),
        value: object = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code or self.code
        self.errors = list(errors)
        self.value = value
        self.extra = dict(extra or {})

    @property
    def fields(self) -> list[str]:
        """The fields that `detail` names, in order."""
        return _FIELD.findall(self.detail)


class InvalidInput(CalibrantError):
    status = 422
    code = "invalid_input"


class Unauthorized(CalibrantError):
    status = 401
    code = "unauthorized"


class Forbidden(CalibrantError):
    status = 403
    code = "forbidden"


class NotFound(CalibrantError):
    status = 404
    code = "not_found"


class Conflict(CalibrantError):
    status = 409
    code = "conflict"


class TooLarge(CalibrantError):
    status = 413
    code = "too_large"


class Unavailable(CalibrantError):
    """Nothing is wrong with the request; the same one may succeed later."""

    status = 503
    code = "unavailable"


class InputWarning(UserWarning):
    """The input was taken, but the user should check what was made of it."""


def database_unavailable(cause: str | None = None) -> Unavailable:
    return Unavailable("The database is unavailable.", code="database_unavailable", value=cause)


def refusal(field: str, detail: str, *, value: object = None) -> InvalidInput:
    """Of one top-level field or parameter."""
    return InvalidInput(detail, errors=[FieldProblem(pointer_to(field), detail)], value=value)
