"""Bytes to lines of text."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

import chardet

from calibrant.errors import InvalidInput, TooLarge

MAX_LINE_LENGTH = 1_000_000
_BLOCK_BYTES = 32 * 1024
# Windows' encodings. Icelandic and Norwegian pass for Turkish and Baltic, and Russian in capitals for Arabic
# and Thai, so those four are left out.
_ENCODINGS = ("utf-8", "cp1250", "cp1251", "cp1252", "cp1253", "cp1255", "cp932", "cp949", "cp950", "gb18030")
# The second byte of a Chinese or Japanese character can be any from @ on, even a bar.
_WORD = re.compile(rb"(?:[\x80-\xff]\|?|[0-9@-{}~])+")
# chardet takes no hint. Without these common Western words, it reads España as Espańa and £10 as Ł10.
_WESTERN_HINT = b" the que les der las da for in och"
_REMEDY = "Save it as UTF-8, or name its encoding with `encoding`."


def find_encoding(stream: IO[bytes]) -> str:
    """From the distinct words near the first that is not ASCII. Digits and repeats would drown them."""
    block = stream.read(_BLOCK_BYTES)
    if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    while block and block.isascii():
        block = stream.read(_BLOCK_BYTES)
    found = _WORD.findall(block + stream.read(_BLOCK_BYTES))
    words = [word for word in dict.fromkeys(found) if not word.isascii()]
    sample = b" ".join([_WESTERN_HINT, *words]) if words else b""
    return chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"] or "utf-8"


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
        raise InvalidInput(f"The data {fault}. {_REMEDY}") from None
