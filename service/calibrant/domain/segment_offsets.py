"""A version's corrections for the values of one segment tag."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np

from calibrant.domain.arrays import Floats

Tags = Iterable[Mapping[str, str] | None]  # one for each case


def digest_of_tag(tag: str) -> str:
    """A version never changes and a tag can be personal data, so a version holds only this of `key=value`."""
    return blake2b(tag.encode(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class SegmentOffsets:
    """What is added to a case's log-odds. A value that is not listed, and a case without the tag, get 0."""

    key: str
    offsets: dict[str, float]  # by the digest of the tag
    # The mean offset of the fit rows with each common tag of another key, for judging those segments.
    mean_offsets: dict[str, float] = field(default_factory=dict)

    def of_cases(self, tags: Tags) -> Floats:
        values = [each.get(self.key) if each else None for each in tags]
        found = {value: 0.0 if value is None else self.of_tag(f"{self.key}={value}") for value in set(values)}
        return np.array([found[value] for value in values], np.float64)

    def of_tag(self, tag: str) -> float:
        digest = digest_of_tag(tag)
        return self.offsets.get(digest) or self.mean_offsets.get(digest, 0.0)
