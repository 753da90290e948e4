"""hmmlearn through its public methods, less the initialisation that `fit` would repeat."""

import copy
import functools
import logging

import numpy as np
from hmmlearn import base, hmm

from bench import densities

logging.getLogger("hmmlearn").setLevel(logging.ERROR)


class Custom(base.BaseHMM):
    """The families that hmmlearn lacks, added in its documented way."""

    def _compute_log_likelihood(self, X):
        return densities.log_density(np, self.emission, X)

    def _initialize_sufficient_statistics(self):
        return {**super()._initialize_sufficient_statistics(), "sums": [0, 0, 0]}

    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, forward, backward):
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, forward, backward)
        more = densities.sums(np, self.emission, X, posteriors)
        stats["sums"] = [total + part for total, part in zip(stats["sums"], more)]

    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.location_ = stats["sums"][0] / stats["sums"][1]


def estimator(model, implementation):
    """The same model in hmmlearn, and the attribute that holds its `densities.location`."""
    e, k = model.emission, len(model.start)
    options = {"n_iter": 1, "init_params": "", "implementation": implementation}
    match densities.kind(e):
        case "Categorical":
            peer, location = hmm.CategoricalHMM(k, **options), "emissionprob_"
        case "Multinomial":
            peer, location = hmm.MultinomialHMM(k, **options), "emissionprob_"
        case "Poisson":
            peer, location = hmm.PoissonHMM(k, **options), "lambdas_"
        case "Gaussian":
            peer, location = hmm.GaussianHMM(k, e.covariance, **options), "means_"
        case "GaussianMixture":
            peer = hmm.GMMHMM(k, e.weights.shape[1], covariance_type=e.covariance, **options)
            peer.weights_, location = e.weights.copy(), "means_"
        case _:
            peer, location = Custom(k, **options), "location_"
            peer.emission = e
    peer.startprob_, peer.transmat_ = model.start.copy(), model.transitions.copy()
    setattr(peer, location, densities.location(e).copy())
    peer.n_features = densities.location(e).shape[-1]
    if location == "means_":
        peer.covars_ = e.covariances.copy()
    peer._init = lambda X, lengths=None: None  # GMMHMM's runs k-means even if nothing needs it
    return peer, location


def scaling(case, job, implementation="scaling"):
    peer, location = estimator(case.model, implementation)
    x = case.x.reshape(len(case.x), -1)
    if densities.kind(case.model.emission) in ("Categorical", "Multinomial", "Poisson"):
        x = x.astype(int)
    if isinstance(peer, hmm.MultinomialHMM):
        peer.n_trials = x[0].sum()
    data = (x,) if len(case.lengths) == 1 else (x, case.lengths)
    if job == "em":
        return lambda: copy.copy(peer).fit(*data), lambda new: (
            new.transmat_,
            getattr(new, location),
        )
    method = {
        "log_likelihood": peer.score,
        "viterbi": peer.predict,
        "posteriors": peer.predict_proba,
    }
    return functools.partial(method[job], *data), np.asarray


log_mode = functools.partial(scaling, implementation="log")
