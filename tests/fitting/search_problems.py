"""Simulated problems on which a search for starting values easily misses the optimum.

Each function takes a generator, and gives the true model, the lengths and the options of `fh.fit`.
"""

import numpy as np

import fasthmm as fh


def chain(rng, k, least, most):
    """A matrix in which each state's self-transition lies between `least` and `most`."""
    staying, matrix = rng.uniform(least, most, k), np.zeros((k, k))
    jumps = rng.dirichlet(np.ones(k - 1), k)
    matrix[~np.eye(k, dtype=bool)] = (jumps * (1 - staying)[:, None]).ravel()
    return matrix + np.diag(staying)


def model(transitions, emission):
    return fh.HMM(np.full(emission.n_states, 1 / emission.n_states), transitions, emission)


def bases(*gc_shares):
    return fh.Categorical([[(1 - g) / 2, g / 2, g / 2, (1 - g) / 2] for g in gc_shares])


def two_genome_regions(rng):
    return model(chain(rng, 2, 0.9998, 0.9999), bases(0.38, 0.44)), 500_000, {}


def three_genome_regions(rng):
    return model(chain(rng, 3, 0.9998, 0.9999), bases(0.37, 0.42, 0.48)), 500_000, {}


def slow_levels(rng):
    return model(chain(rng, 3, 0.998, 0.9995), fh.Gaussian([0, 0.15, 0.3], [1, 1, 1])), 100_000, {}


def rare_counts(rng):
    return model(chain(rng, 3, 0.998, 0.9995), fh.Poisson([0.002, 0.02, 0.1])), 100_000, {}


def left_right(rng):
    matrix = 0.9 * np.eye(8) + 0.1 * np.eye(8, k=1)
    matrix[-1, -1] = 1
    emission = fh.Gaussian(rng.normal(0, 1.2, (8, 2)), np.ones((8, 2)))
    return fh.HMM(np.eye(8)[0], matrix, emission), [100] * 300, {"left_right": True}


def alternating_autoregression(rng):
    emission = fh.Regression([[0, 0.5], [0, -0.5]], [1, 1], lags=1)
    return model(chain(rng, 2, 0.05, 0.3), emission), 2000, {"lags": 1}


def rare_narrow_state(rng):
    matrix = [[0.97, 0.0298, 0.0002], [0.0298, 0.97, 0.0002], [0.05, 0.05, 0.9]]
    return model(matrix, fh.Gaussian([0, 2, -0.7], [1, 1, 0.06])), 20_000, {}


def rare_state_in_large_data(rng):
    """A narrow state or one with few symbols, at one step in 500 to 2,000."""
    entering = rng.uniform(5e-5, 2e-4)
    matrix = [
        [0.97, 0.03 - entering, entering],
        [0.03 - entering, 0.97, entering],
        [0.04, 0.04, 0.92],
    ]
    emissions = [
        fh.Gaussian([0, 2, rng.uniform(-1, 3)], [1, 1, 0.05]),
        fh.Categorical([*rng.dirichlet(np.full(8, 3), 2), rng.dirichlet(np.full(8, 0.2))]),
    ]
    return model(matrix, emissions[rng.integers(2)]), int(rng.integers(100_000, 700_000)), {}


def rare_state_beside_a_wide_one(rng):
    matrix = [[0.98, 0.0199, 0.0001], [0.0199, 0.98, 0.0001], [0.025, 0.025, 0.95]]
    means, sds = [0, rng.choice([0, 300]), rng.uniform(-1, 1)], [1, 10 ** rng.uniform(0.5, 2), 0.1]
    return model(matrix, fh.Gaussian(means, np.square(sds))), int(rng.integers(20_000, 200_000)), {}


def twelve_labels(rng):
    emission = fh.Gaussian(rng.normal(0, 2, (6, 2)), np.ones((6, 2)))
    return model(chain(rng, 6, 0.8, 0.98), emission), 5000, {"labels": 12}


def ordinary(rng):
    k = rng.integers(2, 11)
    emission = fh.Gaussian(rng.normal(0, 1.5, (k, 2)), rng.uniform(0.3, 1.5, (k, 2)))
    return model(chain(rng, k, 0.7, 0.98), emission), [400] * 20, {}


def short_series(rng):
    """Three to five overlapping states, of any persistence, in a few hundred steps."""
    k, length = rng.integers(3, 6), int(rng.integers(150, 800))
    emissions = [
        fh.Gaussian(rng.normal(0, 1.5, k), rng.uniform(0.2, 1.5, k)),
        fh.Poisson(rng.gamma(2, 4, k)),
        fh.Categorical(rng.dirichlet(np.full(6, 0.7), k)),
    ]
    return model(chain(rng, k, rng.uniform(0, 0.8), 0.95), emissions[rng.integers(3)]), length, {}


def cycle_of_symbols(rng):
    k = rng.integers(3, 7)
    matrix = 0.9 * np.roll(np.eye(k), 1, 1) + 0.1 / k
    return model(matrix, fh.Categorical(rng.dirichlet(np.full(4, 2), k))), 10_000, {}


def slow_variances(rng):
    return model(chain(rng, 3, 0.998, 0.9995), fh.Gaussian([0, 0, 0], [1, 1.3, 1.7])), 30_000, {}


PROBLEMS = [
    two_genome_regions,
    three_genome_regions,
    slow_levels,
    rare_counts,
    left_right,
    alternating_autoregression,
    rare_narrow_state,
    rare_state_in_large_data,
    rare_state_beside_a_wide_one,
    twelve_labels,
    ordinary,
    short_series,
    cycle_of_symbols,
    slow_variances,
]


def draw(problem, seed):
    """The true model, data from it and the options of `fh.fit`, with any labels filled in."""
    rng = np.random.default_rng(seed)
    truth, lengths, options = problem(rng)
    x, states = truth.sample(lengths, seed=seed)
    if "labels" in options:
        is_known = rng.permutation(len(states)) < options["labels"]
        options["labels"] = np.where(is_known, states, -1)
    return truth, x, options
