"""Cluster sequences with a mixture of HMMs.

python examples/clusters.py

The mixture is a single HMM whose transition matrix is block-diagonal, with one block per cluster.
"""

import numpy as np
from scipy.linalg import block_diag

import fasthmm as fh

# Two kinds of customer visit the same three kinds of page, but with different transitions.
pages = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.1, 0.1, 0.8]]
browsers = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], fh.Categorical(pages[:2]))
buyers = fh.HMM([1, 0, 0], np.roll(np.eye(3), 1, 1) * 0.85 + 0.05, fh.Categorical(pages))
visits = np.array([*browsers.sample([40] * 300, seed=0)[0], *buyers.sample([40] * 200, seed=1)[0]])
kinds = np.repeat([0, 1], [300, 200])

# No transition leaves a block, so a sequence stays in the cluster in which it begins.
sizes = 2, 3
matrix = block_diag(*(np.full((size, size), 1 / size) for size in sizes))
k = len(matrix)
structure = fh.HMM(np.full(k, 1 / k), matrix, fh.Categorical(np.full((k, 3), 1 / 3)))
fit = structure.fit(visits, restarts=100, seed=0)
print(fit)

# The probability of a cluster is the sum of the posterior probabilities of its states.
first_states = fit.model.posteriors(visits)[:, 0]
memberships = np.add.reduceat(first_states, np.cumsum([0, *sizes[:-1]]), axis=1)
print("Proportion of the sequences in each cluster:", memberships.mean(0).round(2))
print(f"Accuracy: {np.mean(memberships.argmax(1) == kinds):.1%}")
