"""Keeps a spreadsheet from running text as a formula, in a way that the reader can undo.

An apostrophe goes before text that starts like a formula (OWASP, "CSV Injection"), and around text with
padding, which the reader would trim. Text that already looks guarded is guarded again. Only these shapes are
undone, so another program's `'t Hooft` stays as it is.
"""

import re

# What a spreadsheet makes of a long number. The reader refuses it as an id unless it is guarded.
ROUNDED_NUMBER = r"[0-9][.,][0-9]+[eE]\+[0-9][0-9]"

_FORMULA = r"[=+@\uff1d\uff0b\uff0d\uff20]|-(?![0-9]+(?:\.[0-9]+)?\Z)"  # a negative number is none
_MISREAD = re.compile(rf"'*(?:{_FORMULA}|{ROUNDED_NUMBER}\Z)")


def _padded(text: str) -> bool:
    bare = text.strip("'")
    return bare != bare.strip()


def guard(text: str) -> str:
    if _padded(text):
        return f"'{text}'"
    return f"'{text}" if _MISREAD.match(text) else text


def unguard(text: str) -> str:
    if not text.startswith("'"):
        return text
    if text.endswith("'") and _padded(text):
        return text[1:-1]
    return text[1:] if _MISREAD.match(text) else text
