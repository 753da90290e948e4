"""Fill values and outliers, in every family and task, against an oracle in fractions."""

import tracemalloc
import zlib

import numpy as np
import pytest
from scipy import sparse

import fasthmm as fh
from fasthmm.emissions import Gamma, NegativeBinomial, Regression, Tied
from fasthmm.transitions import Logistic, SemiMarkov, StayOrJump
from tests.engine.test_extreme_oracle import Truth, components, shares

HALF, STICKY = [0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]]
LEVELS = fh.HMM(HALF, STICKY, fh.Gaussian([0, 3], [1, 1]))
FILLS = [-9999, 1e6, 1e20, -1e20, 9.969209968386869e36, 1e100]
COUNTS = [999_999, 1e9, 1e15, 2.0**63]

CHAINS = {
    "mixing": ([0.5, 0.3, 0.2], [[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.3, 0.3, 0.4]], None),
    "one way in and out": (
        [1, 0, 0],
        [[0.8, 0.1, 0.1], [0.2, 0.5, 0.1], [0.3, 0.3, 0.4]],
        [0, 0.2, 0],
    ),
    "left-right": ([0.9, 0.1, 0], [[0.6, 0.3, 0.1], [0, 0.7, 0.3], [0, 0, 0.9]], [0, 0, 0.1]),
    "never stays": ([0.5, 0.3, 0.2], [[0, 0.6, 0.4], [0.3, 0, 0.7], [0.5, 0.5, 0]], None),
    "apart": ([0.5, 0.3, 0.2], [[1, 0, 0], [0, 0.6, 0.4], [0, 0.3, 0.7]], None),
}

MEANS = np.array([[0.0, 0.5], [1.0, 0.5], [-0.7, 0.5]])
CROSSED = np.array([[0.1, 0.2], [0.3, 0.0], [0.0, 0.3]])  # 0.1 + 0.2 is not quite 0.3
SLANTED = np.array([[1.0, 0.3], [0.3, 0.5]])
SPLIT = np.stack([MEANS, MEANS + np.array([0.8, 0])], 1)
WEIGHTS = [[0.5, 0.5], [0.2, 0.8], [1, 0]]
ALIKE = fh.Gaussian([0.5] * 3, [1e-6] * 3)


class Laplace(fh.Emission):
    n_states, n_features = 3, 1

    def log_density(self, x):
        return np.where(np.isnan(x), 0.0, -abs(x - np.zeros(3)))

    def statistics(self, x, posteriors):
        return posteriors.sum(0)


FAMILIES = {
    "an alike column": fh.Gaussian(MEANS, [[1, 1e-6], [2, 1e-6], [0.5, 1e-6]]),
    "equal variances": fh.Gaussian(CROSSED, [0.3] * 3, "spherical"),
    "a wide state": fh.Gaussian(MEANS, [[4, 4], [1, 0.01], [1, 0.01]]),
    "tied": fh.Gaussian(CROSSED, SLANTED, "tied"),
    "full": fh.Gaussian(MEANS, [SLANTED, SLANTED, SLANTED / 2], "full"),
    "mixture": fh.GaussianMixture(WEIGHTS, SPLIT, np.full((3, 2, 2), [0.7, 1e-3])),
    "tied mixture": fh.GaussianMixture(WEIGHTS, SPLIT, [np.diag([0.7, 1e-3])] * 3, "tied"),
    "poisson": fh.Poisson([[1, 2.5], [3, 2.5], [3, 1]]),
    "multinomial": fh.Multinomial([[0.2, 0.3, 0.5], [0.3, 0.2, 0.5], [0.3, 0.3, 0.4]]),
    "gamma": Gamma([[1, 2], [2, 2], [0.5, 2]], [[1, 0.3], [2**0.5, 0.3], [1, 0.3]]),
    "negative binomial": NegativeBinomial([[1, 2.5], [3, 2.5], [6, 1]], [[4, 9], [2, 9], [4, 1e5]]),
    "shared states": Tied(fh.Gaussian(CROSSED[:2], [0.3] * 2, "spherical"), [0, 1, 0]),
    "independent": fh.Independent(fh.Gaussian(MEANS[:, 0], [1] * 3), ALIKE),
    "a user's part": fh.Independent(fh.Gaussian(MEANS[:, 0], [1] * 3), Laplace()),
    "precomputed": None,
}


def spoiled(emission, rng, n_steps=5):
    """Ordinary steps, with one fill value in a few cells, a row or a column."""
    is_count = isinstance(emission, fh.Poisson | fh.Multinomial | NegativeBinomial)
    shape = n_steps, 3 if emission is None else emission.n_features
    x = rng.poisson(2.0, shape).astype(float) if is_count else rng.normal(0.5, 0.05, shape)
    x[:, 0] += 0 if is_count else rng.normal(size=n_steps)
    fill, t = rng.choice(COUNTS if is_count else FILLS), rng.integers(n_steps)
    places = [(t, -1), (t,), (slice(t, t + 2),), (slice(None), -1), rng.random(shape) < 0.3]
    x[places[rng.integers(len(places))]] = fill
    if not isinstance(emission, fh.Multinomial | None) and rng.random() < 0.3:
        x[rng.integers(n_steps), 0] = np.nan
    return abs(x) if isinstance(emission, Gamma) else x


def close(found, right):
    np.testing.assert_allclose(found, right, rtol=0, atol=1e-8)


def same_score(found, right):
    np.testing.assert_allclose(found, np.array(right, float), rtol=1e-10, atol=1e-10)


def check_paths(model, x, truth, **options):
    ranked = sorted(truth.logs.values(), reverse=True)
    path, log_prob = model.viterbi(x, **options)
    assert ranked[0] - truth.logs[tuple(path)] < 1e-8
    same_score(log_prob, ranked[0])

    paths, log_probs = model.best_paths(x, 3, **options)
    assert len(set(map(tuple, paths))) == 3
    same_score(log_probs, ranked[:3])
    for path, right in zip(paths, ranked):
        assert abs(truth.logs[tuple(path)] - right) < 1e-8 + 1e-10 * (ranked[0] - right)

    drawn = model.sample_paths(x, 400, seed=0, **options)
    assert all(truth.probabilities[tuple(path)] > 1e-9 for path in drawn)
    assert abs(np.eye(3)[drawn].mean(0) - truth.posteriors).max() < 0.13  # five standard errors


def check_counts(statistics, truths, weights):
    def total(part):
        return sum(weight * part(truth) for truth, weight in zip(truths, weights))

    same_score(statistics.log_likelihood, total(lambda truth: truth.log_likelihood))
    close(statistics.start, total(lambda truth: truth.posteriors[0]))
    close(statistics.end, total(lambda truth: truth.posteriors[-1]))
    close(statistics.transitions, total(lambda truth: truth.pairs.sum(0)))


def seeded(*names):
    return np.random.default_rng(zlib.crc32(" ".join(names).encode()))


def model_of(chain, family):
    start, transitions, end = CHAINS[chain]
    return fh.HMM(start, transitions, FAMILIES[family], end)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("chain", CHAINS)
def test_every_result_is_right(chain, family):
    model, rng = model_of(chain, family), seeded(chain, family)
    batch = [spoiled(model.emission, rng) for _ in range(4)]
    truths = [Truth(model, x) for x in batch]
    for x, truth in zip(batch, truths):
        close(model.posteriors(x), truth.posteriors)
        close(model.filter(x), truth.filter)
        same_score(model.step_log_likelihoods(x), truth.steps)
        check_paths(model, x, truth)
    same_score(model.log_likelihood(batch), [truth.log_likelihood for truth in truths])
    close(model.pair_posteriors(batch), [truth.pairs for truth in truths])
    weights = [1, 0.5, 0, 2]
    check_counts(model.statistics(batch, weights=weights), truths, weights)


@pytest.mark.parametrize("family", ["an alike column", "a wide state", "tied", "poisson"])
@pytest.mark.parametrize("chain", ["mixing", "apart"])
def test_labels_may_rule_out_the_state_that_explains_an_outlier(chain, family):
    model, rng = model_of(chain, family), seeded(chain, family, "labels")
    batch = [spoiled(model.emission, rng) for _ in range(6)]
    labels = [np.where(rng.random(5) < 0.3, rng.integers(1, 3, 5), -1) for _ in batch]
    truths = [Truth(model, *pair) for pair in zip(batch, labels)]
    check_counts(model.statistics(batch, labels=labels), truths, np.ones(6))


@pytest.mark.parametrize("family", ["an alike column", "a wide state"])
def test_a_matrix_for_each_transition(family):
    model, rng = model_of("mixing", family), seeded(family, "moves")
    choices = np.array([CHAINS[name][1] for name in ("mixing", "never stays", "apart")])
    batch = [np.ones((3, 2)), *(spoiled(model.emission, rng) for _ in range(6))]
    matrices = [choices[rng.integers(3, size=len(x) - 1)] for x in batch]
    found = zip(batch, matrices, model.pair_posteriors(batch, transitions=matrices))
    for x, own, pairs in found:
        truth = Truth(model, x, transitions=own)
        close(pairs, truth.pairs)
        check_paths(model, x, truth, transitions=own)


@pytest.mark.parametrize("family", ["mixture", "tied mixture"])
@pytest.mark.parametrize("chain", ["mixing", "never stays"])
def test_a_mixtures_components_get_their_own_shares(chain, family):
    model, rng = model_of(chain, family), seeded(chain, family, "components")
    for _ in range(4):
        x = spoiled(model.emission, rng)
        within = [[shares(components(model.emission, row, i))[1] for i in range(3)] for row in x]
        visits = np.einsum("ti,tic->ic", Truth(model, x).posteriors, within)
        close(model.statistics(x).emission.visits, visits)


@pytest.mark.parametrize("place", ["tied", "tied twice", "beside a user's part"])
def test_so_do_those_of_a_mixture_inside_another_family(place):
    mixture, rng = FAMILIES["mixture"], seeded(place)
    emission, index = {
        "tied": (Tied(mixture, [1, 0, 1]), [1, 0, 1]),
        "tied twice": (Tied(Tied(mixture, [2, 1]), [1, 1, 0]), [1, 1, 2]),
        "beside a user's part": (fh.Independent(mixture, Laplace()), [0, 1, 2]),
    }[place]
    model = fh.HMM(*CHAINS["mixing"][:2], emission)
    x = rng.normal(0.5, [1, 0.03, 1], (4, 3))[:, : emission.n_features]
    x[2, 1] = 1e20
    within = [[shares(components(mixture, row[:2], i))[1] for i in index] for row in x]
    posteriors = Truth(model, x).posteriors
    visits = np.einsum("ti,tic,im->mc", posteriors, within, np.eye(3)[index])
    for found in model.statistics(x).emission, emission.statistics(x, posteriors):
        close((found[0] if isinstance(found, tuple) else found).visits, visits)


@pytest.mark.parametrize("chain", ["mixing", "left-right"])
def test_an_update_counts_ordinary_and_spoiled_sequences_once_each(chain):
    model, rng = model_of(chain, "an alike column"), seeded(chain, "update")
    batch = [rng.normal(0.5, [1, 1e-3], (n, 2)) for n in (4, 5, 3, 4)]
    batch[1][2, 1] = batch[3][0, 1] = 1e20
    posteriors, x = np.vstack([Truth(model, x).posteriors for x in batch]), np.vstack(batch)
    means = model.update(model.statistics(batch)).emission.means
    np.testing.assert_allclose(means, posteriors.T @ x / posteriors.sum(0)[:, None], rtol=1e-8)


@pytest.mark.parametrize("chain", ["mixing", "apart"])
@pytest.mark.parametrize("lengths", [[40_000], [30] * 200], ids=["cut", "in lanes"])
def test_an_alike_column_cannot_matter_on_any_route(chain, lengths):
    model = model_of(chain, "an alike column")
    x = np.column_stack([seeded(chain).normal(size=sum(lengths)), np.full(sum(lengths), 0.5)])
    filled = x.copy()
    filled[100::1234, 1], filled[777, 1] = -9999, 1e36
    close(model.posteriors(filled, lengths), model.posteriors(x, lengths))
    assert np.array_equal(model.viterbi(filled, lengths).path, model.viterbi(x, lengths).path)


@pytest.mark.parametrize(
    ("emission", "far"),
    [
        (fh.StudentT([[0, 0], [2, 0]], [[1, 1], [0.5, 1]], [[5, 1e12], [3, 1e12]]), 1e36),
        (fh.VonMises([[0, 0], [2, 0]], [[1, 1e12], [3, 1e12]]), 3),
    ],
    ids=["t", "von Mises"],
)
def test_nor_can_one_whose_tails_are_thin_only_by_its_parameters(emission, far):
    model = fh.HMM(HALF, STICKY, emission)
    close(model.posteriors([[1, 0], [1.4, far]]), model.posteriors([[1, 0], [1.4, 0]]))


@pytest.mark.parametrize("fill", FILLS)
def test_a_fill_value_under_equal_variances_goes_to_the_nearer_state(fill):
    x = np.array([0, fill, 0])
    close(LEVELS.posteriors(x)[1], [fill < 0, fill > 0])
    assert LEVELS.viterbi(x).path[1] == (fill > 0)


def test_a_state_that_is_far_behind_for_long():
    model = fh.HMM(HALF, np.eye(2), fh.Categorical([[0.9, 0.1], [0.1, 0.9]]))
    x = np.repeat([0, 1], 100_000)
    close(model.posteriors(x), 0.5)
    close(model.filter(x)[-2:], [[0.9, 0.1], [0.5, 0.5]])
    close(model.statistics(x).transitions / (len(x) - 1), np.eye(2) / 2)


def test_huge_scores_that_cancel_leave_the_small_ones():
    model = fh.HMM(HALF, [[0.5, 0.5], [0, 0.5]], None, [0, 0.5])
    table = np.array([[-1.0, -2.0], [1e20, 1e20], [-1e20, -1e20], [1e30, -3.0]])
    same_score(model.log_likelihood(table), Truth(model, table).log_likelihood)


@pytest.mark.parametrize("size", [1e9, 1e20, 1e99])
@pytest.mark.parametrize("copies", [1, 100], ids=["alone", "in lanes"])
def test_a_huge_positive_score_may_bring_a_state_back(size, copies):
    model = fh.HMM([0.3, 0.7], np.eye(2))
    table = np.array([[0, -2.0], [0, -size], [0, size], [0, 0.5]])
    truth, batch = Truth(model, table), [table] * copies
    same_score(model.log_likelihood(batch), truth.log_likelihood)
    close(model.filter(batch), [truth.filter] * copies)
    assert not np.any(model.viterbi(batch).path)
    same_score(model.best_paths(table, 2).log_probs, sorted(truth.logs.values())[::-1])
    close(model.stream().update(table), truth.filter)

    stream = model.stream()
    stream.update(table[:2])
    with pytest.raises(ValueError, match="so improbable that float64 cannot compare them"):
        stream.update(table[2])


@pytest.mark.parametrize("chain", ["mixing", "left-right"])
def test_a_stream_goes_on_through_fill_values(chain):
    model, rng = model_of(chain, "an alike column"), seeded(chain, "stream")
    model = fh.HMM(
        model.start, model.transitions / model.transitions.sum(1)[:, None], model.emission
    )
    x = rng.normal(0.5, [1, 1e-3], (5, 2))
    x[[0, 2], 1] = 1e20, -9999
    truth, one, two = Truth(model, x), model.stream(), model.stream(2)
    close([one.update(step) for step in x], truth.filter)
    same_score(one.log_likelihood, truth.log_likelihood)
    close(model.forecast(x, 1), truth.filter[-1:] @ model.transitions)
    two.update([x[:1], x[:2]])
    close(np.vstack(two.update([x[1:], x[2:]])), np.vstack([truth.filter[1:], truth.filter[2:]]))


def test_a_stream_refuses_to_rank_states_whose_digits_it_has_lost():
    model = model_of("never stays", "a wide state")
    x, stream = np.array([[0, 0.5], [0, 1e20], [0, 1e20]]), model.stream()
    stream.update(x[:2])
    with pytest.raises(ValueError, match=r"1e\+20 at sequence 0, step 0.*model\.filter"):
        stream.update(x[2])
    close(model.filter(x), Truth(model, x).filter)
    close(model.stream().update(x), Truth(model, x).filter)


def test_a_covariance_that_is_definite_only_by_rounding_is_no_error():
    emission = fh.Gaussian([[0, 0], [3, 3]], [[2, 2], [2, 2 + 4e-16]], "tied")
    posteriors = fh.HMM(HALF, STICKY, emission).posteriors([[0, 0], [-1e20, -1e20]])
    close(posteriors[1], [1, 0])


@pytest.mark.parametrize("family", ["an alike column", "tied", "mixture", "independent"])
@pytest.mark.parametrize("chain", ["mixing", "left-right"])
def test_overflow_is_blamed_on_its_value(chain, family):
    model, x = model_of(chain, family), np.full((2, 4, 2), 0.5)
    x[1, 2, 1] = 1e200
    assert model.log_likelihood(x)[1] == -np.inf
    for call in (model.posteriors, model.viterbi, model.fit):
        with pytest.raises(
            ValueError, match=r"1e\+200 at sequence 1, step 2, column 1.*NaN"
        ) as error:
            call(x)
        assert "zero" not in str(error.value)
    x[1, 2, 1] = np.nan
    close(model.posteriors(x)[1], Truth(model, x[1]).posteriors)


def test_a_total_that_overflows_is_blamed_on_its_largest_term():
    model = fh.HMM([1, 0], [[0.9, 0.1], [0, 0.9]], LEVELS.emission, [0, 0.1])
    with pytest.raises(ValueError, match=r"1\.3e\+154 at sequence 0, step 2"):
        model.posteriors([0, 1.2e154, 1.3e154, 1.2e154])


def test_an_overflow_that_leaves_only_a_dead_end_is_blamed():
    model = fh.HMM(HALF, [[1, 0], [0, 0.9]], fh.Gaussian([0, 0], [1e100, 1]), [0, 0.1])
    with pytest.raises(ValueError, match=r"1e\+160 at sequence 0, step 1"):
        model.posteriors([0, 1e160, 0])


def test_a_zero_is_still_blamed_beside_a_fill_value():
    emission = fh.Independent(LEVELS.emission, fh.Categorical([[1, 0], [1, 0]]))
    with pytest.raises(fh.ImpossibleSequenceError, match=r"step 1.*zeros"):
        fh.HMM(HALF, STICKY, emission).posteriors([[0, 0], [1e20, 1]])


def test_torch_gradients_are_the_posteriors():
    torch = pytest.importorskip("torch")
    from fasthmm.torch import log_likelihood

    model = model_of("never stays", "precomputed")
    table = seeded("torch").normal(size=(5, 3))
    table[1:3, 1:], table[4] = -1e20, 1e30
    scores = [torch.tensor(part).log() for part in (model.start, model.transitions)]
    emissions = torch.tensor(table[None], requires_grad=True)
    log_likelihood(*scores, emissions).sum().backward()
    close(emissions.grad[0], Truth(model, table).posteriors)


@pytest.mark.parametrize("chain", ["mixing", "apart"])
def test_a_long_sequence_with_a_decisive_outlier_takes_no_table(chain):
    model = fh.HMM(*CHAINS[chain][:2], fh.Gaussian([0, 0, 1], [1, 4, 1]))
    x = model.emission.sample(np.tile([1, 2], 2_000_000), seeded(chain))
    x[1000] = 100
    right = model.statistics(x).transitions
    x[1000] = 1e20
    tracemalloc.start()
    found = model.statistics(x).transitions
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, right, rtol=1e-12, atol=1e-8)
    assert peak < 8 * 3 * len(x)


def test_transitions_that_follow_covariates_learn_the_same_past_a_dead_end():
    """Only state 0 explains the outlier, and the last label rules it out."""
    rng = seeded("covariates")
    coefficients = rng.normal(size=(3, 3, 2)) * (1 - np.eye(3))[..., None]
    coefficients[0, 1:] = coefficients[1:, 0] = -np.inf, 0
    model = fh.HMM(CHAINS["apart"][0], Logistic(coefficients), FAMILIES["a wide state"])
    x, covariates = rng.normal(0.5, [1, 0.1], (70, 2)), rng.normal(size=70)
    labels = np.append(np.full(69, -1), 1)

    def learned(value):
        x[30, 1] = value
        statistics = model.statistics(fh.Sequences(x, covariates=covariates), labels=labels)
        return model.update(statistics).transitions.coefficients

    close(learned(1e20), learned(0.5))


KINDS = {
    "sparse": sparse.csr_array(CHAINS["never stays"][1]),
    "stay or jump": StayOrJump([0.1, 0.5, 2], [0.2, 0.3, 0.5]),
    "semi-Markov": SemiMarkov(CHAINS["never stays"][1], [[0.2, 0.5], [0.5, 0.5], [0, 0.7]]),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_huge_score_that_all_states_share_cannot_matter_in_any_kind_of_chain(kind):
    model = fh.HMM([0.5, 0.3, 0.2], KINDS[kind])
    offsets = np.array([0, 0, 1, 0, 0, 0, -1, 0, 0])[:, None] * 2.0**40
    huge = seeded(kind).normal(size=(2, 9, 3)) + offsets
    plain = huge - offsets
    for call in (model.log_likelihood, model.posteriors, model.pair_posteriors, model.filter):
        close(call(huge), call(plain))
    for call in (model.viterbi, lambda x: model.best_paths(x, 3)):
        for found, right in zip(call(huge), call(plain)):
            close(found, right)
    close(model.sample_paths(huge, 5, seed=0), model.sample_paths(plain, 5, seed=0))
    found, right = (model.update(model.statistics(x)) for x in (huge, plain))
    close(found.posteriors(plain), right.posteriors(plain))


@pytest.mark.parametrize("fill", FILLS)
def test_a_fill_value_that_a_regression_also_reads_as_a_lag(fill):
    """The second column is alike in all states. The first step has no lag, and is not scored."""
    coefficients = [[[mean, 0.5, 0], [0.5, 0, 0.3]] for mean in MEANS[:, 0]]
    emission = Regression(coefficients, np.full((3, 2), [1, 0.01]), lags=1)
    model = fh.HMM(*CHAINS["mixing"][:2], emission)
    x = seeded("lags").normal(0.5, [1, 0.1], (6, 2))
    x[3, 0] = np.nan
    filled = x.copy()
    filled[2, 1] = fill
    close(model.posteriors(filled), model.posteriors(x))
