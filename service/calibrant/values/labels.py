"""Labels, and other values that say yes or no."""

import re
from dataclasses import dataclass
from functools import cached_property

from calibrant.values.names import folded
from calibrant.values.numbers import without_zero_fraction

_YES, _NO = frozenset({"1", "true", "yes"}), frozenset({"0", "false", "no"})
# PostgreSQL's and R's letters, and Excel's booleans in other languages. Alone, each could mean something
# else, as the F of F and M does, so they count only in pairs.
_PAIRS = (
    ("t", "f"),
    ("y", "n"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
    ("verdadero", "falso"),
    ("verdadeiro", "falso"),
    ("vero", "falso"),
    ("waar", "onwaar"),
    ("prawda", "fałsz"),
    ("истина", "ложь"),
)
TRUE_WORDS = _YES | {"1.0"} | {yes for yes, _ in _PAIRS}
FALSE_WORDS = _NO | {"0.0"} | {no for _, no in _PAIRS}
_LONGEST_LABEL = 1000
MAX_CLASSES = 100
_CLASS_NAME = re.compile(r"[^\x00-\x1f]{1,128}")


def label_text(value: object) -> str:
    """A label of any plain type, as the text that a file would hold for it."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).lower()
    raise ValueError("must be text, a number or a boolean")


def label_key(text: str) -> str:
    """`Yes` and `YES` are one class, and so are `1` and `1.0`."""
    return without_zero_fraction(folded(text)) if len(text) <= _LONGEST_LABEL else text


def read_flag(value: object) -> bool:
    key = label_key(label_text(value))
    if key not in TRUE_WORDS and key not in FALSE_WORDS:
        raise ValueError("must be 1/0, true/false or yes/no")
    return key in TRUE_WORDS


def _numbered_otherwise(*classes: str) -> bool:
    """Such as 1 and 2, where the 1 is as often the negative, and a 0 more likely a third class."""
    return any(name.isdigit() and name not in ("0", "1") for name in classes)


def evident_positive(first: str, second: str) -> str | None:
    """Which of two classes, given by their keys, is plainly the positive one."""
    for yes, no in ((first, second), (second, first)):
        if (yes, no) in _PAIRS or (yes in _YES and no not in _YES and not _numbered_otherwise(yes, no)):
            return yes
    return None


@dataclass(frozen=True)
class Classes:
    positive: str
    negative: str
    rest: tuple[str, ...] = ()  # where the positive is one of many classes, the others, which are negative

    @cached_property
    def _readings(self) -> dict[str, bool]:
        positive, negative = label_key(self.positive), label_key(self.negative)
        readings, rest = dict[str, bool](), [label_key(name) for name in self.rest]
        is_plain = TRUE_WORDS.isdisjoint(rest) and not _numbered_otherwise(positive, negative, *rest)
        # With a positive class of "0" or "no", a label of true could mean either class.
        if positive not in _NO and negative not in _YES and is_plain:
            readings = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)
            # Likewise, with a positive class of "fraud", an F could be short for that or for false.
            for yes, no in _PAIRS:
                if not (
                    positive.startswith(no) or negative.startswith(yes) or (negative, positive) in _PAIRS
                ):
                    readings |= {yes: True, no: False}
        if positive != negative:
            readings |= dict.fromkeys([*rest, negative], False) | {positive: True}
        return readings | {self.positive: True, self.negative: False}

    def read(self, label: str) -> bool | None:
        """Whether a label means the positive class; None if it means neither."""
        reading = self._readings.get(label)
        return self._readings.get(label_key(label)) if reading is None else reading

    def accepted(self) -> str:
        names = " or ".join(map(repr, (self.positive, *(self.rest or [self.negative]))))
        if not self._readings.keys() >= _YES:
            return names
        words = "1/0, true/false or yes/no"
        return words if label_key(self.positive) in _YES else f"{names}, or {words}"


# What a model of many classes is judged on as a whole: whether its top class was right.
TOP_CLASS = Classes("right", "wrong")


@dataclass(frozen=True)
class ClassNames:
    """The classes of a model that has many."""

    names: tuple[str, ...]

    @cached_property
    def _indexes(self) -> dict[str, int]:
        exact = {name: index for index, name in enumerate(self.names)}
        return {label_key(name): index for name, index in exact.items()} | exact

    def index(self, label: str) -> int | None:
        """Returns None for a class that is not among these."""
        found = self._indexes.get(label)
        return self._indexes.get(label_key(label)) if found is None else found

    def read(self, label: str) -> str | None:
        """Returns the label as the model spells it, or as it was sent if it is a new class."""
        if (index := self.index(label)) is not None:
            return self.names[index]
        return label.strip() if _CLASS_NAME.fullmatch(label.strip()) else None

    def accepted(self) -> str:
        return "the name of a class, of 1 to 128 characters with no control character"
