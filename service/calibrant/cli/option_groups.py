"""Lets commands share a group of options, which Typer cannot do by itself."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Any, get_args


@dataclass(frozen=True)
class Group:
    """A parameter of type `Annotated[T, Group(build)]` becomes the options that `build` takes to make a T."""

    build: Callable[..., object]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Returns the command with each of its groups spelt out as options, the required ones first."""

    @wraps(command)
    def run(**values: Any) -> None:
        _call(command, values)

    options = sorted(_options(command), key=lambda option: option.default is not option.empty)
    vars(run)["__signature__"] = inspect.Signature(options)
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def _parameters(function: Callable[..., object]) -> Iterator[tuple[inspect.Parameter, Group | None]]:
    for each in inspect.signature(function).parameters.values():
        yield each, next((mark for mark in get_args(each.annotation) if isinstance(mark, Group)), None)


def _options(function: Callable[..., object]) -> Iterator[inspect.Parameter]:
    for parameter, group in _parameters(function):
        yield from _options(group.build) if group else [parameter.replace(kind=parameter.KEYWORD_ONLY)]


def _call(function: Callable[..., object], values: dict[str, Any]) -> object:
    parameters = _parameters(function)
    return function(**{p.name: _call(g.build, values) if g else values[p.name] for p, g in parameters})
