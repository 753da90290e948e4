"""`fh.check_family` accepts what keeps the contract, and names each way of breaking it."""

import runpy

import numpy as np
import pytest
from scipy import stats

import fasthmm as fh
from tests.emissions import oracle
from tests.emissions.test_own_family import Arrivals
from tests.support import ROOT

STICKY = [[0.9, 0.1], [0.2, 0.8]]
DOSES = np.random.default_rng(0).normal(size=300)


def data_of(emission, seed=0):
    regressors = DOSES if emission.n_regressors else None
    x, _ = oracle.sticky_model(emission).sample(300, regressors=regressors, seed=seed)
    return fh.Sequences(x, regressors=regressors)


@pytest.mark.parametrize("family", oracle.FAMILIES)
def test_built_in_families_pass_with_missing_values(family):
    emission = oracle.random_emission(family, 2, 2)
    fh.check_family(emission, oracle.observations(emission, 300, missing=0.1))


def test_a_mixture_passes_on_so_few_steps_that_its_components_collapse():
    emission = oracle.random_emission("mixture full", 3, 3, seed=4)
    fh.check_family(emission, oracle.sticky_model(emission).sample(12, seed=4).observations)


BUILT_IN = [
    fh.StudentT([[0, 1], [3, 2]], [[1, 2], [2, 1]], [[3, 5], [30, 9]]),
    fh.Gamma([1, 9], [2, 1]),
    fh.Gamma([1, 9], [1, 3], [0.3, 0]),
    fh.VonMises([0, 3], [0.5, 8]),
    fh.NegativeBinomial([2, 20], [1, 500]),
    fh.Poisson([0, 4]),
    fh.Gaussian([1e9, 1e9 + 3], [1, 4]),
    fh.Gaussian([0, 3e-9], [1e-18, 4e-18]),
    fh.Regression([[0, 0.5, 2], [4, 0.2, -1]], [1, 2], lags=1),
    fh.Categorical([[0.2, 0, 0.8], [0.3, 0.3, 0.4]], symbols=["a", "b", "c"]),
    fh.Categorical([STICKY, np.fliplr(STICKY)], symbols=["a", "b"]),
    fh.Tied(fh.Independent(fh.Poisson([1, 9]), fh.Gaussian([0, 1], [1, 1])), [0, 1, 0]),
]


@pytest.mark.parametrize("emission", BUILT_IN, ids=lambda emission: type(emission).__name__)
def test_built_in_families_pass(emission):
    fh.check_family(emission, data_of(emission))


class Normal(fh.Emission):
    """It has all that a family may have. Its density lacks the constant, which does no harm."""

    parameters = {"centres": fh.Parameter("K"), "sds": fh.Parameter("K", "positive")}

    def terms(self, x):
        return -0.5 * ((x - self.centres) / self.sds) ** 2 - np.log(self.sds)

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, self.terms(x))

    def statistics(self, x, posteriors):
        weights, x = posteriors * ~np.isnan(x), np.where(np.isnan(x), 0.0, x)
        return np.array([(weights * x**power).sum(0) for power in range(3)])

    def update(self, sums):
        centres = sums[1] / sums[0]
        return type(self)(centres, np.sqrt(sums[2] / sums[0] - centres**2))

    def gradient(self, sums):
        return {"centres": (sums[1] - self.centres * sums[0]) / self.sds**2}

    def sample(self, states, rng):
        return rng.normal(self.centres[states], self.sds[states])

    def marginals(self, x):
        return fh.Marginals(stats.norm(self.centres[:, None], self.sds[:, None]))


VALUES = [0, 4], [0.5, 2]
X = data_of(Normal(*VALUES))


class Numerical(Normal):
    statistics, update, gradient = fh.Emission.statistics, fh.Emission.update, fh.Emission.gradient


class EqualSpreads(Normal):
    def update(self, sums):
        free = super().update(sums)
        return EqualSpreads(free.centres, np.full(2, np.average(free.sds**2, 0, sums[0]) ** 0.5))


class Uniform(fh.Emission):
    parameters = {"ends": fh.Parameter("K", "positive")}

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, stats.uniform.logpdf(x, 0, self.ends))

    def sample(self, states, rng):
        return rng.uniform(0, self.ends[states])


OWN = [
    Normal(*VALUES),
    Normal([1], [2]),
    Numerical(*VALUES),
    EqualSpreads([0, 4], [1, 1]),
    Uniform([1, 5]),
    Arrivals([2, 9]),
    fh.Independent(fh.Poisson([1, 5]), Normal(*VALUES)),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("emission", OWN, ids=lambda emission: type(emission).__name__)
def test_sound_families_pass(emission, seed):
    fh.check_family(emission, data_of(emission, seed))


def test_the_example_passes():
    example = runpy.run_path(str(ROOT / "examples" / "own_family.py"))
    fh.check_family(example["found"], example["data"])


def in_place(self, x):
    x -= 1


def mutating(self, sums):
    vars(self).update(vars(Normal.update(self, sums)))
    return self


def stretched(self, sums):
    best = Normal.update(self, sums)
    return type(self)(best.centres, 1.1 * best.sds)


def extra_argument(self, centres, sds, power=2):
    Normal.__init__(self, centres, sds)
    self.power, self.sds = power, 2 * self.sds


def counts_missing(self, x, posteriors):
    return np.vstack([posteriors.sum(0), Normal.statistics(self, x, posteriors)[1:]])


good_density, good_statistics = Normal.log_density, Normal.statistics
FAULTS = {
    r"log_density.* must have the shape \(300, 2\)": {
        "log_density": lambda self, x: good_density(self, x).T
    },
    "given 1 of the rows.* shape": {"log_density": lambda self, x: good_density(self, x).squeeze()},
    "log_density raised .* read-only": {"log_density": in_place},
    "nan for a missing observation": {"log_density": Normal.terms},
    "must have a log-density of 0": {"log_density": lambda self, x: self.terms(np.nan_to_num(x))},
    "must be finite, or -inf": {"log_density": lambda self, x: self.terms(x) + np.log(x)},
    "nan_to_num has made finite": {
        "log_density": lambda self, x: np.nan_to_num(self.terms(x) + np.log(x > [-9, 0]))
    },
    "impossible in every state": {"log_density": lambda self, x: self.terms(x) + np.log(x > 0)},
    "must not depend on other rows": {
        "log_density": lambda self, x: good_density(self, x - np.nanmean(x))
    },
    "set n_lags": {"log_density": lambda self, x: good_density(self, x - np.roll(x, 1))},
    "cannot be rebuilt": {"__init__": extra_argument},
    "cannot be saved": {"settings": ("link",), "link": np.exp},
    "must define update too": {"update": fh.Emission.update},
    "do not add up": {"statistics": lambda self, x, p: good_statistics(self, x, p) / len(x)},
    "does not scale": {"statistics": lambda self, x, p: good_statistics(self, x, p > 0.25)},
    "leave out missing": {"statistics": counts_missing},
    "must return an emission": {"update": lambda self, sums: None},
    "changes the emission": {"update": mutating},
    "lowers the expected": {"update": lambda self, sums: type(self)(sums[1] / sums[0], [9, 9])},
    "does not reach the maximum": {"update": stretched},
    "although `frozen` names it": {"update": lambda self, s, frozen=(): Normal.update(self, s)},
    "initial must return": {"initial": classmethod(lambda cls, x, p, rng: cls([0], [1]))},
    "gradient must return": {"gradient": lambda self, sums: {"centres": sums}},
    r"gradient\['centres'\] is 2 times": {
        "gradient": lambda self, sums: Normal.gradient(self, 2 * sums)
    },
    "marginals disagrees": {
        "marginals": lambda self, x: fh.Marginals(
            stats.norm(self.centres[:, None], self.sds[:, None] ** 2)
        )
    },
    r"broadcast to \(300, 2, 1\)": {
        "marginals": lambda self, x: fh.Marginals(stats.norm(self.centres, self.sds))
    },
    "sample disagrees": {
        "sample": lambda self, states, rng: rng.normal(self.centres[states], self.sds[states] ** 2)
    },
    "sample must return a row": {"sample": lambda self, states, rng: rng.normal(self.centres)},
    "same seed": {"sample": lambda self, s, rng: Normal.sample(self, s, np.random.default_rng())},
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message):
    faulty = type("Faulty", (Normal,), FAULTS[message])
    with pytest.raises(ValueError, match=f"^Faulty.*{message}"):
        fh.check_family(faulty(*VALUES), X)


def test_a_faulty_part_is_found_inside_a_composite():
    faulty = type("Faulty", (Normal,), {"log_density": Normal.terms})(*VALUES)
    whole = fh.Tied(fh.Independent(fh.Poisson([1, 5]), faulty), [0, 1, 0])
    with pytest.raises(ValueError, match="^Faulty.log_density gives nan"):
        fh.check_family(whole, data_of(whole))


def test_a_class_or_too_little_data_is_refused():
    with pytest.raises(TypeError, match="must be an instance"):
        fh.check_family(Normal, X)
    with pytest.raises(ValueError, match="two or more steps"):
        fh.check_family(Normal(*VALUES), [1.0, np.nan])


def test_a_support_may_depend_on_a_parameter():
    class Uniform(fh.Emission):
        parameters = {"widths": fh.Parameter("K", "positive")}

        def log_density(self, x):
            return np.where(np.isnan(x), 0, stats.uniform(0, self.widths).logpdf(x))

        def marginals(self, x):
            return fh.Marginals(stats.uniform(0, self.widths[:, None]))

    fh.check_family(Uniform([1, 9]), np.linspace(0.1, 8, 50))
