"""Define a custom emission family by its log-density: a beta-binomial for DNA methylation.

python examples/own_family.py

The observation at each site is the number of methylated reads. This count is overdispersed: it
varies more than a binomial distribution allows.
"""

import numpy as np
from scipy import stats

import fasthmm as fh


class BetaBinomial(fh.Emission):
    """Each row of x contains the number of methylated reads and the total number of reads."""

    parameters = {
        "means": fh.Parameter("K", "probability"),
        "concentrations": fh.Parameter("K", "positive"),
    }
    n_regressors = 1

    def log_density(self, x):
        hits, reads = x[:, :1], x[:, 1:]
        a, b = self.concentrations * self.means, self.concentrations * (1 - self.means)
        return np.where(np.isnan(hits), 0.0, stats.betabinom.logpmf(hits, reads, a, b))

    def sample(self, states, rng, predictors):
        """Simulate the data for this example. Fitting does not require this method."""
        a, b = self.concentrations * self.means, self.concentrations * (1 - self.means)
        return rng.binomial(predictors[:, 0].astype(int), rng.beta(a[states], b[states]))


truth = fh.HMM([0.5, 0.5], [[0.95, 0.05], [0.02, 0.98]], BetaBinomial([0.15, 0.8], [5, 12]))
reads = 1 + np.random.default_rng(0).poisson(12, 3000)
hits, states = truth.sample(3000, regressors=reads, seed=1)

data = fh.Sequences(hits, regressors=reads)
fit = fh.fit(data, 2, BetaBinomial, restarts=4, seed=0)
found, errors = fit.model.emission, fit.uncertainty(data).standard_errors

order = np.argsort(found.means)
print("Estimates +- standard errors:")
for name, i in zip(["unmethylated", "methylated"], order):
    print(
        f"{name}: mean {found.means[i]:.3f} +- {errors['means'][i]:.3f}, "
        f"concentration {found.concentrations[i]:.1f} +- {errors['concentrations'][i]:.1f}"
    )
print(f"Accuracy: {np.mean(fit.model.viterbi(data).path == order[states]):.1%} of the sites")
