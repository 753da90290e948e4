"""The shapes that are not a wide batch: long, tiny, skewed, many-state, sparse and hard."""

import functools

import numba
import numpy as np
import pytest

import fasthmm as fh
from bench import cases, densities
from bench.cases import JOBS, Case, contender, our_call, random_model, simulate, within
from bench.harness import Table, best_time
from bench.peers import hmmlearn
from tests import support

LONG = Table("One long sequence: speed over hmmlearn (scaling)", mean=20, least=6)
UNFORGETTING = Table("A chain that never forgets: speed over hmmlearn (scaling)", least=1.5)
FEW_UNFORGETTING = Table("The same with 4 states or fewer: speed over hmmlearn", mean=10)
UNSCALABLE = Table("The same, where scaling fails: speed over hmmlearn (log)", least=3)
FEW = Table("A few sequences: speed over hmmlearn (scaling)", least=4)
TINY = Table("One 50-step sequence: speed over hmmlearn (scaling)", least=12)
TINY_TIME = Table("One 50-step sequence: time", unit="us")
SKEWED = Table("One long sequence among short ones: time over that of the two apart", most=1.3)
MANY = Table("A million short sequences: speed over hmmlearn (scaling)", least=50)
LISTED = Table("The same as a list: extra time over that of np.concatenate", most=1.5)
FMA = Table("Many states: FMA rate against NumPy's large matrix product", unit="%", least=60)
WIDE_VITERBI = Table("Many states: Viterbi's speed over the faster of two peers", least=20)
SPARSE = Table("K=1000 with 5 transitions a row: speed over the same dense matrix", least=30)
ALPHABET = Table("Large alphabets: time over that with 50 symbols", most=1.5)
FALLBACK = Table("Every sequence needs log space: speed over hmmlearn (log)", least=3)
MEMORY = Table("100 million symbols: memory beyond input and output", unit="MB", most=256)
FLATNESS = Table("Time per observation at 100 million over that at 1 million", most=1.2)
CORES = Table("Two cores: speed over one", least=1.7)
OTHER_CORES = Table("Two cores, for the other results of one sequence: speed over one", least=1.5)

each_job = pytest.mark.parametrize("job", JOBS)
each_family = pytest.mark.parametrize("family", ["categorical", "gaussian"])
each_layout = pytest.mark.parametrize("layout", ["single", "batch"])


def seconds(call, rounds=4):
    return best_time(call, rounds)[0]


def single(model, x):
    return Case(model, x, np.array([len(x)]))


@functools.lru_cache(1)
def simulated(family, k, count, length):
    return simulate(random_model(family, k), [length] * count)


def race_hmmlearn(race, table, row, case, job, peer=hmmlearn.scaling):
    return race(row, job, our_call(case, job), {table: within(0.2, peer, case, job)})[0]


@functools.lru_cache(1)
def real_sequence(name):
    if name == "ecoli":
        model = support.reference_model(support.shared_json("genomes/reference.json")["model"])
        return single(model, support.genome("ecoli536_NC_008253.fasta.gz"))
    if name == "moby_dick":
        learned = support.shared_json("english_text/reference.json")["results"]
        return single(
            support.reference_model({**learned, "start": [0.5, 0.5]}), support.moby_dick()
        )
    # Each pattern of the ten marks is a symbol.
    files = [support.shared_data(f"chromhmm/{c}_chr11_binary.txt.gz") for c in ("GM12878", "K562")]
    x = np.vstack([np.loadtxt(file, int, skiprows=2) for file in files]) @ 2 ** np.arange(10)
    return single(random_model("categorical", 8, 1024).fit(x, max_iter=20, tol=None).model, x)


@each_job
@pytest.mark.parametrize("name", ["ecoli", "moby_dick", "chromhmm"])
def test_long_real(race, name, job):
    case = real_sequence(name)
    race_hmmlearn(race, LONG, f"{name}, K={len(case.model.start)}", case, job)


@each_job
@pytest.mark.parametrize(("k", "length"), [(2, 5_000_000), (5, 2_000_000), (16, 1_000_000)])
@each_family
def test_long_simulated(race, family, k, length, job):
    race_hmmlearn(race, LONG, f"{family}, K={k}", simulated(family, k, 1, length), job)


@functools.lru_cache(1)
def unforgetting(chain, family, k, length=1_000_000):
    """The states follow one another in equal stretches."""
    if chain == "left_right":
        transitions = np.eye(k) + k / length * np.eye(k, k=1)
    else:
        transitions = np.eye(k) + 1e-12 / (k - 1) * (1 - np.eye(k))
    transitions /= transitions.sum(axis=1, keepdims=True)
    model = random_model(
        family, k, None, transitions, np.eye(k)[0] if chain == "left_right" else None
    )
    return single(model, stretches(model, range(k), length // k))


def stretches(model, states, length, seed=0):
    """What the model emits while it is held in each of these states in turn."""
    stay = np.eye(len(model.start))
    held = [fh.HMM(stay[state], stay, model.emission) for state in states]
    return np.concatenate([m.sample(length, seed=seed + n)[0] for n, m in enumerate(held)])


@each_job
@pytest.mark.parametrize("k", [2, 4, 8])
@each_family
@pytest.mark.parametrize("chain", ["left_right", "sticky"])
def test_never_forgets(race, chain, family, k, job):
    case, row = unforgetting(chain, family, k), f"{chain}, {family}, K={k}"
    whole = contender(hmmlearn.scaling, case, job)  # on a part it might not fail
    try:
        with np.errstate(all="ignore"):
            whole.check(whole.call())
    except (ValueError, AssertionError):
        race_hmmlearn(race, UNSCALABLE, row, case, job, hmmlearn.log_mode)
    else:
        race_hmmlearn(race, UNFORGETTING if k > 4 else FEW_UNFORGETTING, row, case, job)


@each_job
@pytest.mark.parametrize(
    ("count", "length", "k"),
    [(1, 100, 4), (1, 1000, 16), (1, 5000, 2), (3, 1000, 4), (8, 100, 16), (8, 5000, 8)],
)
@each_family
def test_few(race, family, count, length, k, job):
    case = simulated(family, k, count, length)
    row = f"{family}, K={k}, {count} of {length}"
    race(row, job, our_call(case, job), {FEW: contender(hmmlearn.scaling, case, job)})


@pytest.mark.parametrize("job", JOBS[:3])
@pytest.mark.parametrize("k", [2, 4, 8])
@each_family
def test_tiny(race, record, family, k, job):
    case, row = simulated(family, k, 1, 50), f"{family}, K={k}"
    ours, _ = race(row, job, our_call(case, job), {TINY: contender(hmmlearn.scaling, case, job)})
    record(TINY_TIME, row, job, 1e6 * ours)


@each_family
def test_skewed(record, family):
    model = random_model(family, 4)
    whole = simulate(model, [20] * 5000 + [1_000_000] + [20] * 5000)
    parts = simulate(model, [1_000_000]), simulate(model, [20] * 10_000)
    for job in JOBS:
        apart = sum(seconds(our_call(part, job)) for part in parts)
        record(SKEWED, f"{family}, K=4", job, seconds(our_call(whole, job)) / apart)


@functools.lru_cache(1)
def million_short(family):
    """A tenth is simulated, and repeated."""
    lengths = np.random.default_rng(0).integers(5, 31, 100_000)
    tenth = simulate(random_model(family, 4), lengths)
    return Case(tenth.model, np.concatenate([tenth.x] * 10), np.tile(lengths, 10))


@pytest.mark.parametrize("job", [*JOBS, "list"])
@each_family
def test_million_short(race, record, family, job):
    case = million_short(family)
    if job != "list":
        race_hmmlearn(race, MANY, f"{family}, K=4", case, job)
        return
    pieces = np.split(case.x, case.offsets[1:-1])
    listed = seconds(lambda: case.model.log_likelihood(pieces))
    extra = listed - seconds(our_call(case, "log_likelihood"))
    record(LISTED, family, "log_likelihood", extra / seconds(lambda: np.concatenate(pieces)))


@pytest.mark.parametrize(("k", "count"), [(256, 512), (1024, 128)])
@each_family
def test_dense_rate(record, family, k, count):
    model, x, lengths = simulated(family, k, count, 64)
    square = np.random.default_rng(0).random((2048, 2048))
    peak = 2048**3 / seconds(lambda: square @ square)
    n_transitions = len(x) - count
    for method, passes in [(model.log_likelihood, 1), (model.statistics, 3)]:
        rate = (
            passes
            * k
            * k
            * n_transitions
            / seconds(functools.partial(method, x, lengths), rounds=3)
        )
        record(FMA, f"{family}, K={k}", method.__name__, 100 * rate / peak)


def librosa_viterbi(case, job):
    """Its densities are not timed."""
    from librosa.sequence import viterbi

    model, frames = case.model, densities.log_density(np, case.model.emission, case.x)
    tables = np.split(np.exp(frames - frames.max(axis=1, keepdims=True)), case.offsets[1:-1])
    transitions, start = model.transitions.copy(), model.start.copy()
    return lambda: [viterbi(table.T, transitions, p_init=start) for table in tables], np.concatenate


@pytest.mark.parametrize(("k", "count"), [(256, 512), (1024, 128)])
@each_family
def test_dense_viterbi(race, record, family, k, count):
    case, row = simulated(family, k, count, 64), f"{family}, K={k}"
    librosa_viterbi(case.head(2), "viterbi")[0]()  # it compiles
    peers = {
        Table(f"Many states: Viterbi's speed over {name}"): contender(peer, case, "viterbi", steps)
        for name, peer in [("hmmlearn", hmmlearn.scaling), ("librosa", librosa_viterbi)]
        for steps in [2**28 // k**2]
    }
    ours, theirs = race(row, "viterbi", our_call(case, "viterbi"), peers)
    record(WIDE_VITERBI, row, "viterbi", min(theirs.values()) / ours)


@pytest.mark.parametrize("pattern", ["banded", "left_right", "scattered"])
@each_family
def test_sparse(record, family, pattern):
    k, rng = 1000, np.random.default_rng(0)
    rows, transitions = np.arange(k)[:, None], np.zeros((k, k))
    reached = {
        "banded": (rows + np.arange(-2, 3)).clip(0, k - 1),
        "left_right": (rows + np.arange(5)).clip(0, k - 1),
        "scattered": rng.random((k, k)).argsort()[:, :5],
    }[pattern]
    np.add.at(transitions, (rows, reached), rng.dirichlet(np.full(5, 4), k))
    sparse = simulate(random_model(family, k, None, transitions), [128] * 64)
    dense = sparse._replace(model=random_model(family, k, None, 0.999 * transitions + 0.001 / k))
    for job in JOBS:
        ratio = seconds(our_call(dense, job), rounds=2) / seconds(our_call(sparse, job))
        record(SPARSE, f"{pattern}, {family}", job, ratio)


@pytest.mark.parametrize("symbols", [50_000, 1_000_000])
def test_alphabet(record, symbols):
    """On one 50-step sequence, where any work over the alphabet would show."""
    small, large = (simulate(random_model("categorical", 8, m), [50]) for m in (50, symbols))
    for job in JOBS[:3]:
        ratio = seconds(our_call(large, job)) / seconds(our_call(small, job))
        record(ALPHABET, f"{symbols:,} symbols, K=8", job, ratio)


@functools.lru_cache(1)
def comebacks(family, k):
    """The state never changes. In each sequence one falls below 1e-308 of another, then wins."""
    if family == "categorical":
        emission = fh.Categorical(0.95 * np.eye(k) + 0.05 / k)
    else:
        emission = fh.Gaussian(3.0 * np.arange(k)[:, None], np.ones((k, 1)))
    model = fh.HMM(np.full(k, 1 / k), np.eye(k), emission)
    pairs = [(n % k, (n + 1) % k, (n + 1) % k) for n in range(256)]
    return Case(model, stretches(model, np.ravel(pairs), 350), np.full(256, 3 * 350))


@each_job
@pytest.mark.parametrize("k", [2, 8])
@each_family
def test_fallback(race, family, k, job):
    race_hmmlearn(race, FALLBACK, f"{family}, K={k}", comebacks(family, k), job, hmmlearn.log_mode)


@each_layout
@pytest.mark.parametrize(
    ("k", "job"), [*((2, job) for job in JOBS), (64, "viterbi"), (64, "em")], ids=str
)
def test_memory(record, layout, k, job):
    """With 64 states the posteriors alone would take 51 GB, and "em" takes in the score."""
    extra = support.run_python("-m", "bench.memory", k, layout, job)
    record(MEMORY, f"{layout}, K={k}", job, float(extra))


@each_layout
def test_flatness(record, layout):
    small, large = (cases.repeated_bytes(2, layout, millions) for millions in (1, 100))
    for job in JOBS:
        ratio = seconds(our_call(large, job), rounds=2) / (100 * seconds(our_call(small, job)))
        record(FLATNESS, f"{layout}, K=2", job, ratio)


def gain_of_two_cores(call):
    threads = numba.get_num_threads()
    if threads < 2:
        pytest.skip("needs two cores")

    def on(count):
        numba.set_num_threads(count)
        try:
            return seconds(call)
        finally:
            numba.set_num_threads(threads)

    return on(1) / on(2)


@each_layout
@each_family
def test_two_cores(record, family, layout):
    case = simulated(family, 8, *((1, 4_000_000) if layout == "single" else (4000, 1000)))
    for job in JOBS:
        record(CORES, f"{family}, {layout}, K=8", job, gain_of_two_cores(our_call(case, job)))


@pytest.mark.parametrize("method", ["log_alpha", "log_beta", "pair_posteriors", "transitions="])
def test_two_cores_on_other_results(record, method):
    model, x, _ = simulated("gaussian", 3, 1, 1_000_000)
    if method == "transitions=":
        matrices = np.tile(model.transitions, (len(x) - 1, 1, 1))
        call = functools.partial(model.posteriors, x, transitions=matrices)
    else:
        call = functools.partial(getattr(model, method), x)
    record(OTHER_CORES, "gaussian, single, K=3", method, gain_of_two_cores(call))
