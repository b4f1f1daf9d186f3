"""Generated ids, and the digests that tell a retry from a conflict."""

import os
from hashlib import blake2b

from pydantic_core import to_json


def new_ids(at: int, count: int) -> list[str]:
    """Ids sort by time, so that inserts touch one end of the index however large it is."""
    prefix, digits = f"{at // 1000:012x}", os.urandom(10 * count).hex()
    return [prefix + digits[start : start + 20] for start in range(0, len(digits), 20)]


def digest_of(value: object) -> int:
    """Stored with each prediction: changing this turns old ids' retries into conflicts."""
    return int.from_bytes(blake2b(to_json(value), digest_size=8).digest(), signed=True)
