"""An emission family of your own, in plain NumPy: an animal's turns, as von Mises angles.

python examples/own_family.py
"""

import numpy as np
from scipy import optimize, special

import fasthmm as fh

SHARPEST = 1e4


def concentration(length):
    """The concentration at which the mean of unit vectors has this length."""

    def excess(kappa):
        return special.i1e(kappa) / special.i0e(kappa) - length

    return optimize.brentq(excess, 0, SHARPEST) if excess(SHARPEST) > 0 else SHARPEST


class VonMises(fh.Emission):
    n_features = 1

    def __init__(self, directions, concentrations):
        self.directions, self.concentrations = np.array(directions), np.array(concentrations)
        self.n_states = len(directions)

    def log_density(self, x):
        """All that inference needs. A missing angle is NaN, and must count as log 1."""
        closeness = self.concentrations * (np.cos(x - self.directions) - 1)
        return np.nan_to_num(closeness - np.log(2 * np.pi * special.i0e(self.concentrations)))

    def statistics(self, x, posteriors):
        """Sums that add up over batches."""
        seen = ~np.isnan(x[:, 0])
        weights = posteriors[seen]
        return {"count": weights.sum(axis=0), "resultant": np.exp(1j * x[seen, 0]) @ weights}

    def update(self, statistics):
        mean = statistics["resultant"] / np.maximum(statistics["count"], 1e-300)
        return VonMises(np.angle(mean), [concentration(length) for length in abs(mean)])

    @classmethod
    def initial(cls, x, posteriors, rng):
        """For fh.fit: one update under its guess of the states."""
        blank = cls(*np.zeros((2, posteriors.shape[1])))
        return blank.update(blank.statistics(x, posteriors))

    def sample(self, states, rng):
        return rng.vonmises(self.directions[states], self.concentrations[states])


truth = fh.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], VonMises([0.0, 2.5], [6.0, 1.0]))
tracks, states = truth.sample([500] * 10, seed=0)
for track in tracks:
    track[::25] = np.nan

model = fh.fit(tracks, 2, VonMises, seed=0).model
order = np.argsort(-model.emission.concentrations)
for name, state in zip(["travelling", "foraging"], order):
    print(
        f"{name}: direction {model.emission.directions[state]:.1f}, "
        f"concentration {model.emission.concentrations[state]:.1f}"
    )
path = np.concatenate(model.viterbi(tracks).path)
print(f"Accuracy: {np.mean(path == order[np.concatenate(states)]):.1%} of the states")
