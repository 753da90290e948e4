"""The constants that steer the plan. None changes a result beyond rounding.

Each family and each kind of transitions states its own cost.

Times are nanoseconds on one core of an AMD Zen 5, and only their ratios matter much. To measure a
constant again, time the calls that its note names after a colon, forcing routes with
`plan.planning`.
"""

from ..kernels.machine.cpu import WIDTH

# The time of one pass over one observation, without its density. To measure these, fit a line in K
# and in the number of links to the time of `log_likelihood` on categorical data, for 1,024
# sequences (in lanes) and for one of 5,000 steps (alone).
READING = 0.3
STEP_IN_LANES, STATE_IN_LANES, LINK_IN_LANES = 0.15, 0.06, 0.016
STEP_ALONE, STATE_ALONE, VECTOR_ALONE = 2.2, 0.3, 0.28
BACKTRACK_IN_LANES, BACKTRACK_ALONE = 1.2, 0.5
"""The time of Viterbi's backtracking, as a multiple of a forward pass."""
EXPONENTIAL = 0.25
"""The time to turn one log-likelihood into a likelihood: `log_likelihood` with Gaussians, minus
Viterbi's forward pass on the same data."""
VECTOR_SLOWDOWN = 8 / WIDTH
"""How much longer work in lanes takes than with the 8-wide vectors that it was timed on."""
LOG_SLOWDOWN = 12
"""The time of a link in log space divided by that of a scaled link: the fallback case of
bench/test_shapes.py against a usual batch."""
PANEL_SLOWDOWN = {2: 1.08, 4: 1.0, 6: 0.98}
"""The relative time of a link for each panel size: force each size on a batch with K=12."""
DENSE = 0.5
"""The fraction of non-zeros from which a matrix is packed as dense: time banded matrices packed
both ways."""
GIVEN_WEIGHT = 0.4
"""The time to read one entry of a given transition matrix: a batch with `transitions=`, minus one
without."""
JUMPING_STATE = 0.5
"""The time to compute one state's stay and jump probabilities: StayOrJump with K rates, minus
StayOrJump with one."""
GRAPH_STATE, GRAPH_ARC = 0.6, 0.1
"""The time of one step for a state, and for an arc, of a sequence's own graph: `log_likelihood` of
graphs from labels, with and without a blank."""
RANKED_CHOICE = 20.0
"""The worst-case time to consider one predecessor of one of the n best paths: `best_paths` on a
uniform model."""

CORES = 64
"""The number of cores that long jobs are planned for. It is fixed so that no result depends on the
real machine."""
WORTH_ALL_CORES = 100e6
"""The least time of a job that is divided for CORES cores. Dividing so finely costs a few percent
on two cores."""
LAUNCH = 5e3
"""The time to start threads: an empty `prange`."""
WORTH_THREADS = 50e3
"""The least time of a job that uses threads. It is well over LAUNCH, because a busy machine may
keep a thread waiting."""
LONGEST_SHORTCUT = 80e3
"""The least time of a job for which threads gain more than shortcut.py saves in Python overhead:
time both."""
WORTH_OWN_THREADS = 1e6
"""The least time of a job that uses Python's threads, which take far longer to wake than
Numba's."""
LONGEST_PASS_OF_ONE, LONGEST_PASS_OF_MANY = 250e3, 4e6
"""The longest E-step that the compiled fit loop takes, for one model and for many. That loop gives
each model one thread. For a longer E-step, using several threads makes up for Python's overhead:
time `model.fit` and `fh.fit` both ways."""
LONGEST_SIDE_BY_SIDE = 2500
"""The most steps in a sequence that runs with a model in each lane. A longer sequence is cut to
fill the lanes instead: time `fit_each` both ways."""
SHARE = 8e3
"""The least work in a share, so that taking it costs under 1%."""
COUNT_IN_A_SHARE = 16.0
"""Added to SHARE for each number in a share's counts. It is four times COUNT_TO_MERGE."""
COUNT_TO_MERGE = 4.0
"""The time to clear and merge one count: `statistics` with 50,000 symbols, in one share and in
two."""
MOST_SHARES = 256
COUNTS_BUDGET = 1 << 27
"""The most doubles for the counts of all shares together. Rows are reused, so only a machine with
many cores touches them all."""

NEVER_CUT = 1000
"""Data with fewer steps than this is never cut."""
LONG_SEQUENCE = 25_000
"""The length from which a separate launch for a sequence has a negligible cost: time ragged
batches."""
CUTTING = 2.5e3
"""The fixed cost of the rounds of a cut: force a cut on 200 steps, with warm-ups of 4."""
TRANSFER = 16.0
"""The time to take alpha or beta through one entry of a transfer matrix: measure as for CUTTING."""
MOST_TRANSFER_STATES = 4
"""With more states, transfer matrices cost more time than two cores save."""
FIRST_PROBE, USUAL_WARM_UP = 32, 125
"""Steps: the first guess at how soon a chain forgets, and a warm-up that suits most chains."""
PROBING = 0.75
"""The time of probing, as a multiple of the time of alpha's warm-up."""
WARM_UPS_A_PIECE, LEAST_PIECE = 8, 640
"""A piece's least length, in warm-ups and in steps, if the data fills more than two tiles."""
WORTH_TRANSFERS = 0.9
"""Transfer matrices are used only if they take under this fraction of the uncut time. The margin is
there because both times are estimates."""
MAX_WARM_UP_FRACTION, PATIENCE_BEFORE_TRANSFERS = 1 / 64, 1 / 256
"""The longest warm-up, as a fraction of the data, since a probe that fails is wasted time. The
second applies if transfer matrices can be used instead."""
LONGEST_BEFORE_TRANSFERS = 1 << 13
"""The most steps in a warm-up if transfer matrices can be used instead. Probing runs on one core,
so it should give up early."""
CACHED_PIECE_STATES = 4096
"""The limit on tiles * states up to which cutting into more tiles speeds up the backward pass,
because shorter pieces stay in cache."""
SEAMS_BUDGET = 1 << 24
"""The most doubles for the vectors of all pieces. Each piece takes eight vectors of K."""
MOST_RERUNS = 3
"""Cutting is abandoned once the pieces that were run again exceed this multiple of the total
length."""
LONGEST_UNWATCHED = 1e7
"""The longest call that may ignore Ctrl-C."""

# Bytes and doubles that stay in a cache: vary each over bench/test_batches.py.
BLOCK_BYTES = 96 << 10
"""The size of a block's buffers, which is about twice the first-level cache."""
LONGEST_BLOCK, DEEPEST_FOLD = 64, 16
"""The most steps in a block in lanes, and the most in each lane of a lone piece's folded block."""
GRAPH_BLOCK = 1536
"""The states times the steps in a block of a sequence's own graph."""
STEPWISE_PIECE = 264
"""The length of a piece in a stepwise task. With a power of two, the lanes would map to the same
cache sets."""
SEGMENT_ALONE, LEAST_SEGMENT, MOST_SEGMENT = 8 << 20, 5 << 19, 32 << 20
"""The doubles kept for the backward pass: for a lone piece, and the least and most in lanes.
LEAST_SEGMENT is most of the last-level cache."""
SEGMENT_A_LINK = 1280
"""The doubles kept for each link of the chain. The more a step costs to recompute, the more it pays
to keep it, even in slower memory."""
MOST_OWN_SEGMENT = 2 << 20
"""The limit, in doubles, on `Spans.own_segment`, which each worker keeps however many there are."""
SHORT_SEGMENT = 8
"""A segment is divided by this to give a short segment, which fits the second-level caches."""
CACHE_SHARERS = 16
"""The number of cores that share one last-level cache."""
MOST_VARYING_STATES = 12
"""With more states, a tile's matrices for each step do not fit the cache, and pieces run faster
alone."""
LONG_ROW = 32
"""With more states, a lone piece copies the rows of a table of symbols instead of transposing them
twice: time `StayOrJump` both ways."""
MOST_SINGLE_STATES = 64
"""With more states, the fast path of scores/single.py saves nothing worth its memory."""
MOST_STATES_IN_LANES = 1 << 15
"""With more states, which only a sparse chain can have, a tile would take gigabytes."""
