"""What a Markov chain does in the long run."""

import numpy as np

from .checks import Array


def closed_classes(transitions: Array) -> list[Array]:
    """The sets of states that all lead to one another, and to no other state."""
    if transitions.min() > 0:
        return [np.arange(len(transitions))]
    from scipy.sparse import csgraph, csr_array

    n, labels = csgraph.connected_components(csr_array(transitions > 0), connection="strong")
    origins, targets = (labels[states] for states in np.nonzero(transitions))
    closed = np.setdiff1d(np.arange(n), origins[origins != targets])
    return sorted((np.flatnonzero(labels == label) for label in closed), key=lambda s: s[0])
