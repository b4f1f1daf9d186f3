"""The fixed partition of [0, 1] that rollups are kept in. Stored data depends on these edges.

The cells refine the 15 ECE bins, and step evenly in log-odds near 0 and 1, where rare events live.
"""

import numpy as np

from calibrant.domain.arrays import Floats, Ints

ECE_BINS = 15

# i / 15 is the float that a user's 0.2 or 0.6 parses to, so such a value falls in the bin it closes.
_BIN_EDGES = np.arange(1, ECE_BINS) / ECE_BINS
# Rounded, so that an edge does not depend on the platform's exp.
_TAIL_EDGES = np.append(np.round(1 / (1 + np.exp(-np.arange(-9, -2.75, 0.5))), 12), 0.1)

INNER_EDGES: Floats = np.sort(np.concatenate([_BIN_EDGES, _TAIL_EDGES, 1 - _TAIL_EDGES]))
EDGES: Floats = np.concatenate([[0.0], INNER_EDGES, [1.0]])
CELLS = len(EDGES) - 1
BIN_OF_CELL: Ints = np.searchsorted(_BIN_EDGES, EDGES[1:])

_INNER_LOGITS = np.log(INNER_EDGES / (1 - INNER_EDGES))
MID_LOGITS: Floats = np.concatenate([[-9.25], (_INNER_LOGITS[:-1] + _INNER_LOGITS[1:]) / 2, [9.25]])


def cell_of(probability: Floats) -> Ints:
    """Cells are closed on the right; 0 falls in the first."""
    return INNER_EDGES.searchsorted(probability)
