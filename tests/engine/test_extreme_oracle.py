"""An oracle for extreme values: every path is listed, and scored in fractions.

Only logarithms are rounded, to 70 digits. It shares no code or method with the library.
"""

import math
from decimal import Context
from fractions import Fraction
from functools import cache
from itertools import pairwise, product

import numpy as np

import fasthmm as fh
from fasthmm.emissions import Gamma, NegativeBinomial, Tied

NEVER = -math.inf
_DIGITS = Context(prec=70)


@cache
def ln(value):
    value = Fraction(value)
    if not value:
        return NEVER
    return Fraction(_DIGITS.ln(_DIGITS.divide(value.numerator, value.denominator)))


def shares(logs):
    """The log of the sum of the exponentials, and each one's share of that sum."""
    peak = max(logs)
    if peak == NEVER:
        return NEVER, np.zeros(len(logs))
    terms = np.array([math.exp(log - peak) if log > peak - 800 else 0.0 for log in logs])
    return peak + Fraction(math.log(terms.sum())), terms / terms.sum()


def determinant(rows):
    if not rows:
        return Fraction(1)
    minors = ([row[:j] + row[j + 1 :] for row in rows[1:]] for j in range(len(rows)))
    return sum((-1) ** j * rows[0][j] * determinant(minor) for j, minor in enumerate(minors))


def normal(x, mean, covariance):
    """By the determinant of the covariance, bordered with the offsets."""
    seen = np.flatnonzero(~np.isnan(x))
    offsets = [Fraction(x[d]) - Fraction(mean[d]) for d in seen]
    matrix = [[Fraction(covariance[d, e]) for e in seen] for d in seen]
    bordered = [*([*row, offset] for row, offset in zip(matrix, offsets)), [*offsets, 0]]
    volume = determinant(matrix)
    return (determinant(bordered) / volume - ln(volume) - len(seen) * ln(2 * math.pi)) / 2


def ln_factorial(n):
    if n < 1000:
        return Fraction(math.lgamma(n + 1))
    return n * ln(n) - n + ln(2 * Fraction(math.pi) * n) / 2 + Fraction(1, 12 * n)


def gamma(x, mean, sd):
    shape, rate = (mean / sd) ** 2, mean / sd**2
    return shape * ln(rate) + (shape - 1) * ln(x) - rate * x - ln_factorial(shape - 1)


def negative_binomial(n, mean, size):
    ways = ln_factorial(n + size - 1) - ln_factorial(size - 1) - ln_factorial(n)
    return ways + size * ln(size / (size + mean)) + n * ln(mean / (size + mean))


def over_columns(density, x, *parameters):
    columns = zip(x, *parameters)
    return sum(density(*map(Fraction, column)) for column in columns if not np.isnan(column[0]))


def as_matrix(emission, *index):
    """The covariance of a state, or of a state's component."""
    if emission.covariance == "tied":
        return emission.covariances[index[:-1]]
    own = emission.covariances[index]
    return own if emission.covariance == "full" else own * np.eye(emission.n_features)


def components(mixture, x, i):
    return [
        ln(weight) + normal(x, mixture.means[i, c], as_matrix(mixture, i, c))
        for c, weight in enumerate(mixture.weights[i])
    ]


def log_density(emission, x, i):
    match emission:
        case None:
            return Fraction(x[i]) if x[i] > NEVER else NEVER
        case fh.Gaussian():
            return normal(x, emission.means[i], as_matrix(emission, i))
        case fh.GaussianMixture():
            return shares(components(emission, x, i))[0]
        case fh.Categorical():
            return ln(emission.probs[i, int(x[0])])
        case fh.Poisson():
            pairs = [(int(n), rate) for n, rate in zip(x, emission.rates[i]) if n == n]
            return sum(n * ln(rate) - Fraction(rate) - ln_factorial(n) for n, rate in pairs)
        case Tied():
            return log_density(emission.emission, x, emission.index[i])
        case Gamma():
            return over_columns(gamma, x, emission.means[i], emission.sds[i])
        case NegativeBinomial():
            return over_columns(negative_binomial, x, emission.means[i], emission.sizes[i])
        case fh.Multinomial():
            counts = list(map(int, x))
            terms = (n * ln(p) - ln_factorial(n) for n, p in zip(counts, emission.probs[i]))
            return ln_factorial(sum(counts)) + sum(terms)
        case fh.Independent():
            columns = np.split(x, np.cumsum([part.n_features for part in emission.emissions]))
            return sum(log_density(*pair, i) for pair in zip(emission.emissions, columns))
    return Fraction(emission.log_density(x[None])[0, i])


class Truth:
    """Everything about one short sequence (T, D)."""

    def __init__(self, model, x, labels=None, transitions=None):
        k, n_steps = model.n_states, len(x)
        transitions = [model.transitions] * n_steps if transitions is None else transitions
        logs, totals, self.filter = {(): 0}, [0], np.zeros((n_steps, k))
        for t in range(n_steps):
            states = range(k) if labels is None or labels[t] < 0 else [labels[t]]
            own = {i: log_density(model.emission, x[t], i) for i in states}
            logs = {
                (*path, i): log + own[i] + ln(transition)
                for (path, log), i in product(logs.items(), states)
                if (transition := transitions[t - 1][path[-1], i] if t else model.start[i])
                and own[i] > NEVER
            }
            so_far, probabilities = shares([*logs.values()])
            np.add.at(self.filter[t], [path[-1] for path in logs], probabilities)
            totals.append(so_far)
        end = np.ones(k) if model.end is None else model.end
        self.logs = {path: log + ln(end[path[-1]]) for path, log in logs.items() if end[path[-1]]}

        total, probabilities = shares([*self.logs.values()])
        self.log_likelihood, self.probabilities = float(total), dict(zip(self.logs, probabilities))
        self.steps = [float(b - a) for a, b in pairwise([*totals[:-1], total])]
        self.posteriors, self.pairs = np.zeros((n_steps, k)), np.zeros((n_steps - 1, k, k))
        for path, probability in self.probabilities.items():
            self.posteriors[range(n_steps), path] += probability
            for t, (i, j) in enumerate(pairwise(path)):
                self.pairs[t, i, j] += probability


def test_the_oracle_gives_a_case_worked_by_hand():
    """Wikipedia's doctor, whose best path has the probability 0.01512."""
    emission = fh.Categorical([[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
    model = fh.HMM([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], emission)
    truth = Truth(model, np.array([[0], [1], [2]]))
    assert max(truth.logs, key=truth.logs.get) == (0, 0, 1)
    assert math.isclose(math.exp(truth.logs[0, 0, 1]), 0.01512)
    assert math.isclose(math.exp(truth.log_likelihood), 0.03628)


def test_the_oracle_keeps_a_small_term_beside_a_huge_one():
    x, covariance = np.array([1.0, 1e36]), np.eye(2)
    assert normal(x, [1, 0], covariance) - normal(x, [0, 0], covariance) == Fraction(1, 2)
