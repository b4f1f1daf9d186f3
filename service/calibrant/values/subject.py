"""The words for what a stream of labels is about, and for a user's text within a sentence."""

from typing import NamedTuple

_LONGEST_TEXT = 40


class Subject(NamedTuple):
    """What a stream is about: two classes, or of many, the top class being right or one against the rest."""

    many: bool = False
    class_name: str | None = None

    @classmethod
    def of_class(cls, name: str) -> "Subject":
        return cls(True, name)

    @property
    def positives(self) -> str:
        if self.class_name is not None:
            return f"cases of {quoted(self.class_name)}"
        return "right answers" if self.many else "positives"

    @property
    def probabilities(self) -> str:
        if self.class_name is not None:
            return f"probabilities of {quoted(self.class_name)}"
        return "probabilities of the top class" if self.many else "probabilities"

    @property
    def base_rate(self) -> str:
        if self.class_name is not None:
            return f"share of {quoted(self.class_name)}"
        return "accuracy" if self.many else "base rate"


TWO_CLASSES, TOP_CLASS_SUBJECT = Subject(), Subject(many=True)


def quoted(text: str) -> str:
    """Spells out control characters, so that a caller's text can pass for nothing but a value."""
    return repr(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…")
