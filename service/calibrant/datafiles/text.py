"""Bytes to lines of text."""

import io
import math
from collections.abc import Iterator
from functools import partial
from typing import IO

import charset_normalizer

from calibrant.errors import InvalidInput, TooLarge

# By preference, each with the most garble allowed in its reading: almost any bytes are valid Windows-1252.
# Single-byte encodings cannot be told from one another on a few names, so the others need --encoding.
_ENCODINGS = {"utf_16": math.inf, "utf_8": math.inf, "cp1252": 1.0}
_SAMPLE_BYTES = 64 * 1024
MAX_LINE_LENGTH = 1_000_000
_REMEDY = "Save it as UTF-8, or name its encoding with --encoding."


def find_encoding(stream: IO[bytes]) -> str:
    matches = charset_normalizer.from_bytes(
        _sample(stream), cp_isolation=list(_ENCODINGS), threshold=math.inf
    )
    # The library ranks by likeness to prose, which can put Windows-1252 above UTF-8 for a table of symbols.
    match = min(matches, key=lambda each: list(_ENCODINGS).index(each.encoding), default=None)
    if match is None or match.chaos > _ENCODINGS[match.encoding]:
        raise InvalidInput(f"The data is not text in UTF-8, UTF-16 or Windows-1252. {_REMEDY}")
    return match.encoding


def _sample(stream: IO[bytes]) -> bytes:
    """The first block that is not plain ASCII, however late it comes, and ending on a whole character."""
    blocks = iter(partial(stream.read, _SAMPLE_BYTES), b"")
    sample = bytearray(next((block for block in blocks if not block.isascii()), b""))
    while not sample[-1:].isascii() and len(sample) < 2 * _SAMPLE_BYTES and (more := stream.read(2)):
        sample += more
    return bytes(sample)


def read_lines(stream: IO[bytes], encoding: str) -> Iterator[str]:
    number = 0
    text = io.TextIOWrapper(stream, encoding, newline="")
    try:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH), ""), 1):
            if len(line) == MAX_LINE_LENGTH:
                raise TooLarge(f"Line {number} is too long; the limit is {MAX_LINE_LENGTH:,} characters.")
            if "\0" in line:
                raise InvalidInput(
                    f"Line {number} contains NUL, which text must not. Remove it; if the whole file is "
                    "UTF-16 with no byte-order mark, pass --encoding utf-16-le."
                )
            yield line.removeprefix("\ufeff")
    except UnicodeError:
        raise InvalidInput(f"The data stops being {encoding} text after line {number}. {_REMEDY}") from None
