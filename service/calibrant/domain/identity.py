"""Generated ids, and the digests that tell a retry from a conflict."""

import os
from hashlib import blake2b

from pydantic_core import to_json


def new_id(at: int) -> str:
    """Ids sort by time, so that inserts touch one end of the index however large it is."""
    return f"{at // 1000:012x}{os.urandom(10).hex()}"


def digest_of(value: object) -> int:
    """Stored with each prediction: changing this turns old ids' retries into conflicts."""
    return int.from_bytes(blake2b(to_json(value), digest_size=8).digest(), signed=True)
