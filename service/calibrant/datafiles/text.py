"""Bytes to lines of text."""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO

import chardet

from calibrant.errors import InvalidInput, TooLarge

MAX_LINE_LENGTH = 1_000_000
_SAMPLE_BYTES = 16 * 1024 * 1024
# Unicode and Windows' encodings. Icelandic and Norwegian pass for Turkish and Baltic, and Russian in capitals
# for Arabic and Thai, so those four are left out.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1255", "cp932", "cp949", "cp950", "gb18030"),
)


def find_encoding(stream: IO[bytes]) -> str:
    """Returns chardet's choice. ASCII is read as UTF-8, which the rest of a long file may need."""
    found = chardet.detect(
        stream.read(_SAMPLE_BYTES), max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS, compat_names=False
    )["encoding"]
    return "utf-8" if found is None or found in ("ascii", "utf-8-sig") else found


def read_lines(stream: IO[bytes], encoding: str) -> Iterator[str]:
    """A table that was copied with a Markdown code fence around it is read as if the fence were blank."""
    number, fenced = 0, False
    text = io.TextIOWrapper(stream, encoding, newline="")
    try:
        for number, line in enumerate(iter(partial(text.readline, MAX_LINE_LENGTH), ""), 1):
            if len(line) == MAX_LINE_LENGTH:
                raise TooLarge(f"Line {number} is too long; the limit is {MAX_LINE_LENGTH:,} characters.")
            if "\0" in line:
                raise InvalidInput(
                    f"Line {number} contains NUL, which text must not. Remove it; if the whole file is "
                    "UTF-16 with no byte-order mark, pass `encoding` utf-16-le."
                )
            fenced = fenced or (number == 1 and line.startswith("```"))
            yield "\n" if fenced and line.startswith("```") else line.removeprefix("\ufeff")
    except UnicodeError:
        fault = f"stops being {encoding} text after line {number}" if number else f"is not text in {encoding}"
        remedy = "Save it as UTF-8, or name its encoding with `encoding`."
        raise InvalidInput(f"The data {fault}. {remedy}") from None
