"""The emission side of the peers that bring none, as whole-array matrix products.

`xp` is NumPy or jax.numpy, and `x` holds one observation a row.
"""

import numpy as np


def kind(emission):
    return type(emission).__name__


def location(emission):
    """The parameter on which updates are compared: symbol probabilities, or the features' means."""
    if kind(emission) == "Independent":
        return np.hstack([location(part) for part in emission.emissions])
    name = {"Gaussian": "means", "GaussianMixture": "means", "Poisson": "rates"}
    return getattr(emission, name.get(kind(emission), "probs"))


def _parts(emission, x):
    edges = np.cumsum([0] + [location(part).shape[-1] for part in emission.emissions])
    return [(part, x[:, a:b]) for part, a, b in zip(emission.emissions, edges, edges[1:])]


def _log_factorial(xp, counts):
    return xp.asarray(np.log(np.arange(256).clip(1)).cumsum())[counts.astype(int)]


def _covariances(emission):
    """Variances (K, C, D), or matrices (K, C, D, D) with axes of 1 where they are tied."""
    k, d = len(emission.means), emission.means.shape[-1]
    means, given = emission.means.reshape(k, -1, d), emission.covariances
    if emission.covariance in ("diag", "spherical"):
        return means, np.broadcast_to(given.reshape(*means.shape[:2], -1), means.shape)
    return means, given.reshape(len(given) if given.ndim > 2 else 1, -1, d, d)


def _components(xp, emission, x):
    """log weight + log density, (T, K, C)."""
    means, spreads = _covariances(emission)
    d = means.shape[-1]
    if spreads.ndim == 3:
        pulls, log_det = means / spreads, np.log(spreads).sum(-1)
        squares = (x**2 @ (1 / spreads).reshape(-1, d).T).reshape(-1, *means.shape[:2])
    else:
        precisions, log_det = np.linalg.inv(spreads), np.linalg.slogdet(spreads)[1]
        pulls = (precisions @ means[..., None])[..., 0]
        white = x @ np.moveaxis(np.linalg.cholesky(precisions), 2, 0).reshape(d, -1)
        squares = (white.reshape(-1, *spreads.shape[:3]) ** 2).sum(-1)
    constant = -0.5 * (d * np.log(2 * np.pi) + log_det + (pulls * means).sum(-1))
    constant = constant + np.log(getattr(emission, "weights", 1))
    return (x @ pulls.reshape(-1, d).T).reshape(-1, *means.shape[:2]) - 0.5 * squares + constant


def log_density(xp, emission, x):
    """(T, K)"""
    p = location(emission)
    match kind(emission):
        case "Categorical":
            return xp.asarray(np.log(p.T))[x]
        case "Bernoulli":
            return x @ np.log(p / (1 - p)).T + np.log1p(-p).sum(1)
        case "Poisson":
            return x @ np.log(p).T - p.sum(1) - _log_factorial(xp, x).sum(1)[:, None]
        case "Multinomial":
            ways = _log_factorial(xp, x.sum(1)) - _log_factorial(xp, x).sum(1)
            return x @ np.log(p).T + ways[:, None]
        case "Gaussian":
            return _components(xp, emission, x)[..., 0]
        case "GaussianMixture":
            terms = _components(xp, emission, x)
            peak = terms.max(-1)
            return peak + xp.log(xp.exp(terms - peak[..., None]).sum(-1))
    return sum(log_density(xp, *part) for part in _parts(emission, x))


def sums(xp, emission, x, gamma):
    """The sufficient statistics. The new `location` is the first divided by the second."""
    match kind(emission):
        case "Categorical":  # JAX only
            counts = xp.zeros(emission.probs.T.shape).at[x].add(gamma).T
            return counts, counts.sum(1, keepdims=True)
        case "Multinomial":
            counts = gamma.T @ x
            return counts, counts.sum(1, keepdims=True)
        case "Bernoulli" | "Poisson":
            return gamma.T @ x, gamma.sum(0)[:, None]
        case "Independent":
            parts = [sums(xp, *part, gamma) for part in _parts(emission, x)]
            rest = [moment for part in parts for moment in part[2:]]
            return xp.hstack([part[0] for part in parts]), parts[0][1], *rest

    shares = gamma[..., None]
    if kind(emission) == "GaussianMixture":
        shares = shares * xp.exp(
            _components(xp, emission, x) - log_density(xp, emission, x)[..., None]
        )
    flat, spreads = shares.reshape(len(x), -1), _covariances(emission)[1]
    if spreads.ndim == 3:
        second = flat.T @ x**2
    else:
        pooled = shares.sum(tuple(axis + 1 for axis in (0, 1) if spreads.shape[axis] == 1))
        second = (pooled.reshape(len(x), -1, 1) * x[:, None]).reshape(len(x), -1).T @ x
    return flat.T @ x, flat.sum(0)[:, None], second
