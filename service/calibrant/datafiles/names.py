"""When two spellings mean the same column, class or category."""

import re
import unicodedata

_WORD_BREAKS = re.compile(r"[\s_-]+")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(?:[.,]0+)?(?:[eE]\+00)?")


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().casefold()


def name_key(name: str) -> str:
    """`Observed At`, `observed_at` and `observedAt` are one column."""
    return _WORD_BREAKS.sub("", folded(name))


def without_zero_fraction(text: str) -> str:
    """pandas saves 1 as 1.0 in a column with a gap, and NumPy as 1.000e+00."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else text
