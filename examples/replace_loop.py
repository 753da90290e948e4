"""Compare a hand-written forward algorithm with `fasthmm.textbook` and with one batched call.

python examples/replace_loop.py
"""

import time

import numpy as np

import fasthmm as fh
from fasthmm import textbook


def by_hand(A, B, pi, obs):
    predicted, total = pi, 0.0
    for symbol in obs:
        alpha = predicted * B[:, symbol]
        total += np.log(alpha.sum())
        predicted = alpha / alpha.sum() @ A
    return total


rng = np.random.default_rng(0)
A, B, pi = rng.dirichlet(np.ones(5), 5), rng.dirichlet(np.ones(12), 5), np.full(5, 0.2)
model = fh.HMM(pi, A, fh.Categorical(B))
batch = np.array(model.sample([200] * 500, seed=0).observations)

ways = {
    "hand-written loop": lambda: [by_hand(A, B, pi, obs) for obs in batch],
    "textbook function": lambda: [textbook.log_likelihood(A, B, pi, obs) for obs in batch],
    "one batched call": lambda: model.log_likelihood(batch),
}
expected = ways["hand-written loop"]()
for name, way in ways.items():
    # This check also loads the compiled kernels, so that the timing excludes their loading.
    np.testing.assert_allclose(way(), expected, rtol=1e-10)
    began = time.perf_counter()
    total = sum(way())
    print(f"{name:>18}: {total:,.6f} in {1000 * (time.perf_counter() - began):7.2f} ms")
