"""The form that the trees of XGBoost and LightGBM are both read into."""

from dataclasses import dataclass, field

import numpy as np

from calibrant.domain.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Tree:
    """One entry a node, with the root first. A leaf has -1 for its children."""

    left: Ints
    right: Ints
    column: Ints
    threshold: Floats  # a number goes left if it is no greater
    gaps_go_left: Bools
    value: Floats
    weight: Floats  # of the training rows that reached the node
    zero_is_gap: Bools
    # For each node that splits categories, the codes that go right. All others go left.
    right_codes: dict[int, Ints] = field(default_factory=dict)

    def reachable(self, width: int) -> Ints:
        """The nodes under the root, which pruning may have cut off from others.

        Raises ValueError unless they form a tree over `width` columns: the libraries walk it unchecked.
        """
        left, right = self.left.tolist(), self.right.tolist()
        found, seen = [0], {0}
        for node in found:
            if left[node] != -1:
                for child in left[node], right[node]:
                    if child in seen or not 0 < child < len(left):
                        raise ValueError("a tree points outside itself")
                    seen.add(child)
                    found.append(child)
        nodes = np.array(found)
        read = self.column[nodes[self.left[nodes] != -1]]
        if ((read < 0) | (read >= width)).any():
            raise ValueError("a tree reads a column that the model does not have")
        return nodes
