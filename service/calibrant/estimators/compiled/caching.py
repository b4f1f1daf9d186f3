"""Getting the kernel's machine code without keeping numba's compiler in a worker's memory."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

_COMPILING = "--compile-the-kernel"  # the argument that marks the child process
_LONGEST_COMPILE_SECONDS = 300


def entry_point(function: Callable[..., Any], signature: tuple[Any, ...], **options: Any) -> Any:
    """Reads numba's cache. If that lacks the function, a child process compiles it and then exits."""
    try:
        cached = numba.njit(cache=True, **options)(function)
        if _COMPILING not in sys.argv:
            with suppress(AttributeError, subprocess.SubprocessError):  # numba's own way works regardless
                if not _load(cached, signature):
                    _compile_in_child(function.__module__)
                    _load(cached, signature)
        return cached.compile(signature)
    except (RuntimeError, OSError):  # nowhere to keep a cache, as in a read-only container
        return numba.njit(**options)(function).compile(signature)


def _load(dispatcher: Any, signature: tuple[Any, ...]) -> bool:
    """numba's public way first sets up all that it can compile, which takes 40 MB and which no load needs."""
    found = dispatcher._cache._load_overload(signature, dispatcher.targetctx)
    if found is not None:
        dispatcher.add_overload(found)
    return found is not None


def _compile_in_child(module: str) -> None:
    subprocess.run(
        [sys.executable, "-P", "-c", f"import {module}", _COMPILING],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_LONGEST_COMPILE_SECONDS,
        check=True,
    )
