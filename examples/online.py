"""Fit a stream of batches by online EM, until the held-out log-likelihood stops improving.

python examples/online.py
"""

import itertools

import numpy as np

import fasthmm as fh

truth = fh.HMM(
    [0.4, 0.3, 0.3], 0.85 * np.eye(3) + 0.05, fh.Gaussian([[-2], [0], [2]], [[1], [0.5], [1]])
)
batches = (truth.sample([100] * 50, seed=n).observations for n in itertools.count())
held_out = next(batches)

model = fh.fit(next(batches), 3, fh.Gaussian, restarts=1, max_iter=1, tol=None, seed=0).model
statistics, best, best_score, waited = None, model, -np.inf, 0
for n, batch in enumerate(batches, 1):
    fresh = model.statistics(batch)
    weight = n**-0.6  # The weight of the newest batch decreases, so that the estimates converge.
    statistics = fresh if statistics is None else (1 - weight) * statistics + weight * fresh
    model = model.update(statistics)

    score = model.log_likelihood(held_out).sum()
    waited += 1
    if score > best_score + 0.1:
        best, best_score, waited = model, score, 0
    if waited == 15:
        break

print(f"Stopped after {n} batches. Means: {best.emission.means.ravel().round(1)}")
print(f"Held-out log-likelihood of the fitted model: {best_score:.1f}")
print(f"Held-out log-likelihood of the true model: {truth.log_likelihood(held_out).sum():.1f}")
