"""Generated ids, and the digests that tell a retry from a conflict."""

import os
import struct
from collections.abc import Iterable
from hashlib import blake2b

import orjson
from pydantic_core import to_json


def new_ids(at: int, count: int) -> list[str]:
    """Ids sort by time, so that inserts touch one end of the index however large it is."""
    prefix, digits = f"{at // 1000:012x}", os.urandom(10 * count).hex()
    return sorted([prefix + digits[start : start + 20] for start in range(0, len(digits), 20)])


def digest_of(value: object) -> int:
    """Stored with each prediction: changing this turns old ids' retries into conflicts."""
    return int.from_bytes(blake2b(to_json(value), digest_size=8).digest(), signed=True)


def digests_of(values: Iterable[object]) -> list[int]:
    """As `digest_of`, and twice as fast, for finite floats, text, None and lists of those."""
    start, digests = blake2b(digest_size=8).copy, []
    for text in map(orjson.dumps, values):
        (state := start()).update(text)
        digests.append(state.digest())
    return list(struct.unpack(f">{len(digests)}q", b"".join(digests)))
